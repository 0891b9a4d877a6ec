"""From every box's scores to an image's detections: a threshold, then class-wise NMS."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from toolbox.structures.detections import Detections

_REACH = 2**14
_MOST_CANDIDATES = 30_000
"""Of an image's pairs of box and class, under `multi_label`."""


def suppress(
    boxes: Tensor, scores: Tensor, score_thr: float, nms_iou: float, max_per_img: int | None, multi_label: bool = False
) -> Iterator[Detections]:
    """boxes: (B, A, 4) or (B, A, C, 4), scores: (B, A, C). Each offers its best class, or with `multi_label` all."""
    passing = (scores.amax(dim=2) >= score_thr) & boxes.isfinite().flatten(2).all(dim=2)
    for image_boxes, image_scores, mask in zip(boxes, scores, passing, strict=True):
        rows = mask.nonzero()[:, 0]
        if multi_label:
            offered = image_scores[rows].flatten()
            passes = offered >= score_thr
            is_dense = passes.count_nonzero() > _MOST_CANDIDATES
            places = offered.topk(_MOST_CANDIDATES, sorted=False).indices if is_dense else passes.nonzero()[:, 0]
            best, rows, labels = offered[places], rows[places // scores.shape[2]], places % scores.shape[2]
        else:
            best, labels = image_scores[rows].max(dim=1)
        image_boxes = image_boxes[rows] if boxes.ndim == 3 else image_boxes[rows, labels]
        kept = _survivors(image_boxes, best, labels, nms_iou, max_per_img)
        found = torch.column_stack([image_boxes, best, labels])[kept].cpu().numpy()  # one copy from the device
        yield Detections(found[:, :4], found[:, 4], found[:, 5].astype("int64"))


def _survivors(boxes: Tensor, scores: Tensor, labels: Tensor, nms_iou: float, most: int | None) -> Tensor:
    """A box can only lose to a better one. So they are taken best first, in doubling lots, until enough are left."""
    if not (most and boxes.is_cpu and len(boxes) > 8 * most):
        return batched_nms(boxes, scores, labels, nms_iou)[:most]
    waiting, lot = scores.argsort(descending=True, stable=True), 4 * most
    kept = waiting[:0]
    while len(kept) < most and len(waiting):
        rows, waiting, lot = torch.cat([kept, waiting[:lot]]), waiting[lot:], 2 * lot
        kept = rows[batched_nms(boxes[rows], scores[rows], labels[rows], nms_iou)]
    return kept[:most]


@torch.library.custom_op("detbox::best_survivors", mutates_args=())
def best_survivors(
    boxes: Tensor, scores: Tensor, lowest: Tensor, nms_iou: float, most: int
) -> tuple[Tensor, Tensor, Tensor]:
    """NMS of fixed shape, which only an export traces, and ONNX then carries out.

    From boxes (B, A, 4) and scores (B, C, A), of those above `lowest` (1,): the best `most` survivors' scores, classes
    and rows, each (B, `most`). Where there are fewer, the rest score 0.
    """
    raise NotImplementedError


@best_survivors.register_fake
def _shapes(boxes: Tensor, scores: Tensor, lowest: Tensor, nms_iou: float, most: int) -> tuple[Tensor, ...]:
    return tuple(
        scores.new_empty(scores.shape[0], most, dtype=kind) for kind in (scores.dtype, torch.int64, torch.int64)
    )


def apart(boxes: Tensor, groups: Tensor) -> Tensor:
    """Moved so that no two groups overlap, in rows of 32, which keeps the numbers small and so exact."""
    places, boxes = torch.stack([groups % 32, groups // 32] * 2, dim=-1), boxes.clamp(-_REACH, _REACH)
    return boxes + places * (boxes.abs().max() * 2 + 1)
