"""YOLOv5's matching of objects to anchors, for a whole batch with fixed shapes and no host read."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor

from toolbox.models.grid import Grid
from toolbox.registry import MODELS
from toolbox.structures.batch import Targets


class Pairs(NamedTuple):
    """G objects with the K anchors of L levels, in three cells: their own, one beside and one above or below."""

    cells: Tensor
    """(B, G, L, 1, 3) positions in the grid."""
    weights: Tensor
    """(B, G, L, K, 3) how often the pair counts, which is 0 unless it is a match."""


@MODELS.register_module()
@dataclass(frozen=True)
class AnchorMatcher:
    """An anchor fits an object if neither side differs by `max_ratio` or more. One may serve several objects."""

    max_ratio: Annotated[float, Meta(gt=1)] = 4.0

    @torch.no_grad()
    def __call__(self, anchors: Tensor, grid: Grid, targets: Targets) -> Pairs:
        """anchors: (L, K, 2) sides in pixels."""
        low, high = targets.boxes.split(2, dim=2)
        ratios = (high - low)[:, :, None, None] / anchors
        fits = (ratios.maximum(1 / ratios).amax(dim=4) < self.max_ratio) & targets.valid[:, :, None, None]

        starts, extents, strides = grid.level_table()
        centres = ((low + high) / 2)[:, :, None] / strides[:, None]
        within = centres.frac()
        goes_back, goes_on = (within < 0.5) & (centres > 1), (within > 0.5) & (extents - centres > 1)
        own = centres.floor().clamp(min=0).minimum(extents - 1)
        (column, row), (across, down) = own.unbind(3), (goes_on.float() - goes_back.float()).unbind(3)
        steps = torch.stack([torch.zeros_like(across), across, down * extents[:, 0]], dim=3)
        cells = (starts + row * extents[:, 0] + column)[..., None] + steps
        # A centre exactly on a cell's edge also looks half a cell onwards, and finds its own cell again.
        repeats = 1 + ((within == 0) & (extents - centres > 1)).sum(dim=3, keepdim=True)
        counts = torch.cat([repeats, goes_back | goes_on], dim=3).float()
        return Pairs(cells.long()[:, :, :, None], counts[:, :, :, None] * fits[..., None])
