"""A picture that has been described but not yet painted.

Geometric transforms only compose matrices here. `toolbox.data.painting` then warps each visible layer once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from toolbox.structures.geometry import Rectangle, Size, bounds, corners, invert, is_axis_aligned, placement

GREY = 114
"""The fill of the YOLO families."""


class Source(Protocol):
    @property
    def size(self) -> Size:
        """The extent of the source's own coordinates."""

    @property
    def read(self) -> Callable[[], np.ndarray]:
        """Gives (H, W, 3) uint8 BGR pixels that cover `size`. A cache may hold them at a lower resolution."""


@dataclass(frozen=True)
class Pixels:
    """A source that is already in memory."""

    array: np.ndarray

    @property
    def size(self) -> Size:
        return Size(self.array.shape[1], self.array.shape[0])

    def read(self) -> np.ndarray:
        return self.array


@dataclass(frozen=True)
class Layer:
    source: Source | int
    """An image, or one grey level."""
    matrix: np.ndarray
    """From the source's coordinates to the canvas."""
    clip: Rectangle
    """The part that shows, in the source's coordinates."""

    @classmethod
    def whole(cls, source: Source | int, size: Size) -> "Layer":
        return cls(source, placement(1, 1), (0, 0, *size))

    def moved(self, matrix: np.ndarray) -> "Layer":
        return Layer(self.source, matrix @ self.matrix, self.clip)

    def cut(self, canvas: Size) -> "Layer":
        """Without what overhangs `canvas`. The layer must be axis-aligned."""
        (left, top, right, bottom), (x0, y0, x1, y1) = _view(canvas, self.matrix), self.clip
        return Layer(self.source, self.matrix, (max(x0, left), max(y0, top), min(x1, right), min(y1, bottom)))


@dataclass(frozen=True)
class Group:
    """Layers over a fill, the last on top."""

    layers: tuple[Layer, ...]
    fill: int = GREY


class Recolour(NamedTuple):
    """OpenCV's 8-bit hue, saturation and value, each multiplied and then shifted. Hue wraps, and the others clip."""

    shifts: tuple[int, ...] = (0, 0, 0)
    gains: tuple[float, ...] = (1, 1, 1)


@dataclass(frozen=True)
class Plan:
    size: Size
    groups: tuple[Group, ...]
    """One group, or two that are blended."""
    blend: float = 0.5
    """The weight of the second group."""
    colours: tuple[Recolour, ...] = ()
    """Applied last."""

    @classmethod
    def of(cls, source: Source) -> "Plan":
        return cls(source.size, (Group((Layer.whole(source, source.size),)),))

    @property
    def is_plain(self) -> bool:
        """Whether the layers can be lifted onto another canvas as they are."""
        group, *others = self.groups
        return not others and not self.colours and self._can_cut(group)

    def warped(self, matrix: np.ndarray, size: Size) -> "Plan | None":
        """This canvas laid on a new grey one. None if that cannot be said without painting first."""
        left, top, right, bottom = _view(size, matrix)
        groups = self.groups
        if max(-left, -top, right - self.size.width, bottom - self.size.height) > 1e-6:
            # The new canvas sees past the old one's edge, so whatever overhangs that edge must go.
            if not all(map(self._can_cut, groups)):
                return None
            groups = tuple(Group(tuple(layer.cut(self.size) for layer in group.layers)) for group in groups)
        moved = (Group(tuple(layer.moved(matrix) for layer in group.layers), group.fill) for group in groups)
        return Plan(size, tuple(moved), self.blend, self.colours)

    @staticmethod
    def _can_cut(group: Group) -> bool:
        return group.fill == GREY and all(is_axis_aligned(layer.matrix) for layer in group.layers)


def _view(canvas: Size, matrix: np.ndarray) -> Rectangle:
    """The bounds of what `canvas` sees, in the coordinates that `matrix` maps from."""
    return bounds(corners((0, 0, *canvas), invert(matrix)))
