"""Which images make each batch. Any iteration can be worked out on its own, without reading an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from toolbox.data.framing import Framing
from toolbox.data.sizing import Sizing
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
    frame: Size | None = None
    """What the image is fitted inside, if that is not `size`."""


@dataclass
class TrainSampler:
    """One rank's batches for a whole run, cut from an endless shuffled stream."""

    images: int
    batch_size: int
    sizing: Sizing
    schedule: Schedule
    seed: int
    rank: int = 0
    world_size: int = 1
    start: int = 0
    """The first iteration."""
    chances: np.ndarray | None = None
    """(N,) if given, images are drawn with these probabilities, and with replacement."""

    def __post_init__(self) -> None:
        self.order = lru_cache(maxsize=2)(self._order)

    def reweigh(self, chances: np.ndarray, start: int) -> None:
        """For the next pass, which begins at iteration `start`."""
        self.chances, self.start = chances, start
        self.order.cache_clear()

    def __len__(self) -> int:
        return self.schedule.most_iters - self.start

    def __iter__(self) -> Iterator[list[Draw]]:
        return map(self.batch, range(self.start, self.schedule.most_iters))

    def batch(self, iteration: int) -> list[Draw]:
        first = (iteration * self.world_size + self.rank) * self.batch_size
        numbers = range(first, first + self.batch_size)
        images = [int(self.order(number // self.images)[number % self.images]) for number in numbers]
        rng = np.random.default_rng([self.seed, SIZE_STREAM, iteration // self.sizing.period])
        size, frames = self.sizing.place(self.sizing.size(rng, self.schedule.fraction(iteration), images), images)
        last_phase = self.schedule.in_last_phase(iteration)
        return [Draw(i, n, size, last_phase, frame) for i, n, frame in zip(images, numbers, frames, strict=True)]

    def _order(self, lap: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, ORDER_STREAM, lap])
        order = (
            rng.permutation(self.images)
            if self.chances is None
            else rng.choice(self.images, self.images, p=self.chances)
        )
        if self.sizing.shapes:
            # The batches that lie wholly in this lap are sorted by shape, and then shuffled as batches.
            together = self.batch_size * self.world_size
            rest = order[-lap * self.images % together :]
            whole = rest[: len(rest) - len(rest) % together]
            by_shape = whole[self.sizing.shapes.kinds[whole].argsort(kind="stable")]
            whole[:] = rng.permutation(by_shape.reshape(-1, together)).ravel()
        return order


def evaluation_batches(
    sizes: Sequence[Size], framing: Framing, batch_size: int, rank: int, world_size: int
) -> list[list[Draw]]:
    """One rank's share. Ranks take whole batches in turn, so each image has the same batch at any world size."""
    batches = [
        [Draw(i, i, canvas, True, framing.frame(sizes[i])) for i in images[start : start + batch_size]]
        for canvas, images in framing.groups(sizes).items()
        for start in range(0, len(images), batch_size)
    ]
    return batches[rank::world_size]
