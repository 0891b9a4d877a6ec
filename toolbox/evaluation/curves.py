"""Precision against recall, and the score thresholds that balance them best."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from toolbox.structures.detections import DEFAULT_SCORE_THR

SCORES = np.arange(1001) / 1000
"""The thresholds that are tried."""
RECALLS = np.linspace(0, 1, 101)
"""Where COCO reads the precision."""
LOWEST, FEW_HITS = 0.05, 5
"""A lucky hit would otherwise pull a threshold down into the noise."""


@dataclass(frozen=True)
class Curve:
    """One class's precision and recall after each of its detections, best score first."""

    label: int
    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    def envelope(self) -> np.ndarray:
        """The best precision from each detection on."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def precision_at(self, recalls: np.ndarray = RECALLS) -> np.ndarray:
        """The mean of these is the AP."""
        return np.append(self.envelope(), 0)[np.searchsorted(self.recall, recalls)]


def curves_of(labels: np.ndarray, scores: np.ndarray, hits: np.ndarray, wanted: np.ndarray) -> Iterator[Curve]:
    """For each class that has objects. Detections are ordered by label, then best first. wanted: (C,) objects."""
    starts = np.searchsorted(labels, np.arange(len(wanted) + 1))
    for label in np.flatnonzero(wanted).tolist():
        rows = slice(starts[label], starts[label + 1])
        found = np.cumsum(hits[rows])
        yield Curve(label, scores[rows], found / np.arange(1, len(found) + 1), found / wanted[label])


class Sweep:
    """Each class's precision, recall and F1 at every threshold: (C, len(SCORES)), NaN without objects."""

    def __init__(self, curves: Iterable[Curve], wanted: np.ndarray) -> None:
        self.precision, self.recall = np.full((2, len(wanted), len(SCORES)), np.nan)
        for curve in curves:
            passing = np.searchsorted(-curve.scores, -SCORES, side="right")
            self.precision[curve.label] = np.append(0, curve.precision)[passing]
            self.recall[curve.label] = np.append(0, curve.recall)[passing]
        self.f1 = 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)
        usable = np.nan_to_num(self.f1) * (SCORES >= LOWEST)
        total = usable.sum(axis=0)
        common = _last_peak(total).stop - 1 if total.any() else int(np.searchsorted(SCORES, DEFAULT_SCORE_THR))
        self.common_threshold = float(SCORES[common])
        """The one that has the best mean F1."""
        # The middle of the best stretch is as far as can be from the nearest hit and the nearest mistake.
        peaks = (_last_peak(row) if row.any() else range(common, common + 1) for row in usable)
        own = np.array([peak[len(peak) // 2] for peak in peaks], np.int64)
        hits = np.nan_to_num(self.recall[np.arange(len(own)), own] * wanted).round()
        self.steps = np.where(hits < FEW_HITS, np.maximum(own, common), own)
        self.thresholds = SCORES[self.steps]
        """(C,) each class's own best, or the common one if it has no hit, or too few to justify a lower one."""

    def at_thresholds(self, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(values)), self.steps]


def _last_peak(values: np.ndarray) -> range:
    is_best = values == values.max()
    stop = np.flatnonzero(is_best)[-1] + 1
    return range(np.flatnonzero(np.append(True, ~is_best[:stop]))[-1], stop)
