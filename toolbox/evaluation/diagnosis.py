"""Why a model is wrong: the kind of each mistake, and what it costs (after Bolya et al., TIDE, 2020)."""

from enum import IntEnum

import numpy as np

from toolbox.evaluation.curves import curves_of
from toolbox.evaluation.matching import IOU, Matching, one_to_one
from toolbox.evaluation.overlaps import find_overlaps
from toolbox.structures.geometry import box_sides

NEAR = 0.1
"""A detection that overlaps nothing this much is on the background."""
SIZES = ("small", "medium", "large")
_SIZE_LIMITS = (32**2, 96**2)


class Kind(IntEnum):
    WRONG_CLASS = 0
    POOR_LOCATION = 1
    DUPLICATE = 2
    BACKGROUND = 3
    MISS = 4


class Diagnosis:
    def __init__(self, matching: Matching) -> None:
        self.matching, index, found = matching, matching.index, matching.detections
        pairs = find_overlaps(index, matching.images, found, NEAR, matching.crowds, any_class=True)
        self.touches = np.bincount(pairs.detections, minlength=len(found)) > 0
        """Whether each detection is near any label, a crowd included."""
        pairs = pairs.rows(~matching.crowds[pairs.objects] & ~matching.hits[pairs.detections])
        is_own = found.labels[pairs.detections] == index.labels[pairs.objects]
        self.strangers = pairs.rows(~is_own & (pairs.ious >= IOU))
        (own, own_ious), (other, other_ious) = (pairs.rows(mask).best(len(found)) for mask in (is_own, ~is_own))

        cases = [matching.hits, other_ious >= np.maximum(own_ious, IOU), own_ious >= IOU, own >= 0, other >= 0]
        kinds = [-1, Kind.WRONG_CLASS, Kind.DUPLICATE, Kind.POOR_LOCATION, Kind.WRONG_CLASS]
        self.kinds = np.select(cases, kinds, Kind.BACKGROUND)
        """Each detection's kind of mistake, or -1 for a hit."""
        self.targets = np.select(cases, [-1, other, own, own, -1], -1)
        """The object that each mistake was meant for, if that is clear."""
        self.is_free = ~matching.crowds & ~_marked(matching.objects, len(index.boxes))
        self.missed = self.is_free & ~_marked(self.targets, len(index.boxes))
        """The objects that no detection, at any score, comes near."""
        self.object_sizes = np.digitize(index.areas, _SIZE_LIMITS)
        own_sizes = np.digitize(box_sides(found.boxes).prod(axis=1), _SIZE_LIMITS)
        self.sizes = np.where(self.targets >= 0, np.append(self.object_sizes, 0)[self.targets], own_sizes)

    def costs(self) -> np.ndarray:
        """(kinds, 1 + sizes, C) the AP50 gained by mending one kind alone: at every size, and then at each."""
        base = self._mended(np.zeros_like(self.matching.hits), np.zeros_like(self.missed))
        gains = np.zeros((len(Kind), 1 + len(SIZES), len(base)))
        for kind in Kind:
            for row, size in enumerate([None, *range(len(SIZES))]):
                mistakes = (self.kinds == kind) & (size is None or self.sizes == size)
                misses = self.missed & (kind == Kind.MISS) & (size is None or self.object_sizes == size)
                after = self._mended(mistakes, misses) if mistakes.any() or misses.any() else base
                gains[kind, row] = after - base
        return gains

    def confusion(self) -> np.ndarray:
        """(1 + C, 1 + C) counts at each class's threshold. Rows are predictions, and the last of each is background."""
        matching, index = self.matching, self.matching.index
        objects, classes = np.where(matching.passing, matching.objects, -1), len(index.classes)
        is_open = ~matching.crowds & ~_marked(objects, len(index.boxes))
        pairs = self.strangers.rows(matching.passing[self.strangers.detections] & is_open[self.strangers.objects])
        pairs = pairs.rows(np.argsort(-pairs.ious, kind="stable"))
        objects = np.maximum(objects, one_to_one(pairs, len(objects), matching.crowds))[matching.passing]
        counts = np.zeros((classes + 1, classes + 1), np.int64)
        np.add.at(counts, (matching.detections.labels[matching.passing], np.append(index.labels, classes)[objects]), 1)
        np.add.at(counts[classes], index.labels[is_open & ~_marked(objects, len(index.boxes))], 1)
        return counts

    def image_mistakes(self) -> tuple[np.ndarray, np.ndarray]:
        """(N,) each image's false detections and its objects not found, at each class's threshold."""
        matching, index = self.matching, self.matching.index
        unfound = ~matching.crowds & ~_marked(matching.objects[matching.passing], len(index.boxes))
        false = matching.images[matching.passing & ~matching.hits]
        return np.bincount(false, minlength=len(index)), np.bincount(index.images[unfound], minlength=len(index))

    def without_label(self) -> np.ndarray:
        """The positions of the predictions that lie where nothing is labelled, the most confident first."""
        rows = np.flatnonzero(self.matching.passing & ~self.touches)
        return rows[np.argsort(-self.matching.detections.scores[rows], kind="stable")]

    def _mended(self, mistakes: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """(C,) AP50 without `misses`. The best of the `mistakes` on each free object is a hit, and the others go."""
        matching, index = self.matching, self.matching.index
        labels, scores, hits = matching.detections.labels.copy(), matching.detections.scores, matching.hits.copy()
        rows = np.flatnonzero(mistakes & np.append(self.is_free, False)[self.targets])
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        rows = rows[np.unique(self.targets[rows], return_index=True)[1]]
        labels[rows], hits[rows] = index.labels[self.targets[rows]], True
        kept = np.flatnonzero(hits | ~mistakes)
        kept = kept[np.argsort(2.0 * labels[kept] - scores[kept], kind="stable")]  # nearly sorted already, so quick
        wanted = matching.wanted - np.bincount(index.labels[misses], minlength=len(index.classes))
        precisions = np.where(matching.wanted > 0, 1.0, np.nan)  # stands if every object of a class was missed
        for curve in curves_of(labels[kept], scores[kept], hits[kept], wanted):
            precisions[curve.label] = curve.precision_at().mean()
        return precisions


def _marked(rows: np.ndarray, count: int) -> np.ndarray:
    """(count,) true at `rows`, of which -1 marks nothing."""
    return np.bincount(rows[rows >= 0], minlength=count) > 0
