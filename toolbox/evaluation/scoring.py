"""Running the metrics that a config names, and putting their results in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolbox.console import table, working
from toolbox.evaluation.metric import Metric, Scores
from toolbox.registry import METRICS, Spec
from toolbox.structures.detections import Detections

MetricNames = str | Sequence[str | Spec] | Spec | None


class Scorer:
    def __init__(
        self, index: Any, defaults: Sequence[str], metric: MetricNames, backend: str, max_per_img: int | None = None
    ) -> None:
        """The first of the data's `defaults` always runs. `metric`, if given, replaces the others."""
        named: Any = defaults if metric is None else metric if isinstance(metric, list | tuple) else [metric]
        specs = [{"type": item} if isinstance(item, str) else item for item in named]
        first = next((spec for spec in specs if spec.get("type") == defaults[0]), {"type": defaults[0]})
        specs = [first, *(spec for spec in specs if spec != first)]
        self.index = index
        supplied: dict[str, Any] = {"index": index, "backend": backend, "max_per_img": max_per_img}
        self.metrics: list[Metric] = [METRICS.build(spec, "metric", **supplied) for spec in specs]
        self.main = self.metrics[0]
        self.main_key = self.main.main_key
        self.headline_keys = [key for metric in self.metrics for key in metric.headline_keys or [metric.main_key]]

    @working("Scoring")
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
        counts = self.main.object_counts()
        rows = [
            [name, counts[label], *(figure(column[label]) for column in scores.per_class.values())]
            for label, name in enumerate(self.index.classes)
            if counts[label]
        ]
        lines = [table([["class", "objects", *scores.per_class], *rows])]
        figures = [f"{key} {figure(value)}" for key, value in scores.overall.items()]
        lines += ["  ".join(figures[start : start + 6]) for start in range(0, len(figures), 6)]
        return "\n".join([*lines, *self.main.conditions()])


@dataclass(frozen=True)
class Evaluation:
    """What a report is made from."""

    scorer: Scorer
    found: Mapping[int, Detections]
    scores: Scores
    samples: Any
    """The data set's, for drawing. None if their files are not at hand."""
    speed: float = 0
    """Images a second, from reading to detections."""
    epoch: int | None = None
    """That the weights are from."""


def figure(value: float | None) -> str:
    return "n/a" if value is None or np.isnan(value) else f"{value:.4f}"
