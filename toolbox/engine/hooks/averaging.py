"""Averages of the model: over time, and over ranks."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.engine.distributed import average_norm_statistics
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.models.layers.folding import batch_norms
from toolbox.registry import HOOKS, NonNegative, Positive

_FIRST_MOMENTUM = 0.3
_MEMORIES = 30
"""The run so far is at least this many times as long as BatchNorm's memory, as far as that first momentum allows."""


@HOOKS.register_module()
class EMAHook(Hook):
    """Keeps a moving average of weights and statistics, which is what gets evaluated and published.

    After update t the old average weighs (1 - 1 / `horizon`) * (1 - exp(-t / `ramp`)). Both are fractions of
    the run when below 1, and otherwise counts of updates: a horizon of 5000 is a decay of 0.9998.
    """

    priority = "HIGH"

    def __init__(self, runner: Runner, horizon: Positive = 0.01, ramp: NonNegative = 0.004) -> None:
        self.spans = horizon, ramp
        self.model = runner.eval_model = copy.deepcopy(runner.model).eval().requires_grad_(False)
        self.averages, self.live = _floats(self.model), _floats(runner.model)
        self.updates = 0

    def describe(self, runner: Runner) -> str:
        if runner.max_minutes and self.spans[0] < 1:
            return f"The EMA averages the last {self.spans[0]:.1%} of the run."
        return "The EMA averages the last {:.0f} updates, with a ramp of {:.0f}.".format(*self._in_updates(runner))

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        if runner.step.updated:
            self.updates += 1
            horizon, ramp = self._in_updates(runner)
            decay = (1 - 1 / horizon) * (1 - math.exp(-self.updates / ramp))
            torch._foreach_lerp_(self.averages, self.live, 1 - decay)

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates, "weights": self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.model.load_state_dict(state["weights"])

    def _in_updates(self, runner: Runner) -> list[float]:
        total = runner.updates_per_epoch * runner.max_iters / runner.schedule.iters_per_epoch
        return [max(1, span * total) if span < 1 else span for span in self.spans]


class NormAverageHook(Hook):
    """Keeps BatchNorm's statistics abreast of the weights, and the same on all ranks after each epoch.

    The usual momentum of 0.03 would leave a run of 100 steps with a twentieth of its initial statistics, which can
    take the mAP from 1 to 0. So it starts higher, and falls to each layer's own. A compiled step, which is for long
    runs, keeps that throughout: each new value would compile it again.
    """

    priority = "HIGH"

    def __init__(self, runner: Runner) -> None:
        norms: list[Any] = list(batch_norms(runner.model).values())
        self.momenta = {norm: norm.momentum for norm in norms if norm.momentum}

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        if not runner.step.is_compiled:
            least = min(_FIRST_MOMENTUM, _MEMORIES / (runner.iter + 1))
            for norm, own in self.momenta.items():
                norm.momentum = max(own, least)

    def after_train_epoch(self, runner: Runner) -> None:
        for model in dict.fromkeys([runner.model, runner.eval_model]):
            average_norm_statistics(model)


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
