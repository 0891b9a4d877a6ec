"""Finding the objects that each detection overlaps, for a whole split at once."""

from typing import NamedTuple

import numpy as np

from toolbox.structures.detections import Detections
from toolbox.structures.geometry import box_sides
from toolbox.structures.index import Index

_CHUNK = 2**17
"""How many pairs are looked at together."""


class Overlaps(NamedTuple):
    """P pairs, ordered by detection."""

    detections: np.ndarray
    objects: np.ndarray
    ious: np.ndarray

    def rows(self, chosen: np.ndarray) -> "Overlaps":
        return Overlaps(*(column[chosen] for column in self))

    def best(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of `count` detections, the object that it overlaps most, or -1, and their IoU."""
        objects, ious = np.full(count, -1), np.zeros(count)
        ranked = self.rows(np.lexsort((-self.ious, self.detections)))
        first = ranked.rows(np.diff(ranked.detections, prepend=-1) > 0)
        objects[first.detections], ious[first.detections] = first.objects, first.ious
        return objects, ious


def find_overlaps(
    index: Index,
    images: np.ndarray,
    detections: Detections,
    least: float,
    crowds: np.ndarray,
    any_class: bool = False,
    inclusive: bool = False,
) -> Overlaps:
    """The pairs in one image and of one class whose IoU is at least `least`.

    For an object that `crowds` marks, the IoU is the share of the detection that lies inside it. With `inclusive`, a
    box from 1 to 3 is 3 pixels wide, as in VOC.
    """
    classes = 0 if any_class else len(index.classes)
    keys = images if any_class else images * classes + detections.labels
    object_keys = index.images if any_class else index.images * classes + index.labels
    order = object_keys.argsort(kind="stable")
    starts, ends = (object_keys[order].searchsorted(keys, side) for side in ("left", "right"))
    counts = ends - starts
    grow = np.array([0, 0, 1.0, 1.0]) * inclusive
    boxes, truth = detections.boxes + grow, index.boxes + grow
    areas, truth_areas = (np.multiply(*box_sides(part).T) for part in (boxes, truth))
    edges, truth_edges = boxes.T.copy(), truth.T.copy()

    parts = [Overlaps(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _CHUNK)) + 1
    for rows in np.split(np.arange(len(counts)), cuts):
        repeats = counts[rows]
        mine = rows.repeat(repeats)
        theirs = order[np.arange(len(mine)) + (starts[rows] - (repeats.cumsum() - repeats)).repeat(repeats)]
        shared = np.ones(len(mine))
        for low, high in ((0, 2), (1, 3)):
            side = np.minimum(edges[high][mine], truth_edges[high][theirs])
            side -= np.maximum(edges[low][mine], truth_edges[low][theirs])
            touching = np.flatnonzero(side > 0)
            mine, theirs, shared = mine[touching], theirs[touching], shared[touching] * side[touching]
        ious = shared / np.where(crowds[theirs], areas[mine], areas[mine] + truth_areas[theirs] - shared)
        parts.append(Overlaps(mine, theirs, ious).rows(ious >= least))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))
