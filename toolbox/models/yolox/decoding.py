"""YOLOX's anchors, and the box that each one's raw outputs stand for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_MAX_LOG_SIDE = 20.0
"""Far beyond any real box, and small enough that no area overflows."""


class Grid(NamedTuple):
    """One anchor per cell of every level: row-major, finest level first, A in all."""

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
    """(B, A, 5 + C) float32, from each level's (B, 5 + C, H, W)."""
    return torch.cat([raw.permute(0, 2, 3, 1).flatten(1, 2) for raw in maps], dim=1).float()


def decode_boxes(offsets: Tensor, cells: Tensor, strides: Tensor) -> Tensor:
    """xyxy pixels from raw (..., 4) outputs. The centre has no half-cell offset."""
    centres = (offsets[..., :2] + cells) * strides
    halves = offsets[..., 2:].clamp(max=_MAX_LOG_SIDE).exp() * (strides / 2)
    return torch.cat([centres - halves, centres + halves], dim=-1)


def encode_boxes(boxes: Tensor, cells: Tensor, strides: Tensor) -> Tensor:
    """The raw outputs that would decode to `boxes`."""
    centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return torch.cat([centres / strides - cells, (sides / strides + 1e-8).log()], dim=-1)


def pick(values: Tensor, positions: Tensor) -> Tensor:
    """Rows `positions` (B, K) of each image's `values` (B, N, D), as (B, K, D)."""
    return values.gather(1, positions[..., None].expand(-1, -1, values.shape[2]))
