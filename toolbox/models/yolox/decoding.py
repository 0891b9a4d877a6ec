"""The box that the raw outputs of a YOLOX anchor stand for."""

import torch
from torch import Tensor

_MAX_LOG_SIDE = 20.0
"""Far beyond any real box, and small enough that no area overflows."""


def decode_boxes(offsets: Tensor, cells: Tensor, strides: Tensor) -> Tensor:
    """xyxy pixels from raw (..., 4) outputs. The centre has no half-cell offset."""
    centres = (offsets[..., :2] + cells) * strides
    halves = offsets[..., 2:].clamp(max=_MAX_LOG_SIDE).exp() * (strides / 2)
    return torch.cat([centres - halves, centres + halves], dim=-1)


def encode_boxes(boxes: Tensor, cells: Tensor, strides: Tensor) -> Tensor:
    """The raw outputs that would decode to `boxes`."""
    centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return torch.cat([centres / strides - cells, (sides / strides + 1e-8).log()], dim=-1)
