"""The box that the raw outputs of a YOLOv5 anchor stand for."""

import torch
from torch import Tensor


def decode_boxes(offsets: Tensor, cells: Tensor, strides: Tensor, anchors: Tensor) -> Tensor:
    """xyxy pixels from raw (..., 4) outputs. `anchors` are (..., 2) sides in pixels.

    The centre reaches half a cell beyond its own, and a side four times the anchor's.
    """
    shifts, growths = offsets.sigmoid().split(2, dim=-1)
    centres, halves = (2 * shifts + (cells - 0.5)) * strides, growths.square() * (2 * anchors)
    return torch.cat([centres - halves, centres + halves], dim=-1)
