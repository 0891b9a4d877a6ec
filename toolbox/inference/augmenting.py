"""Test-time augmentation: joining what several views of one image found."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import batched_nms

from toolbox.config.settings import PredictSettings
from toolbox.inference.seams import Part, merge_tiles
from toolbox.models.boxes import iou
from toolbox.structures.detections import Detections


def merge_parts(parts: Sequence[Part], settings: PredictSettings) -> Detections:
    """One image's detections, from each view of each of its tiles."""
    by_tile = defaultdict(list)
    for window, found in parts:
        by_tile[window].append(found)
    tiles = [(window, merge_views(own, settings) if len(own) > 1 else own[0]) for window, own in by_tile.items()]
    return merge_tiles(tiles, settings.nms_iou)


def merge_views(views: Sequence[Detections], settings: PredictSettings) -> Detections:
    """NMS over all views, in source pixels. Each survivor then takes a vote among the views.

    Its box is the mean, weighted by score, of each view's nearest box, and its score their mean, in which a view
    that has none counts as 0. So what only one view sees falls behind.
    """
    parts = [tuple(map(torch.from_numpy, (view.boxes, view.scores, view.labels))) for view in views]
    boxes, scores, labels = map(torch.cat, zip(*parts, strict=True))
    kept = batched_nms(boxes, scores, labels, settings.nms_iou)[: settings.max_per_img and 2 * settings.max_per_img]
    boxes, labels = boxes[kept], labels[kept]
    sums, totals = torch.zeros_like(boxes), torch.zeros(len(kept))
    for own_boxes, own_scores, own_labels in parts:
        for label in np.intersect1d(own_labels, labels).tolist():
            rows, own = labels == label, own_labels == label
            overlaps, nearest = iou(boxes[rows, None], own_boxes[own]).max(dim=1)
            votes = own_scores[own][nearest] * (overlaps >= min(settings.nms_iou, 0.99))
            sums[rows] += votes[:, None] * own_boxes[own][nearest]
            totals[rows] += votes
    order = totals.argsort(descending=True, stable=True)[: settings.max_per_img]
    order = order[totals[order] > 0]
    return Detections(
        (sums / totals[:, None])[order].numpy(), (totals / len(views))[order].numpy(), labels[order].numpy()
    )
