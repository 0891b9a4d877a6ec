"""Setting the rate, the momentum and the accumulation before each iteration."""

from typing import Any

import torch

from toolbox.console import log
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.engine.policies import Constant


class RateHook(Hook):
    priority = "VERY_HIGH"
    name = "rate"

    def __init__(self, policy: Constant, optimizer: torch.optim.Optimizer) -> None:
        self.policy = policy
        self.bases = [self.read(group) for group in optimizer.param_groups]

    def read(self, group: dict[str, Any]) -> float:
        return group["lr"]

    def write(self, group: dict[str, Any], value: float) -> None:
        group["lr"] = value

    def describe(self, runner: Runner) -> str:
        return f"The {self.name} {self.policy.describe(runner.schedule)}."

    def before_train(self, runner: Runner) -> None:
        if runner.schedule.opening(self.policy.warmup)[1] > runner.max_iters:
            log.warning(
                f"The run ends before the {self.name} has warmed up. A warmup below 1 is a fraction of the run."
            )

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        factor = self.policy.factor(runner.iter, runner.schedule)
        left = 1 - self.policy.risen(runner.iter, runner.schedule)
        for group, base in zip(runner.optimizer.param_groups, self.bases, strict=True):
            start = self.policy.warmup_bias_lr if self.name == "rate" and group.get("are_biases") else None
            self.write(group, base * factor + (left * (start - base * self.policy.warmup_ratio) if start else 0))


class MomentumHook(RateHook):
    """Schedules SGD's momentum, or Adam's first beta."""

    name = "momentum"

    def read(self, group: dict[str, Any]) -> float:
        return group["betas"][0] if "betas" in group else group["momentum"]

    def write(self, group: dict[str, Any], value: float) -> None:
        if "betas" in group:
            group["betas"] = (value, *group["betas"][1:])
        elif group["momentum"]:
            group["momentum"] = max(value, 1e-8)  # at exactly 0, SGD refuses to keep its buffers


class AccumulationHook(Hook):
    """Under `nominal_batch`, updates start after every batch, and grow rarer as the rate warms up."""

    priority = "VERY_HIGH"

    def __init__(self, policy: Constant) -> None:
        self.policy = policy

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        risen = self.policy.risen(runner.iter, runner.schedule)
        runner.step.next_group = round(1 + (runner.step.cumulative_iters - 1) * risen)
