"""Running the metrics that a config names, and putting their results in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolbox.console import table
from toolbox.evaluation.matching import object_counts
from toolbox.evaluation.metric import Metric, Scores
from toolbox.registry import METRICS, Spec
from toolbox.structures.detections import Detections
from toolbox.structures.index import Index

MetricNames = str | Sequence[str | Spec] | Spec | None


class Scorer:
    def __init__(self, index: Index, defaults: Sequence[str], metric: MetricNames, backend: str) -> None:
        """The first of the data's `defaults` always runs. `metric`, if given, replaces the others."""
        named: Any = defaults if metric is None else metric if isinstance(metric, list | tuple) else [metric]
        specs = [{"type": item} if isinstance(item, str) else item for item in named]
        specs = [{"type": defaults[0]}, *(spec for spec in specs if spec != {"type": defaults[0]})]
        self.index = index
        self.metrics: list[Metric] = [METRICS.build(spec, "metric", index=index, backend=backend) for spec in specs]
        self.main_key = self.metrics[0].main_key
        self.headline_keys = [key for metric in self.metrics for key in metric.headline_keys or [metric.main_key]]

    def score(self, found: Mapping[int, Detections]) -> Scores:
        merged = Scores()
        for metric in self.metrics:
            for image, detections in found.items():
                metric.update(image, detections)
            scores = metric.compute()
            merged.summary |= scores.summary
            merged.per_class |= scores.per_class
        return merged

    def describe(self, scores: Scores) -> str:
        counts = object_counts(self.index)
        rows = [
            [name, counts[label], *(figure(column[label]) for column in scores.per_class.values())]
            for label, name in enumerate(self.index.classes)
            if counts[label]
        ]
        lines = [table([["class", "objects", *scores.per_class], *rows])]
        if absent := len(counts) - len(rows):
            lines.append(f"{absent} classes have no objects in this split, and are left out of the means.")
        figures = [f"{key} {figure(value)}" for key, value in scores.summary.items()]
        lines += ["  ".join(figures[start : start + 6]) for start in range(0, len(figures), 6)]
        return "\n".join(lines)


def figure(value: float | None) -> str:
    return "n/a" if value is None or np.isnan(value) else f"{value:.4f}"
