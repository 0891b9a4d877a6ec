"""YOLOX's loss."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from toolbox.models.boxes import iou
from toolbox.models.grid import Grid, pick
from toolbox.models.weighting import balanced, unknown_background
from toolbox.models.yolox.assigner import Matches
from toolbox.models.yolox.decoding import decode_boxes, encode_boxes
from toolbox.structures.batch import Targets


def yolox_loss(
    outputs: Tensor,
    grid: Grid,
    targets: Targets,
    matches: Matches,
    box_loss: Callable[[Tensor, Tensor], Tensor],
    l1_weight: Tensor,
    class_balance: float = 0,
) -> dict[str, Tensor]:
    """outputs: (B, A, 5 + C). Each term is a sum, divided by this rank's number of positive anchors."""
    weights = matches.valid.float()
    positives = pick(outputs, matches.anchors)
    cells, strides = grid.cells[matches.anchors], grid.strides[matches.anchors]
    predicted = decode_boxes(positives[..., :4], cells, strides)
    wanted = pick(targets.boxes, matches.objects)

    labels = targets.labels.gather(1, matches.objects)[..., None]
    quality = iou(predicted.detach(), wanted)[..., None]
    class_targets = torch.zeros_like(positives[..., 5:]).scatter(2, labels, quality)
    is_positive = torch.zeros_like(outputs[..., 4]).scatter(1, matches.anchors, weights)
    counted = torch.where(unknown_background(grid, targets, outputs[:, :, None, 5:])[..., 0], is_positive, 1.0)
    divisor = weights.sum().clamp(min=1)
    if class_balance:
        weights = balanced(weights, labels[..., 0], outputs.shape[2] - 5, class_balance)
        counted = counted * torch.ones_like(counted).scatter(1, matches.anchors, torch.where(matches.valid, weights, 1))
    distance = (positives[..., :4] - encode_boxes(wanted, cells, strides)).abs().sum(dim=2)

    sums = {
        "loss_box": (box_loss(predicted, wanted) * weights).sum(),
        "loss_obj": bce(outputs[..., 4], is_positive, counted, reduction="sum"),
        "loss_cls": bce(positives[..., 5:], class_targets, weights[..., None], reduction="sum"),
        "loss_l1": (distance * weights).sum() * l1_weight,
    }
    return {name: total / divisor for name, total in sums.items()}
