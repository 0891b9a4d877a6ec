"""The one matching behind the table, the curves, the confusion matrix and the thresholds: COCO's, at IoU 0.5."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from toolbox.evaluation.curves import Curve, Sweep, curves_of
from toolbox.evaluation.overlaps import Overlaps, find_overlaps
from toolbox.structures.detections import Detections
from toolbox.structures.index import Index

IOU = 0.5


class Matching:
    """Best score first, each detection takes the free object of its class that it overlaps most.

    The detections that count are kept, ordered by label and then by score. One that finds only a crowd, or that is
    past the `cap` of its class in its image, does not count.
    """

    def __init__(self, index: Index, images: np.ndarray, detections: Detections, cap: int | None = None) -> None:
        self.index, self.wanted, self.crowds = index, object_counts(index), index.crowd | index.difficult
        order = np.lexsort((image_ranks(index)[images], -detections.scores, detections.labels))
        if cap and np.bincount(images).max(initial=0) > cap:
            order = order[_ranks((images * len(index.classes) + detections.labels)[order]) < cap]
        images, detections = images[order], detections[order]
        pairs = find_overlaps(index, images, detections, IOU, self.crowds)
        pairs = pairs.rows(np.lexsort((-pairs.objects, -pairs.ious, self.crowds[pairs.objects], pairs.detections)))
        objects = one_to_one(pairs, len(detections), self.crowds)
        counted = ~np.append(self.crowds, False)[objects]
        self.images, self.detections = images[counted], detections[counted]
        self.objects = objects[counted]
        """The object that each detection found, or -1."""
        self.hits = self.objects >= 0

    def curves(self) -> Iterator[Curve]:
        return curves_of(self.detections.labels, self.detections.scores, self.hits, self.wanted)

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep(self.curves(), self.wanted)

    @cached_property
    def passing(self) -> np.ndarray:
        """Whether each detection reaches its class's threshold, and so would be predicted."""
        return self.detections.scores >= self.sweep.thresholds[self.detections.labels]


def one_to_one(pairs: Overlaps, count: int, shared: np.ndarray) -> np.ndarray:
    """(count,) each detection's object, or -1, taking the `pairs` in order. Only `shared` objects serve several."""
    objects, is_free, stays_free = [-1] * count, [True] * len(shared), shared.tolist()
    for detection, candidate in zip(pairs.detections.tolist(), pairs.objects.tolist(), strict=True):
        if is_free[candidate] and objects[detection] < 0:
            objects[detection], is_free[candidate] = candidate, stays_free[candidate]
    return np.array(objects, np.int64)


def object_counts(index: Index) -> np.ndarray:
    """How many objects of each class there are to find."""
    return np.bincount(index.labels[~(index.crowd | index.difficult)], minlength=len(index.classes))


def image_ranks(index: Index) -> np.ndarray:
    """Each image's place by id, which is how COCO orders equal scores."""
    return index.image_ids.argsort(kind="stable").argsort()


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Each item's place within its group."""
    ranks, order = np.zeros_like(groups), groups.argsort(kind="stable")
    ranks[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return ranks
