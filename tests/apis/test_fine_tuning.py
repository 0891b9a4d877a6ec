"""What the fine-tuning recipes add to the published ones."""

import pytest
import torch

from tests.support import on_each_device, results, runner_for, saved, train
from toolbox.data.shapes import draw_data_set
from toolbox.engine.step import Objective
from toolbox.models.yolox.loss import balanced
from toolbox.structures.schedule import epochs_for

NANO = "configs/finetune/yolox_nano.py"


def test_loaded_statistics_and_frozen_stages_stay_while_the_rest_learns(shapes, nano_weights):
    before = runner_for(shapes, {"load_from": nano_weights}, NANO).model.state_dict()
    after = saved(train(shapes, {}, NANO, load_from=nano_weights, validate=False).checkpoint)["training"]["model"]
    for key, value in before.items():
        is_fixed = "running" in key or "num_batches" in key or key.startswith(("backbone.stem", "backbone.dark2"))
        if is_fixed or key.startswith("backbone"):
            assert torch.equal(value, after[key]) == is_fixed, key


@pytest.mark.parametrize(("optimizer", "is_fixed"), [({}, True), ({"type": "SGD", "lr": 0.01}, False)])
def test_statistics_are_fixed_only_under_the_optimizer_that_suits_them(shapes, nano_weights, optimizer, is_fixed):
    model = runner_for(shapes, {"load_from": nano_weights, "optimizer": optimizer}, NANO).model
    assert model.train().neck.lateral5.bn.training != is_fixed


def test_statistics_that_were_never_loaded_are_learnt_even_after_resuming(shapes, logged):
    options = {"model.norm_eval": True, "runner.max_epochs": 1}
    train(shapes, options, validate=False)
    run = train(shapes, options | {"runner.max_epochs": 2}, validate=False, auto_resume=True)
    assert saved(run.checkpoint)["training"]["model"]["neck.lateral5.bn.num_batches_tracked"] == 4
    assert any("model.norm_eval has no effect" in line for line in logged)


def test_more_images_get_more_steps_in_fewer_epochs():
    counts = [10, 100, 1000, 100_000]
    epochs = list(map(epochs_for, counts))
    seen = [count * passes for count, passes in zip(counts, epochs, strict=True)]
    assert epochs == sorted(epochs, reverse=True) != epochs[::-1]
    assert seen == sorted(set(seen))


def test_an_automatic_length_is_kept_when_a_run_resumes_with_more_images(tmp_path, monkeypatch):
    monkeypatch.setattr("toolbox.engine.runner.epochs_for", lambda images: images // 2)
    options, root = {"runner.max_epochs": "auto"}, tmp_path / "data"
    assert len(results(train(draw_data_set(root, train=4, val=1), options, validate=False).work_dir)) == 2
    run = train(draw_data_set(root, train=8, val=1), options, validate=False, auto_resume=True)
    assert len(results(run.work_dir)) == 2


def test_balancing_lifts_the_rare_class_and_keeps_the_sum():
    weights, labels = torch.tensor([[1.0, 1, 1], [1, 1, 0]]), torch.tensor([[0, 0, 0], [0, 2, 2]])
    assert balanced(weights, labels, 3, 1).tolist() == [[0.625] * 3, [0.625, 2.5, 0]]
    assert balanced(weights * 0, labels, 3, 0.5).sum() == 0


@on_each_device
@pytest.mark.parametrize("config", [NANO, "configs/yolox/yolox_nano_coco.py"])
def test_bf16_and_fp32_agree_on_the_losses(shared, nano_weights, config, device):
    options = {"load_from": nano_weights, "data.input_size": 256, "data.multiscale": None, "data.progressive": None}
    runner = runner_for(shared / "bccd", options, config, device=device)
    batch = next(runner.batches)
    with torch.no_grad():
        fp32, bf16 = (
            Objective(runner.model.train(), device, name)(batch.inputs, batch.targets, runner.progress)
            for name in ("fp32", "bf16")
        )
    assert bf16["loss"].dtype == torch.float32
    assert not torch.equal(bf16["loss"], fp32["loss"])
    torch.testing.assert_close(bf16, fp32, rtol=0.05, atol=0)
