"""Points as a bird's-eye map of pillars (Lang et al., PointPillars, 2019).

The authors pad every pillar to 20 slots, most of them empty. An empty slot is a row of zeros, so what it adds to
BatchNorm's statistics and to the maximum is known, and only the real points are computed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from toolbox.registry import MODELS, Positive, PositiveInt

_STRIDE = 16
"""The grid's sides are multiples of this."""
_MOST_CELLS = 4096


class Pillars(NamedTuple):
    points: Tensor
    """(M, C) those that are kept, pillar by pillar."""
    owners: Tensor
    """(M,) each one's pillar."""
    cells: Tensor
    """(P,) each pillar's place among the B * rows * columns."""
    counts: Tensor


@MODELS.register_module()
class PillarEncoder(nn.Module):
    """The range's longer side has `cells` pillars, unless `size` gives their side in metres.

    The first `slots` points of a pillar are kept, and the first `most` pillars of a frame (`most_in_test`). A point
    has its own values, and its offsets from its pillar's mean and centre: in x and y, and with `z_offset` in z.
    With `standardise`, those are brought to one scale first, whatever their units.
    """

    def __init__(
        self,
        point_range: Sequence[float],
        point_values: int,
        channels: PositiveInt = 64,
        cells: PositiveInt = 512,
        size: Positive | None = None,
        slots: PositiveInt = 20,
        most: PositiveInt = 30_000,
        most_in_test: PositiveInt = 40_000,
        z_offset: bool = False,
        standardise: bool = False,
    ) -> None:
        super().__init__()
        extent = [high - low for low, high in zip(point_range[:3], point_range[3:], strict=True)]
        size = size or max(extent[:2]) / cells
        self.columns, self.rows = (_STRIDE * max(1, round(side / size / _STRIDE)) for side in extent[:2])
        if max(self.rows, self.columns) > _MOST_CELLS:
            raise ValueError(f"The grid would be {self.columns} x {self.rows}, but may have {_MOST_CELLS} a side.")
        self.slots, self.most, self.axes = slots, {True: most, False: most_in_test}, 2 + z_offset
        inputs = point_values + 3 + self.axes
        self.scaling = nn.BatchNorm1d(inputs, momentum=0.05, affine=False) if standardise else None
        self.linear, self.norm = nn.Linear(inputs, channels, bias=False), nn.BatchNorm1d(channels, 1e-3, 0.05)
        self.low: Tensor
        self.sides: Tensor
        sides = [extent[0] / self.columns, extent[1] / self.rows, extent[2]]
        for name, values in (("low", point_range[:3]), ("sides", sides)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    @torch.compiler.disable
    def forward(self, points: Tensor) -> Tensor:
        """(B, D, rows, columns) from (B, N, C). Points outside the range, as padding is, take no part."""
        with torch.autocast(points.device.type, enabled=False):
            kept, owners, cells, counts = self.group(points)
            means = kept.new_zeros(len(cells), 3).index_add_(0, owners, kept[:, :3]) / counts[:, None]
            places = torch.stack([cells % self.columns, cells // self.columns % self.rows, cells * 0], dim=1)
            centres = (self.low + (places + 0.5) * self.sides)[:, : self.axes]
            x = torch.cat([kept, kept[:, :3] - means[owners], kept[:, : self.axes] - centres[owners]], dim=1)
            y = self.linear(self.scaling(x) if self.scaling and len(x) > 1 else x)
            scale, shift = self._normalisation(y, len(cells) * self.slots)
            floor = torch.where((counts < self.slots)[:, None], shift.relu(), 0)
            features = floor.scatter_reduce(0, owners[:, None].expand_as(y), torch.addcmul(shift, y, scale), "amax")
            canvas = y.new_zeros(len(points) * self.rows * self.columns, y.shape[1]).index_copy_(0, cells, features)
        return canvas.view(len(points), self.rows, self.columns, -1).permute(0, 3, 1, 2)

    @torch.no_grad()
    def group(self, points: Tensor) -> Pillars:
        x, y, z = (((points[..., axis] - self.low[axis]) / self.sides[axis]).floor_() for axis in range(3))
        inside = ((x >= 0) & (x < self.columns) & (y >= 0) & (y < self.rows) & (z == 0)).flatten().nonzero()[:, 0]
        area, frames = self.rows * self.columns, torch.arange(len(points), device=points.device, dtype=torch.int32)
        cells = ((y * self.columns + x).int() + frames[:, None] * area).flatten().index_select(0, inside)
        cells, order = cells.sort(stable=True)
        cells, counts = cells.unique_consecutive(return_counts=True)
        starts = counts.cumsum(0) - counts
        if len(cells) > self.most[self.training]:
            by_arrival = order[starts].argsort()
            owners = cells[by_arrival] // area
            ranks = torch.arange(len(cells), device=cells.device) - torch.searchsorted(owners, owners)
            early = by_arrival[ranks < self.most[self.training]].sort().values
            cells, counts, starts = cells[early], counts[early], starts[early]
        counts = counts.clamp(max=self.slots)
        owners = torch.repeat_interleave(counts)
        places = torch.arange(len(owners), device=owners.device) + (starts - counts.cumsum(0) + counts)[owners]
        return Pillars(points.flatten(0, 1).index_select(0, inside[order[places]]), owners, cells.long(), counts)

    def _normalisation(self, y: Tensor, slots: int) -> tuple[Tensor, Tensor]:
        """BatchNorm's scale and shift, over so many `slots`, of which `y` fills some and the rest are zero."""
        norm: Any = self.norm
        mean, variance = norm.running_mean, norm.running_var
        if norm.training and slots > 1:
            mean = y.sum(dim=0) / slots
            variance = (y.square().sum(dim=0) / slots - mean**2).clamp(min=0)
            norm.running_mean.lerp_(mean.detach(), norm.momentum)
            norm.running_var.lerp_(variance.detach() * (slots / (slots - 1)), norm.momentum)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return scale, norm.bias - mean * scale
