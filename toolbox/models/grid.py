"""The cells at which a dense head predicts, and its outputs laid out by cell."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    """The cells of every level: row-major, finest level first, A in all."""

    cells: Tensor
    """(A, 2) column and row."""
    strides: Tensor
    """(A, 1)."""
    levels: list[tuple[int, int, int]]
    """Rows, columns and stride."""

    @classmethod
    def of(cls, maps: Sequence[Tensor], strides: Sequence[int]) -> "Grid":
        levels = [(raw.shape[2], raw.shape[3], stride) for raw, stride in zip(maps, strides, strict=True)]
        device = maps[0].device
        cells, steps = [], []
        for rows, columns, stride in levels:
            x, y = (torch.arange(count, device=device, dtype=torch.float32) for count in (columns, rows))
            cells.append(torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1))
            steps.append(torch.full((rows * columns, 1), stride, device=device, dtype=torch.float32))
        return cls(torch.cat(cells), torch.cat(steps), levels)

    def level_table(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each level's first position (L,), its columns and rows (L, 2), and its stride (L,), as floats."""
        ends = list(itertools.accumulate(rows * columns for rows, columns, _ in self.levels))
        extents = torch.stack([self.cells[end - 1] for end in ends]) + 1  # made on the device, with no copy to it
        sizes = extents.prod(dim=1)
        return sizes.cumsum(0) - sizes, extents, torch.cat([self.strides[end - 1] for end in ends])

    def per_cell(self, values: Tensor) -> Tensor:
        """(A, ...) from (L, ...): each cell has its level's."""
        counts = (rows * columns for rows, columns, _ in self.levels)
        return torch.cat([value.expand(count, *value.shape) for value, count in zip(values, counts, strict=True)])

    def covered(self, boxes: Tensor, mask: Tensor, margin: float = 0) -> Tensor:
        """(B, A) whether an anchor's point is strictly inside one of the `boxes` (B, G, 4) that `mask` selects.

        Boxes first grow by `margin` strides on every side. Columns and rows are tested apart and joined by a
        matrix product, so nothing of size G x A is made.
        """
        inside = []
        for rows, columns, stride in self.levels:
            low, high = boxes[..., :2, None] - margin * stride, boxes[..., 2:, None] + margin * stride
            x, y = ((torch.arange(count, device=boxes.device) + 0.5) * stride for count in (columns, rows))
            across = (x > low[:, :, 0]) & (x < high[:, :, 0])
            down = (y > low[:, :, 1]) & (y < high[:, :, 1]) & mask[..., None]
            inside.append((down.float().mT @ across.float()).flatten(1) > 0)
        return torch.cat(inside, dim=1)


def flatten(maps: Sequence[Tensor]) -> Tensor:
    """(B, A, D) float32, from each level's (B, D, H, W)."""
    return torch.cat([raw.permute(0, 2, 3, 1).flatten(1, 2) for raw in maps], dim=1).float()


def pick(values: Tensor, positions: Tensor) -> Tensor:
    """Rows `positions` (B, K) of each image's `values` (B, N, D), as (B, K, D)."""
    return values.gather(1, positions[..., None].expand(-1, -1, values.shape[2]))
