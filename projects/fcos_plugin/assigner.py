"""Which object, if any, each cell learns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from toolbox.models.grid import Grid
from toolbox.registry import Positive
from toolbox.structures.batch import Targets

_OBJECTS_AT_ONCE = 64
"""Bounds the memory that a crowded image takes."""


@dataclass(frozen=True)
class Assigner:
    """A cell takes the smallest object that holds its point within `radius` strides of the centre, and suits its level.

    A level is for objects whose farthest side is up to `reach` of its strides away, and the last for all larger ones.
    """

    radius: Positive = 1.5
    reach: Positive = 8

    @torch.no_grad()
    def __call__(self, grid: Grid, targets: Targets) -> tuple[Tensor, Tensor]:
        """(B, A) each cell's row of the `targets`, and whether it has one."""
        points, strides = centres(grid), grid.strides[:, 0]
        least = torch.where(strides > strides[0], self.reach * strides / 2, 0)
        most = torch.where(strides < strides[-1], self.reach * strides, torch.inf)
        smallest = points.new_full((len(targets.boxes), len(points)), torch.inf)
        objects = torch.zeros_like(smallest, dtype=torch.int64)
        for start in range(0, targets.boxes.shape[1], _OBJECTS_AT_ONCE):
            part = targets.objects(start, start + _OBJECTS_AT_ONCE)
            halves = (part.boxes[:, :, None, 2:] - part.boxes[:, :, None, :2]) / 2
            offsets = (points - part.boxes[:, :, None, :2] - halves).abs()
            farthest = (halves + offsets).amax(dim=3)
            is_central = (offsets < halves.minimum(self.radius * grid.strides)).all(dim=3)
            fits = part.valid[..., None] & is_central & (farthest > least) & (farthest <= most)
            areas, rows = torch.where(fits, halves.prod(dim=3), torch.inf).min(dim=1)
            objects, smallest = torch.where(areas < smallest, start + rows, objects), smallest.minimum(areas)
        return objects, smallest.isfinite()


def centres(grid: Grid) -> Tensor:
    """(A, 2) each cell's point, in input pixels."""
    return (grid.cells + 0.5) * grid.strides


def centreness(points: Tensor, boxes: Tensor) -> Tensor:
    """1 for a point at the centre of its box, and 0 from its edge on."""
    before, after = points - boxes[..., :2], boxes[..., 2:] - points
    return (before.minimum(after) / before.maximum(after)).clamp(min=0).prod(dim=-1).sqrt()
