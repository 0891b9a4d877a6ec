"""What every metric shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.structures.detections import Detections
from toolbox.structures.index import Index


@dataclass
class Scores:
    """Fractions. None marks a figure that the data leaves undefined. Only metrics.json shows keys with a slash."""

    summary: dict[str, float | None] = field(default_factory=dict)
    per_class: dict[str, np.ndarray] = field(default_factory=dict)
    """Columns of the per-class table, with NaN for a class that has no objects."""

    @property
    def overall(self) -> dict[str, float | None]:
        return {key: value for key, value in self.summary.items() if "/" not in key}

    def record(self) -> dict[str, Any]:
        """For a checkpoint's `meta`."""
        thresholds = self.per_class.get("score_thr")
        return {"metrics": self.summary, "thresholds": None if thresholds is None else thresholds.tolist()}


class Metric:
    """Collects each image's detections, in source pixels and labelled by position in `index.classes`."""

    main_key: str
    """The figure that picks the best checkpoint, if this is the first metric."""
    headline_keys: tuple[str, ...] = ()
    """The figures that get a column in results.csv. By default, the main one."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.found: dict[int, Detections] = {}

    def update(self, image: int, detections: Detections) -> None:
        """An image given twice counts once. Detections of a class that it is not labelled for do not count."""
        if self.index.unlabelled is not None:
            detections = detections[~self.index.unlabelled[image, detections.labels]]
        self.found[image] = detections

    def compute(self) -> Scores:
        raise NotImplementedError

    def object_counts(self) -> np.ndarray:
        """(C,) the objects that count. This and the next three are asked of a data set's first metric alone."""
        raise NotImplementedError

    def conditions(self) -> list[str]:
        """Sentences on what the figures depend on."""
        return []

    def read(self, path: Path) -> dict[int, Detections]:
        """A file of detections, by the position of their image."""
        raise NotImplementedError

    def write(self, folder: Path, found: Mapping[int, Detections] | None) -> None:
        """detections.json, if there are any `found`, and whatever belongs beside it."""
        raise NotImplementedError

    def stacked(self) -> tuple[np.ndarray, Detections]:
        """All detections in the order of their images, and the image of each."""
        images = sorted(self.found)
        parts = [Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64)), *map(self.found.get, images)]
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("boxes", "scores", "labels"))
        return np.repeat(np.array(images, np.int64), [len(self.found[i]) for i in images]), Detections(*columns)


def mean_of(values: np.ndarray) -> float | None:
    """The mean of those that are not NaN."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None
