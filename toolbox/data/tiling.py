"""Cutting large images into overlapping tiles, which are fitted to the input in the place of whole images."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from toolbox.data.sample import Sample
from toolbox.structures.detections import Window
from toolbox.structures.geometry import Size, box_sides, clip_boxes, placement
from toolbox.structures.plan import Plan, Source

TileSide = Annotated[int, Meta(ge=32)]
_LEAST_VISIBLE = 0.25
"""A smaller part of an object is neither learnt nor taken for background."""


@dataclass(frozen=True)
class Tiling:
    """`data.tile`. Tiles are `size` source pixels a side, and neighbours share at least the fraction `overlap`."""

    size: TileSide
    overlap: Annotated[float, Meta(gt=0, le=0.75)] = 0.2

    @classmethod
    def of(cls, setting: Any) -> "Tiling | None":
        return cls(setting) if isinstance(setting, int) else cls(**setting) if isinstance(setting, dict) else setting

    def windows(self, source: Size) -> list[Window]:
        """Evenly spread, and all of one size, which is less only where the image is."""
        width, height = (min(self.size, side) for side in source)
        counts = (1 + math.ceil(max(0, side - self.size) / (self.size * (1 - self.overlap))) for side in source)
        lefts, tops = (
            np.linspace(0, max(0, side - self.size), count).round().astype(int).tolist()
            for side, count in zip(source, counts, strict=True)
        )
        return [(x, y, x + width, y + height) for y, x in itertools.product(tops, lefts)]


@dataclass(frozen=True)
class _Cut:
    source: Source
    window: Window

    @property
    def size(self) -> Size:
        return Size(self.window[2] - self.window[0], self.window[3] - self.window[1])

    def read(self) -> np.ndarray:
        left, top, right, bottom = self.window
        return self.source.read()[top:bottom, left:right]


def cut(sample: Sample, window: Window) -> Sample:
    """Make an untransformed sample one of its tiles."""
    source: Any = sample.plan.groups[0].layers[0].source
    (left, top, *_), tile = window, _Cut(source, window)
    boxes = clip_boxes(sample.boxes - np.array([left, top] * 2, np.float32), tile.size)
    visible = box_sides(boxes).prod(axis=1)
    whole = np.minimum(box_sides(sample.boxes), tile.size).prod(axis=1)
    sample.plan, sample.boxes, sample.ignore = Plan.of(tile), boxes, sample.ignore | (visible < _LEAST_VISIBLE * whole)
    sample.meta = replace(sample.meta, matrix=placement(1, 1, -left, -top), window=window)
    sample.keep(visible > 0)
    return sample
