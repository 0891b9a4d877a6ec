"""Joining what an image's tiles found.

Two tiles can only agree about the strip that they share. So two boxes are one object if they overlap well there,
however much of the object either tile cuts off.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torchvision.ops import batched_nms

from toolbox.models.boxes import iou
from toolbox.structures.detections import Detections, Window

Part = tuple[Window | None, Detections]
"""A tile, or None for the whole image, and its detections in source pixels."""
_SAME_OBJECT, _AT_EDGE, _CREDIBLE = 0.5, 2, 0.5
"""The least IoU in the strip; pixels from a seam; and a share of the object's best score."""


def merge_tiles(parts: Sequence[Part], nms_iou: float) -> Detections:
    if len(parts) == 1:
        return parts[0][1]
    parts = sorted(parts, key=lambda part: part[0] or ())
    windows, counts = np.array([window for window, _ in parts]), [len(found) for _, found in parts]
    boxes, scores, labels = (
        np.concatenate([getattr(f, name) for _, f in parts]) for name in ("boxes", "scores", "labels")
    )
    found, rows = Detections(boxes, scores, labels), np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    strips = np.concatenate(
        [np.maximum(windows[:, None], windows)[..., :2], np.minimum(windows[:, None], windows)[..., 2:]], 2
    )
    neighbours = np.argwhere(np.triu((strips[..., 2:] > strips[..., :2]).all(axis=2), 1))
    links = np.concatenate(
        [np.zeros((2, 0), int), *(_links(found, rows[a], rows[b], strips[a, b]) for a, b in neighbours)], 1
    )
    count, objects = connected_components(
        coo_array((np.ones(links.shape[1]), links), (len(found),) * 2), directed=False
    )

    best = np.zeros(count, scores.dtype)
    np.maximum.at(best, objects, scores)
    own, is_credible = windows.repeat(counts, axis=0), scores >= _CREDIBLE * best[objects]
    is_seam = own != (0, 0, *windows[:, 2:].max(axis=0))
    is_whole = is_credible & ~(is_seam & (np.abs(boxes - own) <= _AT_EDGE)).any(axis=1)
    order = np.lexsort((-scores, ~is_whole, objects))
    leaders = order[np.diff(objects[order], prepend=-1) > 0]
    # An object that no tile saw whole has the outline of its parts.
    merged, pieces = boxes[leaders], is_credible & ~is_whole[leaders][objects]
    np.minimum.at(merged[:, :2], objects[pieces], boxes[pieces, :2])
    np.maximum.at(merged[:, 2:], objects[pieces], boxes[pieces, 2:])
    return _suppressed(Detections(merged, best, labels[leaders]), windows, nms_iou)


def _suppressed(found: Detections, windows: np.ndarray, nms_iou: float) -> Detections:
    """NMS, one tile at a time: boxes that overlap do so in some tile, and all at once would take quadratic time."""
    is_kept, (left, top, right, bottom) = np.ones(len(found), bool), found.boxes.T.copy()
    for x0, y0, x1, y1 in windows.tolist():
        rows = np.flatnonzero(is_kept & (left < x1) & (right > x0) & (top < y1) & (bottom > y0))
        columns = (torch.from_numpy(column[rows]) for column in (found.boxes, found.scores, found.labels))
        is_kept[np.delete(rows, batched_nms(*columns, nms_iou).numpy())] = False
    order = np.argsort(-found.scores, kind="stable")
    return found[order[is_kept[order]]]


def _links(found: Detections, first: np.ndarray, second: np.ndarray, strip: np.ndarray) -> np.ndarray:
    """(2, N) the rows of two tiles that are each other's best match in their `strip`."""
    sides = []
    for rows in (first, second):
        clipped = found.boxes[rows].clip(np.tile(strip[:2], 2), np.tile(strip[2:], 2)).astype(np.float32)
        is_there = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        sides.append((rows[is_there], torch.from_numpy(clipped[is_there])))
    (first, ours), (second, theirs) = sides
    if not len(first) or not len(second):
        return np.zeros((2, 0), int)
    overlaps = iou(ours[:, None], theirs).numpy() * (found.labels[first, None] == found.labels[second])
    fits = overlaps * (overlaps > _SAME_OBJECT) * np.sqrt(found.scores[first, None] * found.scores[second])
    choices = fits.argmax(axis=1)
    is_mutual = (fits.argmax(axis=0)[choices] == np.arange(len(first))) & fits.any(axis=1)
    return np.stack([first[is_mutual], second[choices[is_mutual]]])
