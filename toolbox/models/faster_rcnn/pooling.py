"""RoIAlign over a pyramid: each box is pooled from the level that suits its size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import roi_align

from toolbox.compiling import uncompiled
from toolbox.models.boxes import UNIT_BOX

SIDE = 7
_CANONICAL_SIDE, _CANONICAL_STRIDE = 224, 16
_SMALL_MAP = 4096
"""Up to this many cells, pooling by matrix products is the faster on a CPU."""


@uncompiled
def pool(features: Sequence[Tensor], strides: Sequence[int], boxes: Tensor) -> Tensor:
    """(B * R, D * 7 * 7) from boxes (B, R, 4). Each stride is twice the one before."""
    batch, count = boxes.shape[:2]
    sides = (boxes[..., 2:] - boxes[..., :2]).prod(dim=2).sqrt().flatten()
    levels = (math.log2(_CANONICAL_STRIDE / strides[0]) + (sides / _CANONICAL_SIDE + 1e-8).log2()).floor()
    if torch.onnx.is_in_onnx_export():
        return _pool_everywhere(features, strides, boxes, levels.clamp(0, len(strides) - 1))
    levels, order = levels.clamp(0, len(strides) - 1).long().sort(stable=True)
    images = torch.arange(batch, device=boxes.device).repeat_interleave(count)
    rois = torch.column_stack([images, boxes.flatten(0, 1)])[order].split(
        levels.bincount(minlength=len(strides)).tolist()
    )
    parts = [_align(feature, own, stride) for feature, stride, own in zip(features, strides, rois, strict=True)]
    return torch.cat(parts).index_select(0, order.argsort())


def _pool_everywhere(features: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, levels: Tensor) -> Tensor:
    """With fixed shapes: every level pools every box, but shrinks those of other levels to next to nothing."""
    images, pooled = torch.arange(boxes.shape[0])[:, None].expand(boxes.shape[:2]).flatten()[:, None].float(), None
    for level, (feature, stride) in enumerate(zip(features, strides, strict=True)):
        is_own = (levels == level)[:, None]
        rois = torch.cat([images, torch.where(is_own, boxes.flatten(0, 1), boxes.new_tensor(UNIT_BOX))], dim=1)
        own = torch.ops.torchvision.roi_align(feature, rois, 1 / stride, SIDE, SIDE, 0, True).flatten(1)
        pooled = own if pooled is None else torch.where(is_own, own, pooled)
    return torch.as_tensor(pooled)


def _align(feature: Tensor, rois: Tensor, stride: int) -> Tensor:
    """rois: (N, 5), image and box, ordered by image. Even without any, the feature map gets a gradient."""
    if not (feature.is_cpu and len(rois) and feature.shape[2] * feature.shape[3] <= _SMALL_MAP):
        return roi_align(feature.float(), rois, SIDE, 1 / stride, 0, aligned=True).flatten(1)
    # Bilinear sampling and averaging are linear, and act on rows and on columns apart.
    (depth, height, width), boxes = feature.shape[1:], rois[:, 1:] / stride - 0.5
    across, down = _averages(boxes[:, 0], boxes[:, 2], width), _averages(boxes[:, 1], boxes[:, 3], height)
    counts = rois[:, 0].long().bincount(minlength=len(feature)).tolist()
    pixels = feature.float().permute(0, 2, 3, 1).reshape(len(feature), height, width * depth)
    parts = [
        x @ (y.flatten(0, 1) @ image).view(len(y), SIDE, width, depth)
        for image, x, y in zip(pixels, across[:, None].split(counts), down.split(counts), strict=True)
    ]
    return torch.cat(parts).permute(0, 3, 1, 2).flatten(1)


def _averages(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """(N, 7, cells) how much each cell weighs in each bin. A bin has one sample for each cell that it spans."""
    span = ((high - low) / SIDE)[:, None, None]
    samples = span.ceil().clamp(min=1)
    steps = torch.arange(int(samples.max()))
    points = low[:, None, None] + span * (torch.arange(SIDE)[:, None] + (steps + 0.5) / samples)
    shares = ((steps < samples) & (points >= -1) & (points <= cells)) / samples
    points = points.clamp(0, cells - 1)
    before, past = points.long(), points.frac()
    weights = low.new_zeros(len(low), SIDE, cells).scatter_add_(2, before, shares * (1 - past))
    return weights.scatter_add_(2, (before + 1).clamp(max=cells - 1), shares * past)
