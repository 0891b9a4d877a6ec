"""Reference boxes at every cell of a pyramid."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from toolbox.models.grid import Grid
from toolbox.registry import Positive


@dataclass(frozen=True)
class Anchors:
    """One for each of the `sizes`, which are in strides, and each of the `ratios` of height to width."""

    sizes: Sequence[Positive] = (8,)
    ratios: Sequence[Positive] = (0.5, 1, 2)

    def __post_init__(self) -> None:
        if not self.per_cell:
            raise ValueError("Give at least one size and one ratio.")

    @property
    def per_cell(self) -> int:
        return len(self.sizes) * len(self.ratios)

    def shapes(self) -> Tensor:
        """(K, 4) xyxy about the origin, in strides."""
        halves = torch.tensor([(size / 2 / r**0.5, size / 2 * r**0.5) for size in self.sizes for r in self.ratios])
        return torch.cat([-halves, halves], dim=1)


def place(shapes: Tensor, grid: Grid) -> Tensor:
    """(A * K, 4) pixels. An anchor is centred on its cell's corner, and may cross the image's border."""
    return ((grid.cells.repeat(1, 2)[:, None] + shapes) * grid.strides[:, None]).flatten(0, 1)
