"""The length of a run and its phases. Everything that changes over time is a function of these."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec

Span = Annotated[float, msgspec.Meta(ge=0)]
"""A stretch of a run. Below 1 it is a fraction of the run, and follows its length. From 1 up it is a count."""
UNITS = {"epoch": "epoch", "iter": "iteration"}
"""What a run may count: as keys and files abbreviate it, and in full."""


def epochs_for(images: int) -> int:
    """The length of a fine-tune. More images need more steps, but fewer passes."""
    return max(8, round(70 / images ** (1 / 3)))


@dataclass
class Schedule:
    epochs: int
    iters_per_epoch: int
    last_phase: Span = 0
    """The end of the run, in which heavy augmentation stops."""

    unit: ClassVar[str] = "epoch"
    """What counts count, and what a run's place is given in."""

    def __post_init__(self) -> None:
        self.iters = self.most_iters = self.epochs * self.iters_per_epoch
        self.origin = 0.0
        """Fractions of the run are measured from here to `iters`."""
        self.last_phase_iter = self._start_of_last_phase()

    @property
    def length(self) -> int:
        """In units."""
        return self.epochs

    @property
    def unit_iters(self) -> int:
        return self.iters_per_epoch

    def period(self, span: Span | None) -> int:
        """`span` in whole units. None is one pass over the data."""
        if span is None:
            return self.iters_per_epoch // self.unit_iters
        return max(1, round(span * self.length if span < 1 else span))

    def pause_every(self, period: int, offset: int = 0) -> None:
        """Have an epoch end whenever so many units are done."""

    def after(self, done: int) -> int:
        """The units that are done when the epoch that begins at `done` ends."""
        return done + 1

    @property
    def last_phase_epoch(self) -> int:
        """How many whole epochs come before the last phase."""
        return self.last_phase_iter // self.iters_per_epoch

    def in_last_phase(self, iteration: int) -> bool:
        return iteration >= self.last_phase_iter

    def fraction(self, iteration: int) -> float:
        """How much of the run is done before `iteration`."""
        return (iteration - self.origin) / (self.iters - self.origin)

    def iters_in(self, span: Span) -> int:
        """`span`, a fraction of the run or a count of units, in iterations."""
        if 0 < span < 1:
            return max(1, round(span * (self.iters - self.origin)))
        return round(span * self.unit_iters)

    def opening(self, span: Span) -> tuple[float, float]:
        """The iterations at which the first `span` of the run begins and ends."""
        start = self.origin if span < 1 else 0
        return start, start + self.iters_in(span)

    def words(self, span: Span) -> str:
        return f"{self.iters_in(span)} iterations"

    def describe(self) -> str:
        return f"{self.epochs} epochs of {self.iters_per_epoch} iterations"

    def epoch_length(self, done: int) -> int:
        """The iterations of the epoch that begins once `done` units are."""
        return min(self.after(done) * self.unit_iters, self.iters) - done * self.unit_iters

    def _start_of_last_phase(self) -> int:
        """With an epoch, unless the phase is shorter than one. A fraction is never the whole run."""
        if not 0 < self.last_phase < 1:
            return max(0, self.iters - self.iters_in(self.last_phase))
        epochs = self.last_phase * self.epochs
        length = (
            round(epochs) * self.iters_per_epoch if 1 <= epochs < self.epochs - 0.5 else self.iters_in(self.last_phase)
        )
        return max(1, self.iters - length)


class IterSchedule(Schedule):
    """A run that counts iterations. What hooks see as an epoch is a stretch between two pauses."""

    unit = "iter"

    def __init__(self, iters: int, iters_per_epoch: int, last_phase: Span) -> None:
        super().__init__(-(-iters // iters_per_epoch), iters_per_epoch, last_phase)
        self.iters = self.most_iters = iters
        self.last_phase_iter = max(0, iters - self.iters_in(last_phase))
        self.pauses: list[tuple[int, int]] = []

    @property
    def length(self) -> int:
        return self.iters

    @property
    def unit_iters(self) -> int:
        return 1

    @property
    def last_phase_epoch(self) -> int:
        """The last phase brings no pause of its own."""
        return self.iters

    def pause_every(self, period: int, offset: int = 0) -> None:
        self.pauses.append((period, offset))

    def after(self, done: int) -> int:
        return min([self.iters, *(done + period - (done - offset) % period for period, offset in self.pauses)])

    def describe(self) -> str:
        return f"{self.iters} iterations, which is {self.iters / self.iters_per_epoch:.3g} passes over the data"


class TimedSchedule(Schedule):
    """A run whose end is set, and moved, as the clock shows how fast it goes. It may end in mid-epoch."""

    def __init__(self, iters_per_epoch: int, last_phase: Span) -> None:
        super().__init__(-(-(10**9) // iters_per_epoch), iters_per_epoch, last_phase)

    def replan(self, iteration: int, left: int, fraction: float) -> None:
        """End `left` iterations after `iteration`, before which `fraction` of the run is done."""
        self.iters = iteration + left
        self.epochs = math.ceil(self.iters / self.iters_per_epoch)
        self.origin = iteration - left * fraction / (1 - fraction) if left else 0
        is_fraction = self.last_phase < 1
        start = self.origin + (1 - self.last_phase) * (self.iters - self.origin)
        start = math.ceil(start) if is_fraction else self.iters - self.iters_in(self.last_phase)
        # Once begun, the phase goes on, unless the run has been set back to before it.
        if self.last_phase_iter >= iteration or (is_fraction and start > iteration):
            self.last_phase_iter = max(iteration, start) if self.last_phase else self.iters

    def opening(self, span: Span) -> tuple[float, float]:
        """Not rounded, or each new plan would move the rate a little."""
        return (self.origin, self.origin + span * (self.iters - self.origin)) if span < 1 else super().opening(span)

    def words(self, span: Span) -> str:
        return f"{span:.0%} of the time" if span < 1 else super().words(span)

    def describe(self) -> str:
        return f"As many epochs of {self.iters_per_epoch} iterations as fit the time"
