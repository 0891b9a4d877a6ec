"""Matching detections to objects as PASCAL VOC does: each one looks only at the object it overlaps most."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toolbox.structures.detections import Detections
from toolbox.structures.geometry import box_sides
from toolbox.structures.index import Index

_CROWD_SHARE = 0.5
"""An unmatched detection that lies this much inside a crowd of its class is not counted."""


@dataclass(frozen=True)
class Curve:
    """One class's precision and recall after each of its detections, best score first."""

    label: int
    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


class Matching:
    def __init__(self, index: Index, images: np.ndarray, detections: Detections, inclusive: bool = False) -> None:
        """`images` (N,) ascends. With `inclusive`, a box from 1 to 3 is 3 pixels wide, as in VOC."""
        self.index = index
        objects = np.zeros(len(detections), np.int64)
        ious, in_crowd = np.zeros(len(detections)), np.zeros(len(detections), bool)
        grow = np.array([0, 0, 1, 1]) * inclusive
        boxes, truth = detections.boxes + grow, index.boxes + grow
        areas, truth_areas = box_sides(boxes).prod(axis=1), box_sides(truth).prod(axis=1)
        for image in np.intersect1d(images, index.images).tolist():
            mine, rows = slice(*np.searchsorted(images, [image, image + 1])), index.rows(image)
            overlap = _overlaps(boxes[mine], truth[rows]) * (detections.labels[mine, None] == index.labels[rows])
            crowd = index.crowd[rows]
            iou = overlap / np.maximum(areas[mine, None] + truth_areas[rows] - overlap, 1e-12) * ~crowd
            objects[mine], ious[mine] = iou.argmax(axis=1) + rows.start, iou.max(axis=1)
            in_crowd[mine] = (overlap[:, crowd] > _CROWD_SHARE * areas[mine, None]).any(axis=1)
        order = np.lexsort((-detections.scores, detections.labels))
        self.detections = detections[order]
        self.objects, self.ious, self.in_crowd = objects[order], ious[order], in_crowd[order]

    def curves(self, threshold: float) -> Iterator[Curve]:
        """For each class that has objects. A hit needs an IoU strictly above `threshold`."""
        close = np.flatnonzero(self.ious > threshold)
        skipped = self.in_crowd.copy()
        skipped[close] = self.index.difficult[self.objects[close]]
        hits = np.zeros(len(self.ious), bool)
        hits[close[np.unique(self.objects[close], return_index=True)[1]]] = True
        counted, hits = self.detections[~skipped], hits[~skipped]
        for label, wanted in enumerate(object_counts(self.index).tolist()):
            if wanted:
                rows = slice(*np.searchsorted(counted.labels, [label, label + 1]))
                found = np.cumsum(hits[rows])
                yield Curve(label, counted.scores[rows], found / np.arange(1, len(found) + 1), found / wanted)


def object_counts(index: Index) -> np.ndarray:
    """How many objects of each class there are to find."""
    return np.bincount(index.labels[~(index.crowd | index.difficult)], minlength=len(index.classes))


def best_f1(matching: Matching) -> tuple[float, np.ndarray, np.ndarray]:
    """The one score threshold with the best mean F1 at IoU 0.5, and each class's precision and recall at it."""
    thresholds = np.arange(1000, -1, -1) / 1000
    precision, recall = np.full((2, len(matching.index.classes), len(thresholds)), np.nan)
    for curve in matching.curves(0.5):
        passing = np.searchsorted(-curve.scores, -thresholds, side="right")
        precision[curve.label] = np.append(0, curve.precision)[passing]
        recall[curve.label] = np.append(0, curve.recall)[passing]
    best = np.nansum(precision * recall / np.maximum(precision + recall, 1e-12), axis=0).argmax()
    return float(thresholds[best]), precision[:, best], recall[:, best]


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) areas of intersection."""
    width, height = (
        np.minimum(first[:, None, axis + 2], second[:, axis + 2]) - np.maximum(first[:, None, axis], second[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)
