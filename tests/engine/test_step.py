import copy

import numpy as np
import pytest
import torch

from tests.support import noise, random_targets, runner_for, same_tensors, train
from toolbox import UserError
from toolbox.engine.hooks import Hook
from toolbox.engine.step import Objective
from toolbox.errors import DetboxError
from toolbox.registry import HOOKS
from toolbox.structures.batch import Progress

VOC = "configs/yolox_voc.py"
SMALL = {"model.width": 0.125, "data.multiscale": None}


def plain_sgd(shapes, **step_options):
    options = {f"optimizer_config.{key}": value for key, value in step_options.items()}
    return runner_for(shapes, {"optimizer": {"type": "SGD", "lr": 1.0}, "runner.max_epochs": 4} | options)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def test_accumulation_averages_gradients_and_flushes_at_the_end_of_an_epoch(shapes):
    runner = plain_sgd(shapes, cumulative_iters=2)
    batches = list(runner.batches)[:3]
    for group in ([0, 1], [2]):
        reference = Objective(copy.deepcopy(runner.model), "cpu", "fp32")
        reference.zero_grad()
        for position in group:
            batch = batches[position]
            (reference(batch.inputs, batch.targets, runner.progress)["loss"] / len(group)).backward()
            runner.step(batch, runner.progress, runner.optimizer, position, 3)
            assert runner.step.updated == (position == group[-1])
        expected = flat(parameter - parameter.grad for parameter in reference.parameters())
        assert torch.allclose(flat(runner.model.parameters()), expected, atol=1e-5)


def test_clipping_bounds_the_update(shapes):
    runner = plain_sgd(shapes, grad_clip={"max_norm": 0.5})
    before = flat(runner.model.parameters())
    runner.step(next(runner.batches), runner.progress, runner.optimizer, 0, 1)
    assert (flat(runner.model.parameters()) - before).norm() == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("optimizer", [{"type": "SGD", "momentum": 0.9}, {"type": "AdamW"}, {"type": "RMSprop"}])
def test_a_non_finite_step_leaves_no_trace(shapes, optimizer):
    disturbed, calm = (runner_for(shapes, {"optimizer": optimizer}) for _ in range(2))
    bad, good = list(calm.batches)[:2]
    handle = disturbed.model.backbone.stem.register_forward_hook(lambda _, __, output: output * torch.nan)
    disturbed.step(bad, calm.progress, disturbed.optimizer, 0, 2)
    handle.remove()
    states = []
    for runner in (disturbed, calm):
        runner.step(good, runner.progress, runner.optimizer, 1, 2)
        states.append({key: value for key, value in runner.model.state_dict().items() if value.is_floating_point()})
    assert same_tensors(*states)
    assert (disturbed.step.skipped, disturbed.step.skipped_in_a_row) == (1, 0)


def test_repeated_non_finite_steps_stop_the_run(shapes):
    """Pitfall 30, with the test above and the one below."""

    @HOOKS.register_module(force=True)
    class Poison(Hook):
        def before_train(self, runner):
            runner.model.head.l1_weight = torch.nan

    with pytest.raises(DetboxError, match=r"diverged at iteration 2.*loss_l1"):
        train(shapes, {"custom_hooks": [{"type": "Poison"}], "runner.max_epochs": 9}, validate=False)


def test_a_box_whose_area_overflows_fp16_has_the_loss_that_it_has_in_fp32(shapes):
    model, inputs = runner_for(shapes).model, {"images": noise(1, 320, 320)}
    targets = random_targets(np.random.default_rng(0), [1], 320, 320, 3)
    targets.boxes[0, 0] = torch.tensor([10, 10, 310, 310])
    half, full = (Objective(model, "cpu", p)(inputs, targets, Progress.at(0, False, "cpu")) for p in ("fp16", "fp32"))
    assert half["loss_box"].dtype == torch.float32
    assert half["loss_box"].item() == pytest.approx(full["loss_box"].item(), rel=0.01)


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, 0.01 * 4 / 64),
        ({"optimizer_config.cumulative_iters": 4}, 0.01 * 16 / 64),
        ({"auto_scale_lr.rule": "sqrt"}, 0.01 / 4),
        ({"optimizer.lr": 1e-4}, 1e-4),
    ],
)
def test_a_shipped_rate_follows_the_batch_and_a_written_one_does_not(shapes, options, rate):
    assert runner_for(shapes, SMALL | options, VOC).optimizer.param_groups[0]["lr"] == pytest.approx(rate)


def test_only_convolution_weights_decay_and_a_module_can_have_its_own_rate(shapes):
    custom = {"backbone": {"lr_mult": 0.1}, "backbone.dark5": {"lr_mult": 0.5}}
    runner = runner_for(shapes, SMALL | {"optimizer.lr": 1, "optimizer.paramwise_cfg.custom_keys": custom}, VOC)
    groups = {parameter: group for group in runner.optimizer.param_groups for parameter in group["params"]}
    for name, parameter in runner.model.named_parameters():
        assert groups[parameter]["weight_decay"] == (5e-4 if parameter.ndim == 4 else 0)
        assert groups[parameter]["lr"] == (0.5 if "dark5" in name else 0.1 if "backbone" in name else 1)
    assert len(runner.optimizer.param_groups) == 6


def test_a_rate_for_a_module_that_does_not_exist_is_refused(shapes):
    with pytest.raises(UserError, match="'bakbone'. Did you mean 'backbone'"):
        runner_for(shapes, {"optimizer.paramwise_cfg.custom_keys.bakbone.lr_mult": 0.1})
