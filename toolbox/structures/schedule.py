"""The length of a run and its phases. Everything that changes over time is a function of these."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

Span = Annotated[float, msgspec.Meta(ge=0)]
"""A stretch of a run. Below 1 it is a fraction of the run, and follows its length. From 1 up it is a count."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    iters_per_epoch: int
    last_phase: Span = 0
    """The end of the run, in which heavy augmentation stops."""

    @property
    def iters(self) -> int:
        return self.epochs * self.iters_per_epoch

    @property
    def last_phase_iter(self) -> int:
        """Where the last phase starts: with an epoch, unless it is shorter than one. A fraction is never the whole."""
        if not 0 < self.last_phase < 1:
            return max(0, self.iters - self.iters_in(self.last_phase))
        epochs = self.last_phase * self.epochs
        length = (
            round(epochs) * self.iters_per_epoch if 1 <= epochs < self.epochs - 0.5 else self.iters_in(self.last_phase)
        )
        return max(1, self.iters - length)

    @property
    def last_phase_epoch(self) -> int:
        """How many whole epochs come before the last phase."""
        return self.last_phase_iter // self.iters_per_epoch

    def in_last_phase(self, iteration: int) -> bool:
        return iteration >= self.last_phase_iter

    def iters_in(self, span: Span) -> int:
        """`span`, a fraction of the run or a count of epochs, in iterations."""
        if 0 < span < 1:
            return max(1, round(span * self.iters))
        return round(span * self.iters_per_epoch)
