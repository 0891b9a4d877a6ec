"""How the rate, or the momentum, moves over a run: a factor on its base value at each iteration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from toolbox.console import log
from toolbox.registry import POLICIES, NonNegative, Positive, PositiveInt, config_path
from toolbox.structures.schedule import Schedule, Span


@POLICIES.register_module("constant")
@dataclass(frozen=True)
class Constant:
    """Rises from `warmup_ratio` to 1 over `warmup`, along a curve of degree `warmup_power`, and stays there.

    From iteration `sqrt_after` on, any policy also falls as 1 / sqrt(iteration). Short and long runs can then share
    one base rate. The rate of biases starts from `warmup_bias_lr` instead, if that is given.
    """

    warmup: Span = 0
    warmup_ratio: NonNegative = 0
    warmup_power: Positive = 1
    sqrt_after: PositiveInt | None = None
    warmup_bias_lr: Positive | None = None

    def __post_init__(self) -> None:
        for key in ("warmup_ratio", "warmup_bias_lr"):
            if getattr(self, key) and not self.warmup:
                log.warning(f"{config_path(key)} has no effect without a warmup.")

    def risen(self, iteration: int, schedule: Schedule) -> float:
        """How much of the warm-up is done, from 0 to 1."""
        start, warm = schedule.opening(self.warmup)
        return ((iteration - start) / (warm - start)) ** self.warmup_power if iteration < warm else 1

    def factor(self, iteration: int, schedule: Schedule) -> float:
        tempering = math.sqrt(min(1, self.sqrt_after / (iteration + 1))) if self.sqrt_after else 1
        return tempering * self._shape(iteration, schedule)

    def _shape(self, iteration: int, schedule: Schedule) -> float:
        if iteration < (warm := schedule.opening(self.warmup)[1]):
            return self.warmup_ratio + (1 - self.warmup_ratio) * self.risen(iteration, schedule)
        return self.decayed(min(1, (iteration - warm) / max(1, self.end(schedule) - warm)))

    def describe(self, schedule: Schedule) -> str:
        rise = f"warms up for {schedule.words(self.warmup)}, then " if self.warmup else ""
        also = f", and falls as 1 / sqrt(iteration) after {self.sqrt_after}" if self.sqrt_after else ""
        if self.decayed(1) == 1:
            return f"{rise}holds{also}"
        shape = type(self).__name__.lower()
        end = "the end" if self.end(schedule) == schedule.iters else "the last phase"
        return f"{rise}goes ({shape}) to {self.decayed(1):g} of its base by {end}{also}"

    def end(self, schedule: Schedule) -> int:
        """The iteration at which the decay is complete."""
        return schedule.iters

    def decayed(self, progress: float) -> float:
        """The factor at `progress`, from 0 to 1, through the decay."""
        return 1


@POLICIES.register_module("linear")
@dataclass(frozen=True)
class Linear(Constant):
    final_ratio: NonNegative = 0

    def decayed(self, progress: float) -> float:
        return 1 + (self.final_ratio - 1) * progress


@POLICIES.register_module("cosine")
@dataclass(frozen=True)
class Cosine(Constant):
    final_ratio: NonNegative = 0

    def decayed(self, progress: float) -> float:
        return self.final_ratio + (1 - self.final_ratio) * (1 + math.cos(math.pi * progress)) / 2


@POLICIES.register_module("poly")
@dataclass(frozen=True)
class Polynomial(Constant):
    final_ratio: NonNegative = 0
    power: Positive = 0.9

    def decayed(self, progress: float) -> float:
        return self.final_ratio + (1 - self.final_ratio) * (1 - progress) ** self.power


@POLICIES.register_module("cyclic")
@dataclass(frozen=True)
class Cyclic(Constant):
    """Falls to `final_ratio` and climbs back, along straight lines. The last of the `cycles` ends at its lowest."""

    final_ratio: NonNegative = 0.1
    cycles: PositiveInt = 3

    def decayed(self, progress: float) -> float:
        return self.final_ratio + (1 - self.final_ratio) * abs(progress * (2 * self.cycles - 1) % 2 - 1)


@POLICIES.register_module("onecycle")
@dataclass(frozen=True)
class OneCycle(Constant):
    """Half a cosine to `peak_ratio`, which it reaches at the fraction `peak_at`, and another to `final_ratio`."""

    peak_ratio: Positive = 10
    peak_at: Annotated[float, Meta(gt=0, lt=1)] = 0.4
    final_ratio: NonNegative = 1e-4

    def decayed(self, progress: float) -> float:
        end, span = (1, self.peak_at) if progress < self.peak_at else (self.final_ratio, 1 - self.peak_at)
        return end + (self.peak_ratio - end) * (1 + math.cos(math.pi * (progress - self.peak_at) / span)) / 2

    def describe(self, schedule: Schedule) -> str:
        peak = f"goes to {self.peak_ratio:g} of its base in {schedule.words(self.peak_at)}"
        return f"{peak}, and then to {self.final_ratio:g} of it"


@POLICIES.register_module("step")
@dataclass(frozen=True)
class Step(Constant):
    """Is multiplied by `gamma` at each of the `steps`, which count from the start of the run."""

    steps: Sequence[Span] = (2 / 3, 8 / 9)
    gamma: Positive = 0.1

    def _shape(self, iteration: int, schedule: Schedule) -> float:
        taken = sum(iteration >= schedule.opening(step)[1] for step in self.steps)
        return super()._shape(iteration, schedule) * self.gamma**taken

    def describe(self, schedule: Schedule) -> str:
        late = [step for step in self.steps if step >= max(1, schedule.length)]
        if late:
            log.warning(f"The run ends before the step at {late[0]:g}. A step below 1 is a fraction of the run.")
        when = " and ".join(map(schedule.words, self.steps))
        return f"{super().describe(schedule)}, but is multiplied by {self.gamma:g} after {when}"


@POLICIES.register_module("yoloxwarmcos")
@dataclass(frozen=True)
class YOLOXWarmCos(Cosine):
    """A quadratic warm-up, then a cosine that reaches its floor when the last phase begins."""

    warmup_power: Positive = 2
    final_ratio: NonNegative = 0.05

    def end(self, schedule: Schedule) -> int:
        return schedule.last_phase_iter
