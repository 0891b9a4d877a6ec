import math
from pathlib import Path

import mmengine.hooks
import pytest
import torch

from tests.support import results, runner_for, same_tensors, saved, train, write_coco
from toolbox.config import load_config
from toolbox.data.shapes import draw_data_set
from toolbox.engine.hooks import Hook
from toolbox.engine.runner import phases
from toolbox.registry import HOOKS, POLICIES
from toolbox.structures.schedule import Schedule

VOC = "configs/yolox_voc.py"
SMALL = {"model.width": 0.125, "data.multiscale": None}


def run_with(runner, priority="NORMAL", **stages):
    runner.register_hook(
        type("Spy", (Hook,), {name: staticmethod(stage) for name, stage in stages.items()})(), priority
    )
    runner.run(Path())


@pytest.mark.parametrize(
    ("workflow", "start", "expected"),
    [
        ([("train", 1)], 0, "ttt"),
        ([("train", 1), ("val", 1)], 0, "tvtvtv"),
        ([("train", 2), ("val", 1)], 0, "ttvt"),
        ([("val", 1), ("train", 1)], 0, "vtvtvtv"),
        ([("train", 2), ("val", 1)], 2, "vt"),
        ([("train", 1)], 3, ""),
    ],
)
def test_the_workflow_repeats_until_the_epochs_are_done(workflow, start, expected):
    assert "".join(mode[0] for mode, _ in phases(workflow, start, Schedule(3, 1))) == expected


def test_the_val_phase_logs_losses_and_changes_nothing(shapes, logged):
    """Pitfall 11."""
    plain, validated = train(shapes), train(shapes, {"workflow": [("train", 1), ("val", 1)]})
    first, second = (saved(run.work_dir / "weights/last.pt") for run in (plain, validated))
    assert same_tensors(first["weights"], second["weights"])
    assert same_tensors(first["training"]["model"], second["training"]["model"])
    assert all(float(row["val_loss_obj"]) > 0 and row["mAP"] for row in results(validated.work_dir))
    assert any("val_loss_box" in line for line in logged)


def test_yoloxwarmcos_follows_its_published_formula():
    policy = POLICIES.build(load_config("configs/yolox/yolox_s_coco.py").lr_config)
    schedule = Schedule(300, 100, 0.05)
    expected = {0: 0, 250: 0.25, 500: 1, 14_500: 0.525, 28_500: 0.05, 29_999: 0.05}
    expected[7_500] = 0.05 + 0.95 * (1 + math.cos(math.pi / 4)) / 2
    assert {step: policy.factor(step, schedule) for step in expected} == pytest.approx(expected)


def test_a_long_run_also_falls_with_the_root_of_the_iteration():
    policy = POLICIES.build({"policy": "linear", "sqrt_after": 100})
    factors = [policy.factor(step, Schedule(1, 1000)) for step in (49, 99, 399, 899)]
    assert factors == pytest.approx([0.951, 0.901, 0.601 / 2, 0.101 / 3])


def test_the_published_schedule_fits_a_short_run(tmp_path):
    """Pitfall 9."""
    options = SMALL | {"data.samples_per_gpu": 8, "runner.max_epochs": 10}
    runner = runner_for(draw_data_set(tmp_path / "data", train=16, val=1), options, VOC)
    steps = []

    def record(runner, data_batch, outputs, **_):
        mixed = any(meta.matrix[0, 1] for meta in data_batch.meta)
        steps.append((runner.optimizer.param_groups[0]["lr"], mixed, outputs["loss_l1"].item() > 0))

    run_with(runner, after_train_iter=record)
    rates, mixed, l1 = zip(*steps, strict=True)
    assert (rates[0], max(rates), rates[-1]) == pytest.approx((0, 0.00125, 0.00125 * 0.05))
    assert mixed == (True,) * 19 + (False,)
    assert l1 == (False,) * 19 + (True,)
    live, averaged = (model.head.object_outputs[0].bias for model in (runner.model, runner.eval_model))
    assert abs(averaged - live) < 0.1 * abs(live + math.log(99))  # the EMA has kept up


def test_the_ema_follows_its_published_formula(shapes):
    runner = runner_for(shapes, {"ema": {"horizon": 10, "ramp": 2}})
    key = "backbone.stem.unit.bn.running_mean"
    expected = runner.model.state_dict()[key].clone()

    def follow(runner, **_):
        decay = 0.9 * (1 - math.exp(-(runner.iter + 1) / 2))
        expected.mul_(decay).add_((1 - decay) * runner.model.state_dict()[key])

    run_with(runner, after_train_iter=follow)
    assert torch.allclose(saved("weights/last.pt")["weights"][key], expected, atol=1e-4)


@pytest.mark.parametrize(("config", "key"), [(VOC, "momentum"), ("configs/demo.py", "betas")])
def test_momentum_warms_up(shapes, config, key):
    runner = runner_for(shapes, SMALL | {"momentum_config": {"warmup": 1, "warmup_ratio": 0.5}}, config)
    seen = []
    run_with(runner, after_train_iter=lambda runner, **_: seen.append(runner.optimizer.param_groups[0][key]))
    assert [value[0] if key == "betas" else value for value in seen] == pytest.approx([0.45, 0.675, 0.9, 0.9])


def test_hooks_run_by_priority_and_may_be_plain_mmengine_ones(shapes):
    calls = []

    @HOOKS.register_module(force=True)
    class Note(mmengine.hooks.Hook):
        def __init__(self, name):
            self.name = name

        def after_train_epoch(self, runner):
            if self.every_n_epochs(runner, 2):
                calls.append((self.name, runner.metrics is not None))

    named = {"c": "LOWEST", "a": 5, "b": None}
    train(shapes, {"custom_hooks": [{"type": "Note", "name": k, "priority": v} for k, v in named.items()]})
    assert calls == [("a", False), ("b", True), ("c", True)]


def test_the_last_phase_is_evaluated_every_epoch_and_its_start_is_kept(shapes):
    options = {"runner.max_epochs": 7, "runner.last_phase": 3, "evaluation.interval": 3}
    run = train(shapes, options | {"checkpoint_config.max_keep_ckpts": 1})
    assert [row["epoch"] for row in results(run.work_dir) if row["mAP"]] == ["3", "5", "6", "7"]
    assert {file.name for file in run.checkpoint.parent.iterdir()} == {"best.pt", "last.pt", "epoch4.pt", "epoch7.pt"}
    assert run.metrics["mAP"] == pytest.approx(max(float(row["mAP"] or 0) for row in results(run.work_dir)))


def test_background_images_are_kept_and_give_finite_losses(tmp_path):
    """Pitfall 17."""
    images = [[(1, (10, 10, 40, 30))], [], [], []]
    root = write_coco(tmp_path / "data", {1: "a"}, train=images, val=images)
    runner = runner_for(root, {"data.samples_per_gpu": 1, "runner.max_epochs": 1, "runner.last_phase": 1})
    steps = []

    def record(_, data_batch, outputs, **__):
        steps.append((int(data_batch.targets.valid.sum()), bool(outputs["loss"].isfinite())))

    run_with(runner, after_train_iter=record)
    assert sorted(steps) == [(0, True), (0, True), (0, True), (1, True)]


def test_a_seed_repeats_a_run_and_another_does_not(shapes):
    runs = [train(shapes, seed=seed, deterministic=True, validate=False) for seed in (1, 1, 2)]
    assert torch.are_deterministic_algorithms_enabled()
    first, again, other = (saved(run.checkpoint)["weights"] for run in runs)
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains_and_evaluates_like_fp32(shapes, precision):
    options = {"runner.max_epochs": 1, "optimizer.lr": 1e-6}
    full, mixed = (results(train(shapes, options | {"precision": p}).work_dir)[0] for p in ("fp32", precision))
    assert float(mixed["loss"]) != float(full["loss"])
    assert float(mixed["loss"]) == pytest.approx(float(full["loss"]), rel=0.1)
    assert mixed["mAP"]
