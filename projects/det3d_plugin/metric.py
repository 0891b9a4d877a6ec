"""nuScenes' detection metric: mAP over centre distances, five errors, and NDS."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from toolbox.evaluation.curves import FEW_HITS, LOWEST
from toolbox.evaluation.metric import Metric, Scores, mean_of
from toolbox.registry import METRICS, Positive
from toolbox.structures.detections import DEFAULT_SCORE_THR, Detections

from .geometry import contains
from .matching import match
from .nuscenes_facts import CLASSES, UNSCORED
from .submission import read_submission, with_attributes, write_submission

ERRORS = ("ATE", "ASE", "AOE", "AVE", "AAE")
"""Of translation, scale, orientation, velocity and attribute."""
_RECALLS, _FIRST, _LEAST_PRECISION = np.linspace(0, 1, 101), 11, 0.1
_IN_RACKS = ("bicycle", "motorcycle")


class Judgement(NamedTuple):
    """The detections that count, best first, and the object that each takes at the threshold of the errors, or -1."""

    frames: np.ndarray
    detections: Detections
    objects: np.ndarray


@METRICS.register_module("nuscenes")
class NuScenesMetric(Metric):
    """`thresholds` are in metres, and the errors are measured at the one past the middle.

    On other data than nuScenes every box counts, and a class or an error that has no ground truth is left out.
    """

    main_key = "NDS"
    headline_keys = ("mAP", "NDS")
    index: Any

    def __init__(
        self, index: Any, thresholds: Annotated[Sequence[Positive], Meta(min_length=1)] = (0.5, 1, 2, 4)
    ) -> None:
        super().__init__(index)
        self.thresholds = sorted(set(thresholds))
        self.middle = len(self.thresholds) // 2
        self.counted = self._counts(index.frames, index.world, index.labels) & (
            (index.points != 0) | (not index.is_nuscenes)
        )

    def object_counts(self) -> np.ndarray:
        return np.bincount(self.index.labels[self.counted], minlength=len(self.index.classes))

    def conditions(self) -> list[str]:
        distances, absent = ", ".join(f"{value:g}" for value in self.thresholds), (self.object_counts() == 0).sum()
        fate = "count with AP 0 and errors 1, as in nuScenes" if self.index.is_nuscenes else "are left out of the means"
        return [f"{absent} classes have no objects in this split, and {fate}."] * bool(absent) + [
            f"AP is the mean over centre distances of {distances} m. The errors, and each class's score_thr, which "
            f"gives its best F1, are at {self.thresholds[self.middle]:g} m."
        ]

    def read(self, path: Path) -> dict[int, Detections]:
        return read_submission(path, self.index)

    def write(self, folder: Path, found: Mapping[int, Detections] | None) -> None:
        if found is not None:
            write_submission(folder / "detections.json", self.index, found)

    def update(self, image: int, detections: Detections) -> None:
        self.found[image] = detections

    def compute(self) -> Scores:
        index, (frames, found) = self.index, self._ranked()
        objects, counts = np.full(len(found), -1), self.object_counts()
        precisions, errors = np.zeros((len(counts), len(self.thresholds))), np.ones((len(counts), len(ERRORS)))
        score_thr = np.full(len(counts), DEFAULT_SCORE_THR)
        for label, name in enumerate(index.classes):
            rows, truth = np.flatnonzero(found.labels == label), np.flatnonzero(self.counted & (index.labels == label))
            own = found[rows]
            taken = match(frames[rows], own.boxes[:, :2], index.frames[truth], index.world[truth, :2], self.thresholds)
            precisions[label] = [_average_precision(row >= 0, len(truth)) for row in taken]
            if (hits := taken[self.middle] >= 0).any():
                objects[rows[hits]] = pairs = truth[taken[self.middle, hits]]
                period = np.pi if index.is_nuscenes and name == "barrier" else 2 * np.pi
                values = _errors(own.boxes[hits], index.world[pairs], index.attributes[pairs], period)
                errors[label] = [_mean_error(column, own.scores, hits, len(truth)) for column in values]
                score_thr[label] = _best_threshold(own.scores, hits, len(truth))
            if index.is_nuscenes:
                errors[label, np.isin(ERRORS, UNSCORED.get(name, ()))] = np.nan
            elif not len(truth):
                precisions[label] = errors[label] = np.nan
            else:
                errors[label, 4] = np.nan
                errors[label, 3] = errors[label, 3] if np.isfinite(index.world[truth, 7:]).any() else np.nan
        self.judgement = Judgement(frames, found, objects)
        return self._scores(precisions, errors, score_thr)

    def _scores(self, precisions: np.ndarray, errors: np.ndarray, score_thr: np.ndarray) -> Scores:
        columns = {f"AP_{value:g}m": column for value, column in zip(self.thresholds, precisions.T, strict=True)}
        known = {name: column for name, column in zip(ERRORS, errors.T, strict=True) if not np.isnan(column).all()}
        means, mean_ap = {f"m{name}": float(np.nanmean(column)) for name, column in known.items()}, mean_of(precisions)
        nds = None if mean_ap is None else (mean_ap + float(np.mean([max(0, 1 - e) for e in means.values()]))) / 2
        columns = {"AP": precisions.mean(axis=1), **columns, **known}
        each = {
            f"{key}/{name}": None if np.isnan(value) else float(value)
            for key, column in columns.items()
            for name, value in zip(self.index.classes, column, strict=True)
        }
        return Scores({"mAP": mean_ap, "NDS": nds, **means, **each}, columns | {"score_thr": score_thr})

    def _ranked(self) -> tuple[np.ndarray, Detections]:
        """Best first, and of equal scores the later entry first."""
        parts = [Detections(np.zeros((0, 10)), np.zeros(0), np.zeros(0, int))]
        parts += (with_attributes(found, self.index) for found in self.found.values())
        found = Detections(
            *(np.concatenate([getattr(p, name) for p in parts]) for name in ("boxes", "scores", "labels"))
        )
        frames = np.repeat(np.array(list(self.found), int), list(map(len, self.found.values())))
        order = found.scores.argsort(kind="stable")[::-1]
        order = order[self._counts(frames, found.boxes, found.labels)[order]]
        return frames[order], found[order]

    def _counts(self, frames: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """nuScenes scores a class only within its distance, and no cycle that stands in a rack."""
        index = self.index
        if not index.is_nuscenes:
            return np.ones(len(frames), bool)
        limits = np.array([CLASSES.get(name, (50,))[0] for name in index.classes])
        counts = np.linalg.norm(boxes[:, :2] - index.egos[frames], axis=1) < limits[labels]
        has_racks = np.isfinite(index.racks[..., 0]).any(axis=1)
        cycles = np.flatnonzero(np.isin(index.classes, _IN_RACKS)[labels] & has_racks[frames])
        counts[cycles] &= ~contains(index.racks[frames[cycles]], boxes[cycles, None, :3]).any(axis=1)
        return counts


def _at_recalls(values: np.ndarray, hits: np.ndarray, objects: int) -> np.ndarray:
    return np.interp(_RECALLS, hits.cumsum() / objects, values, right=0)


def _average_precision(hits: np.ndarray, objects: int) -> float:
    if not hits.any():
        return 0
    precision = _at_recalls(hits.cumsum() / np.arange(1, len(hits) + 1), hits, objects)
    return min(1, (precision[_FIRST:] - _LEAST_PRECISION).clip(min=0).mean() / (1 - _LEAST_PRECISION))


def _errors(found: np.ndarray, truth: np.ndarray, attributes: np.ndarray, period: float) -> list[np.ndarray]:
    overlap = np.minimum(found[:, 3:6], truth[:, 3:6]).prod(axis=1)
    return [
        np.linalg.norm(found[:, :2] - truth[:, :2], axis=1),
        1 - overlap / (found[:, 3:6].prod(axis=1) + truth[:, 3:6].prod(axis=1) - overlap),
        np.abs((truth[:, 6] - found[:, 6] + period / 2) % period - period / 2),
        np.linalg.norm(found[:, 7:9] - truth[:, 7:9], axis=1),
        np.where(attributes < 0, np.nan, found[:, 9] != attributes),
    ]


def _mean_error(values: np.ndarray, scores: np.ndarray, hits: np.ndarray, objects: int) -> float:
    """The running mean of the matches' `values`, averaged over the recalls that are reached."""
    levels, known = _at_recalls(scores, hits, objects), np.cumsum(~np.isnan(values))
    last = np.flatnonzero(levels).max(initial=0)
    if last < _FIRST or not known[-1]:
        return 1
    running = np.nancumsum(values) / known.clip(min=1)
    return np.interp(levels[_FIRST : last + 1], scores[hits][::-1], running[::-1]).mean()


def _best_threshold(scores: np.ndarray, hits: np.ndarray, objects: int) -> float:
    """Halfway between the last detection that the best F1 keeps and the next. A few lucky hits cannot lower it."""
    last = (hits.cumsum() / (np.arange(1, len(hits) + 1) + objects)).argmax()
    lowest = LOWEST if hits[: last + 1].sum() >= FEW_HITS else DEFAULT_SCORE_THR
    return max(lowest, (scores[last] + np.append(scores, 0)[last + 1]) / 2)
