import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import loaded, runner_for, write_coco, write_image
from toolbox import UserError
from toolbox.data import cache, samples
from toolbox.data.cache import open_cache
from toolbox.data.framing import Framing
from toolbox.data.image_data import ImageData
from toolbox.data.sampler import TrainSampler, evaluation_batches
from toolbox.data.sizing import Multiscale, Progressive, Shapes, Sizing
from toolbox.registry import PIPELINES
from toolbox.structures.geometry import Size
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

SIZE = Size(64, 64)


def sampler(batch_size=2, sizes=(SIZE,), **arguments):
    return TrainSampler(10, batch_size, Sizing(list(sizes), 2), Schedule(4, 5, 1), seed=3, **arguments)


def test_the_stream_shows_every_image_once_a_lap_in_a_new_order():
    laps = np.array([draw.image for batch in sampler() for draw in batch]).reshape(4, 10)
    assert (np.sort(laps) == np.arange(10)).all()
    assert len({tuple(lap) for lap in laps}) == 4


def test_ranks_share_out_one_stream_and_agree_on_sizes():
    sizes = Multiscale().sizes(Size(640, 640), 32)
    ranks = [list(sampler(2, sizes, rank=rank, world_size=2)) for rank in range(2)]
    assert [first + second for first, second in zip(*ranks, strict=True)] == list(sampler(4, sizes))
    drawn = [batch[0].size for batch in ranks[0]]
    assert drawn[::2] == drawn[1::2]
    assert len(set(drawn)) > 3


def test_the_sampler_starts_anywhere_with_the_right_phase():
    whole = list(sampler())
    assert list(sampler(start=14)) == whole[14:]
    assert [batch[0].last_phase for batch in whole] == [False] * 15 + [True] * 5


def test_multiscale_gives_the_published_sizes_and_keeps_the_aspect():
    assert [size.width for size in Multiscale().sizes(Size(640, 640), 32)] == list(range(480, 801, 32))
    assert [size.height for size in Multiscale(320 / 416, 640 / 416).sizes(Size(416, 416), 32)][::10] == [320, 640]
    assert Multiscale(0.5, 0.5).sizes(Size(640, 320), 32) == [(320, 160)]


def test_a_progressive_input_grows_in_stages_to_its_full_size():
    sizing = Sizing([Size(416, 416)], progressive=Progressive(start=0.6, until=0.6))
    widths = [batch[0].size.width for batch in TrainSampler(10, 2, sizing, Schedule(2, 5), seed=0)]
    assert widths == [256, 256, 320, 320, 352, 352, 416, 416, 416, 416]


@given(st.integers(1, 90), st.integers(1, 5), st.integers(0, 99))
def test_rectangular_batches_show_each_image_once_a_lap_at_full_scale(images, batch_size, seed):
    frame, photos = Size(416, 416), [Size(640, 480), Size(1080, 1920), Size(500, 500)]
    sizes = [photos[kind] for kind in np.random.default_rng(seed).integers(3, size=images)]
    sizing = Sizing([frame], shapes=Shapes.of(np.array(sizes), frame))
    batches = list(TrainSampler(images, batch_size, sizing, Schedule(3, images), seed))
    laps = np.array([draw.image for batch in batches for draw in batch]).reshape(-1, images)
    assert (np.sort(laps) == np.arange(images)).all()
    assert all(sizes[draw.image].fitted(draw.size) == sizes[draw.image].fitted(frame) for b in batches for draw in b)
    mixed = [batch for batch in batches if len({sizes[draw.image] for draw in batch}) > 1]
    assert len(mixed) <= 3 * len(laps)
    tight = dict(zip(photos, [(416, 320), (256, 416), frame], strict=True))
    assert all(batch[0].size == tight[sizes[batch[0].image]] for batch in batches if batch not in mixed)


def test_a_few_photos_among_panoramas_keep_their_scale():
    def size(sizes):
        sizing = Sizing([Size(416, 416)], shapes=Shapes.of(np.array(sizes), Size(416, 416)))
        return sizing.size(np.random.default_rng(0), 1, [len(sizes) - 1])

    assert size([(2000, 200)] * 97 + [(640, 480)]) == (416, 320)
    assert size([(2000, 200)]) == (416, 224)


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_evaluation_sees_each_image_once_at_any_world_size(world_size):
    shares = [evaluation_batches([SIZE] * 13, Framing(SIZE), 4, rank, world_size) for rank in range(world_size)]
    assert sorted(draw.image for share in shares for batch in share for draw in batch) == list(range(13))


def test_batches_do_not_depend_on_the_number_of_workers(shapes):
    alone, shared_out = (list(runner_for(shapes, {"data.workers_per_gpu": n}).batches) for n in (0, 2))
    assert len(alone) == 4
    for first, second in zip(alone, shared_out, strict=True):
        assert torch.equal(first.inputs["images"], second.inputs["images"])
        assert torch.equal(first.targets.boxes, second.targets.boxes)
    assert alone[0].inputs["images"].dtype == torch.uint8
    assert alone[0].inputs["images"].is_contiguous(memory_format=torch.channels_last)


def test_all_500_boxes_of_a_dense_image_reach_the_loss(tmp_path):
    """Pitfall 28."""
    boxes = [(1, (12 * (i % 25), 12 * (i // 25), 10, 10)) for i in range(500)]
    root = write_coco(tmp_path / "data", {1: "seed"}, (320, 256), train=[boxes], val=[boxes])
    options = {"data.input_size": {"width": 320, "height": 256}, "data.samples_per_gpu": 1, "runner.last_phase": 2}
    runner = runner_for(root, options)
    batch = next(runner.batches)
    seen, assigner = [], runner.model.head.assigner
    runner.model.head.assigner = lambda *arguments: seen.append(assigner(*arguments)) or seen[0]
    runner.step(batch, runner.progress, runner.optimizer, 0, 1)
    assert batch.targets.valid.sum() == 500
    assert seen[0].objects[seen[0].valid].max() > 480


def test_a_label_beyond_the_classes_is_caught_before_the_device(shapes):
    """Pitfall 29."""

    @PIPELINES.register_module(force=True)
    class Mislabel:
        def __call__(self, sample, context):
            sample.labels = np.full_like(sample.labels, 3)
            return sample

    with pytest.raises(UserError, match=r"^data.train.pipeline gave .*jpg the labels \[3\].*between 0 and 2"):
        runner_for(shapes, {"data.train.pipeline.bad.type": "Mislabel", "data.workers_per_gpu": 1})


def test_cached_images_are_decoded_once_and_workers_get_no_copy(shapes, monkeypatch):
    runner_for(shapes)
    for module in (cache, samples):
        monkeypatch.setattr(module, "read_image", None)
    runner = runner_for(shapes)
    assert len(list(runner.batches)) == 4
    held = runner.data.samples("train", augmented=True, cached=True).cache
    assert held[0].shape == (64, 96, 3)
    assert len(pickle.dumps(held)) < held[0].nbytes


@pytest.mark.parametrize("size", [96, 416, 800])
def test_cached_validation_sees_the_very_pixels_of_the_source(shared, size):
    data = ImageData(str(shared / "coco_50"), test_size=size)
    data.load("train", "val")
    assert data.samples("val", cached=True).cache
    for plain, cached in zip(*(data.eval_loader("val", Process(), flag) for flag in (False, True)), strict=True):
        assert torch.equal(plain.inputs["images"], cached.inputs["images"])


def test_an_edited_image_is_cached_afresh(tmp_path):
    root = write_coco(tmp_path / "data", {1: "a"}, train=[[(1, (1, 1, 9, 9))]], val=[[]])
    data = ImageData(str(root))
    data.load("train")
    before = open_cache(data.indexes["train"].files, data.indexes["train"].sizes, lambda size: size, None, True)[0][
        0, 0
    ].tolist()
    os.utime(write_image(root / "train/1.png", colour=(1, 2, 3)), (1, 1))
    assert (
        open_cache(data.indexes["train"].files, data.indexes["train"].sizes, lambda size: size, None, True)[0][
            0, 0
        ].tolist()
        == [3, 2, 1]
        != before
    )


def test_the_cache_keeps_to_its_limit_trusts_no_half_written_file_and_serves_two_runs(shapes, monkeypatch):
    def opened(side):
        return open_cache(index.files, index.sizes, lambda _: Size(side, side), None, True)

    monkeypatch.setenv("DETBOX_CACHE", "cache")
    index = loaded(shapes).indexes["train"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(opened, (32, 32))
    pixels = first[7].copy()
    assert (first.path, second[7].tolist()) == (second.path, pixels.tolist())
    first.path.unlink()
    first.path.write_bytes(b"cut short")
    first.path.with_name(".killed.bin.0.tmp").touch()
    assert (third := opened(32))[7].tolist() == pixels.tolist()
    monkeypatch.setattr(cache, "KEEP_BYTES", first.bytes)
    newest = opened(16)
    assert {file for file in newest.path.parent.iterdir() if file.suffix != ".lock"} == {newest.path, third.path}
    cache._in_use.clear()  # as in another run
    newest = opened(24)
    assert not third.path.exists()
    assert third[7].tolist() == pixels.tolist()
