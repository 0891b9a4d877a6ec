"""The input size of each training batch: drawn at random, growing over the run, and shaped like its images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from toolbox.data.framing import Framing
from toolbox.registry import Positive, PositiveInt
from toolbox.structures.geometry import Size

_STAGES = 3
"""How often the input grows. A GPU tunes or compiles its kernels for each size, so there are few."""
_OBLONG = 0.85
"""An image that fills less of the input's height than this is wide, and of its width, tall."""
_LEAST_EXTENT = 0.5
"""A mosaic fits images of any shape into the batch's input, where a thinner one would crush them."""


@dataclass(frozen=True)
class Multiscale:
    """Every `period` iterations the input takes a new size, between `low` and `high` times `input_size`."""

    low: Positive = 0.75
    high: Positive = 1.25
    period: PositiveInt = 10

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) must not exceed high ({self.high}).")

    def sizes(self, base: Size, divisor: int, short_only: bool = False) -> list[Size]:
        cells = (base.height if short_only else max(base)) / divisor
        steps = range(max(1, round(self.low * cells)), max(1, round(self.high * cells)) + 1)
        if short_only:
            return [Size(base.width, step * divisor) for step in steps]
        return [_scaled(base, step * divisor / max(base), divisor) for step in steps]


@dataclass(frozen=True)
class Progressive:
    """The input grows in stages from `start` times its size, which it reaches at the fraction `until` of the run."""

    start: Annotated[float, Meta(gt=0, le=1)] = 0.6
    until: Annotated[float, Meta(gt=0, lt=1)] = 0.5

    def scale(self, fraction: float) -> float:
        return self.start + (1 - self.start) * min(_STAGES, int(_STAGES * fraction / self.until)) / _STAGES


@dataclass(frozen=True)
class Shapes:
    """Sorts images into full, wide and tall, so that a batch of one kind needs little padding."""

    kinds: np.ndarray
    """(N,) each image's."""
    extents: np.ndarray
    """(3, 2) the share of the input's width and height that holds every image of each kind."""

    @classmethod
    def of(cls, sizes: np.ndarray, frame: Size) -> "Shapes":
        shares = sizes / np.array(frame)
        shares /= shares.max(axis=1, keepdims=True)
        kinds = (shares[:, 1] < _OBLONG) + 2 * (shares[:, 0] < _OBLONG)
        extents = np.ones((3, 2))
        for kind in set(kinds.tolist()) - {0}:
            extents[kind] = shares[kinds == kind].max(axis=0).clip(min=_LEAST_EXTENT)
        return cls(kinds, extents)


@dataclass(frozen=True)
class Sizing:
    choices: list[Size]
    """The input size, or all that multiscale draws from, every `period` iterations."""
    period: int = 1
    divisor: int = 32
    progressive: Progressive | None = None
    shapes: Shapes | None = None
    sources: np.ndarray | None = None
    """(N, 2) the images' sizes, if the `choices` are long and short sides."""

    def turning(self, sources: np.ndarray) -> "Sizing":
        """With batches that are all wide or all tall."""
        return replace(self, sources=sources, shapes=Shapes(sources[:, 1] > sources[:, 0], np.ones((2, 2))))

    @property
    def varies(self) -> bool:
        return bool(
            len(self.choices) > 1
            or self.progressive
            or self.sources is not None
            or (self.shapes and np.ptp(self.shapes.kinds))
        )

    def size(self, rng: np.random.Generator, fraction: float, images: list[int]) -> Size:
        size = self.choices[rng.integers(len(self.choices))]
        if self.progressive:
            size = _scaled(size, self.progressive.scale(fraction), self.divisor)
        if self.shapes and self.sources is None:
            shares = self.shapes.extents[self.shapes.kinds[images]].max(axis=0)
            size = Size(*(self.divisor * math.ceil(side / self.divisor - 1e-6) for side in shares * size))
        return size

    def place(self, size: Size, images: list[int]) -> tuple[Size, Sequence[Size | None]]:
        """The batch's canvas, and the frame that each image is fitted inside, if that is another."""
        if self.sources is None:
            return size, [None] * len(images)
        framing, sources = (
            Framing(size, True, self.divisor, turns=True),
            [Size(*self.sources[i].tolist()) for i in images],
        )
        canvases = [framing.canvas(source) for source in sources]
        return Size(*map(max, zip(*canvases, strict=True))), [framing.frame(source) for source in sources]

    def describe(self) -> str:
        parts = [f"input {self.choices[0]}"]
        if len(self.choices) > 1:
            parts = [f"{parts[0]} to {self.choices[-1]}", f"drawn every {self.period} iterations"]
        if growth := self.progressive:
            parts.append(f"growing from {growth.start:.0%} of that over {growth.until:.0%} of the run")
        if self.shapes and self.shapes.kinds.any():
            parts.append("cut to the shape of each batch's images")
        return ", ".join(parts)


def _scaled(size: Size, ratio: float, divisor: int) -> Size:
    return Size(*(divisor * max(1, round(side * ratio / divisor)) for side in size))
