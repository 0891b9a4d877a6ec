"""Box arithmetic on tensors, and the losses built on it. Boxes are (..., 4) xyxy and broadcast."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms

from toolbox.registry import MODELS, NonNegative, Positive
from toolbox.structures.detections import Detections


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


def suppress(
    boxes: Tensor, scores: Tensor, score_thr: float, nms_iou: float, max_per_img: int | None
) -> Iterator[Detections]:
    """Class-wise NMS, in which each box offers its best class. boxes: (B, A, 4), scores: (B, A, C)."""
    for image_boxes, image_scores in zip(boxes, scores, strict=True):
        passing = (image_scores.amax(dim=1) >= score_thr) & image_boxes.isfinite().all(dim=1)
        image_boxes = image_boxes[passing]
        best, labels = image_scores[passing].max(dim=1)
        kept = batched_nms(image_boxes, best, labels, nms_iou)[:max_per_img]
        yield Detections(*(column[kept].cpu().numpy() for column in (image_boxes, best, labels)))
