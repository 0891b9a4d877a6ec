"""Box arithmetic on tensors, and the losses built on it. Boxes are (..., 4) xyxy and broadcast."""

import math

import torch
from torch import Tensor, nn

from toolbox.registry import MODELS, NonNegative, Positive

_EPSILON = 1e-7
UNIT_BOX = (0.0, 0.0, 1.0, 1.0)


def clipped(boxes: Tensor, feature: Tensor, stride: int) -> Tensor:
    """To the input that the (B, D, H, W) `feature` covers."""
    x, y = (boxes[..., axis::2].clamp(0, feature.shape[3 - axis] * stride) for axis in (0, 1))
    return torch.stack([x, y], dim=-1).flatten(-2)


def iou(first: Tensor, second: Tensor) -> Tensor:
    ax0, ay0, ax1, ay1 = first.unbind(-1)
    bx0, by0, bx1, by1 = second.unbind(-1)
    width = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).clamp(min=0)
    height = (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).clamp(min=0)
    overlap = width * height
    return overlap / (((ax1 - ax0) * (ay1 - ay0) + 1e-16) + (bx1 - bx0) * (by1 - by0) - overlap)


@MODELS.register_module()
class IoULoss(nn.Module):
    """`weight` times (1 - IoU ** `power`), for each pair of boxes."""

    def __init__(self, weight: NonNegative = 5.0, power: Positive = 2) -> None:
        super().__init__()
        self.weight, self.power = weight, power

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return self.weight * (1 - iou(predicted, target) ** self.power)


def complete_iou(predicted: Tensor, target: Tensor) -> Tensor:
    """IoU, less penalties for the distance of the centres and for another aspect (Zheng et al., 2020)."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = predicted.unbind(-1), target.unbind(-1)
    hull = (ax1.maximum(bx1) - ax0.minimum(bx0)) ** 2 + (ay1.maximum(by1) - ay0.minimum(by0)) ** 2
    distance = ((ax0 + ax1 - (bx0 + bx1)) ** 2 + (ay0 + ay1 - (by0 + by1)) ** 2) / 4
    turn = ((bx1 - bx0) / (by1 - by0 + _EPSILON)).atan() - ((ax1 - ax0) / (ay1 - ay0 + _EPSILON)).atan()
    aspect, overlap = turn**2 * (4 / math.pi**2), iou(predicted, target)
    return overlap - distance / (hull + _EPSILON) - aspect * (aspect / (aspect - overlap + (1 + _EPSILON))).detach()
