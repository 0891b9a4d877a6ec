"""Which images make each batch. Any iteration can be worked out on its own, without reading an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from toolbox.registry import Positive, PositiveInt
from toolbox.structures.geometry import Size
from toolbox.structures.schedule import Schedule

ORDER_STREAM, SIZE_STREAM, TRANSFORM_STREAM = range(3)
"""Keep the uses of one seed independent."""


class Draw(NamedTuple):
    image: int
    number: int
    """The place in the run's stream of images, over all ranks. It seeds the transforms."""
    size: Size
    last_phase: bool


@dataclass(frozen=True)
class Multiscale:
    """Every `period` iterations the input takes a new size, between `low` and `high` times `input_size`."""

    low: Positive = 0.75
    high: Positive = 1.25
    period: PositiveInt = 10

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) must not exceed high ({self.high}).")

    def sizes(self, base: Size, divisor: int) -> list[Size]:
        cells = max(base) / divisor
        steps = range(max(1, round(self.low * cells)), max(1, round(self.high * cells)) + 1)
        return [Size(*(divisor * max(1, round(side * step / max(base))) for side in base)) for step in steps]


@dataclass(frozen=True)
class TrainSampler:
    """One rank's batches for a whole run, cut from an endless shuffled stream."""

    images: int
    batch_size: int
    sizes: list[Size]
    size_period: int
    schedule: Schedule
    seed: int
    rank: int = 0
    world_size: int = 1
    start: int = 0
    """The first iteration."""

    def __len__(self) -> int:
        return self.schedule.iters - self.start

    def __iter__(self) -> Iterator[list[Draw]]:
        return map(self.batch, range(self.start, self.schedule.iters))

    def batch(self, iteration: int) -> list[Draw]:
        size_rng = np.random.default_rng([self.seed, SIZE_STREAM, iteration // self.size_period])
        size = self.sizes[size_rng.integers(len(self.sizes))]
        last_phase = self.schedule.in_last_phase(iteration)
        first = (iteration * self.world_size + self.rank) * self.batch_size
        draws = []
        for number in range(first, first + self.batch_size):
            lap, place = divmod(number, self.images)
            draws.append(Draw(int(_order(self.seed, lap, self.images)[place]), number, size, last_phase))
        return draws


@lru_cache(maxsize=2)
def _order(seed: int, lap: int, images: int) -> np.ndarray:
    return np.random.default_rng([seed, ORDER_STREAM, lap]).permutation(images)


def evaluation_batches(images: int, batch_size: int, size: Size, rank: int, world_size: int) -> list[list[Draw]]:
    """One rank's share. Ranks take whole batches in turn, so each image has the same batch at any world size."""
    starts = range(rank * batch_size, images, world_size * batch_size)
    return [[Draw(i, i, size, True) for i in range(start, min(start + batch_size, images))] for start in starts]
