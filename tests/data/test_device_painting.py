from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.data.test_transforms import PUBLISHED, SIZE, smooth
from tests.support import on_each_device, runner_for
from toolbox.data.device_painting import pack, paint_batch
from toolbox.data.painting import paint
from toolbox.data.pipeline import Pipeline
from toolbox.data.sample import Context
from toolbox.structures.geometry import placement
from toolbox.structures.plan import Group, Layer, Pixels, Plan, Recolour

seeds = st.integers(0, 2**32)


def differences(plans):
    """(B, H, W): the largest over the channels."""
    ours = paint_batch(**pack(plans)).permute(0, 2, 3, 1).numpy().astype(int)
    return np.abs(ours - np.stack([paint(plan) for plan in plans])).max(axis=3)


@given(seeds)
def test_the_painters_agree_on_a_batch_of_mixed_plans(seed):
    rng = np.random.default_rng(seed)
    contexts = [Context(SIZE, rng, last_phase, lambda _: smooth(rng)) for last_phase in (False, True, False)]
    apart = differences([Pipeline(PUBLISHED)(smooth(rng), context).plan for context in contexts])
    # A pixel on the slanted edge of a tile may fall to either side of it.
    assert ((apart > 8).mean(axis=(1, 2)) < 0.025).all()
    assert (np.median(apart, axis=(1, 2)) <= 1).all()


@given(seeds, st.sampled_from([0.5, 1, 2, -1]))
def test_upright_noise_lands_on_the_same_pixels(seed, scale):
    rng = np.random.default_rng(seed)
    source = Pixels(rng.integers(0, 256, (120, 200, 3), np.uint8))
    x, y = rng.integers(-40, 40, 2)
    layer = Layer(source, placement(scale, abs(scale), x + 160 * (scale < 0), y), (4, 6, 180, 110))
    assert differences([Plan(SIZE, (Group((layer,), fill=7),))]).max() <= 1


@given(seeds, st.integers(-75, 75), st.integers(-60, 60), st.integers(-60, 60))
def test_colour_shifts_equal_opencvs(seed, hue, saturation, value):
    plan = Plan.of(Pixels(np.random.default_rng(seed).integers(0, 256, (40, 64, 3), np.uint8)))
    shifted, plain = differences([replace(plan, colours=(Recolour((hue or 1, saturation, value)),)), plan])
    assert shifted.max() <= 1
    assert plain.max() == 0


def test_only_the_pixels_in_view_travel():
    large = Pixels(np.zeros((2000, 2000, 3), np.uint8))
    plan = Plan(SIZE, (Group((Layer.whole(large, large.size).moved(placement(1, 1, -900, -900)),)),))
    assert len(pack([plan])["pixels"]) < 1.1 * SIZE.width * SIZE.height


@on_each_device
@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_gets_the_same_batches_from_either_painter(shapes, device, workers):
    options = {"model.width": 0.125, "data.multiscale.period": 1, "data.workers_per_gpu": workers}
    runs = [
        runner_for(shapes, options | {"data.painter": name}, "configs/yolox_voc.py", device=device)
        for name in ("opencv", "torch")
    ]
    pairs = list(zip(*(run.batches for run in runs), strict=True))
    assert len(pairs) == 4
    for theirs, ours in pairs:
        assert all(map(torch.equal, theirs.targets, ours.targets))
        assert ours.inputs["images"].is_contiguous(memory_format=torch.channels_last)
        assert (ours.inputs["images"].float() - theirs.inputs["images"]).abs().mean() < 1


@given(seeds)
def test_colour_gains_equal_opencvs(seed):
    rng = np.random.default_rng(seed)
    plan = Plan.of(Pixels(rng.integers(0, 256, (40, 64, 3), np.uint8)))
    gains = tuple(1 + rng.uniform(-1, 1, 3) * (0.4, 0.7, 0.4))
    assert (differences([replace(plan, colours=(Recolour(gains=gains),))]) > 1).mean() < 0.01
