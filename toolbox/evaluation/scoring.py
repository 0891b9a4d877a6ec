"""Running the metrics that a config names, and putting their results in words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolbox.console import log, table
from toolbox.evaluation.coco import COCO_CAP, COCOMetric
from toolbox.evaluation.matching import IOU, object_counts
from toolbox.evaluation.metric import Metric, Scores
from toolbox.registry import METRICS, Spec
from toolbox.structures.detections import Detections
from toolbox.structures.index import Index

MetricNames = str | Sequence[str | Spec] | Spec | None


class Scorer:
    def __init__(
        self, index: Index, defaults: Sequence[str], metric: MetricNames, backend: str, max_per_img: int | None = None
    ) -> None:
        """The first of the data's `defaults` always runs. `metric`, if given, replaces the others."""
        named: Any = defaults if metric is None else metric if isinstance(metric, list | tuple) else [metric]
        specs = [{"type": item} if isinstance(item, str) else item for item in named]
        specs = [{"type": defaults[0]}, *(spec for spec in specs if spec != {"type": defaults[0]})]
        self.index = index
        supplied: dict[str, Any] = {"index": index, "backend": backend, "max_per_img": max_per_img}
        self.metrics: list[Metric] = [METRICS.build(spec, "metric", **supplied) for spec in specs]
        self.max_per_img = max_per_img
        if max_per_img and (most := np.bincount(index.images[~index.crowd]).max(initial=0)) > max_per_img:
            log.warning(
                f"An image has {most} objects, but test_cfg.max_per_img keeps only {max_per_img} detections, so the "
                "rest count as missed. Raise it, or set it to None."
            )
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
        return "\n".join([*lines, *self.conditions()])

    def conditions(self) -> list[str]:
        """What the figures depend on."""
        if not isinstance(metric := self.metrics[0], COCOMetric):
            return []
        kept = f"The model keeps {f'up to {self.max_per_img}' if self.max_per_img else 'all'} detections of an image"
        counted = f"the best {metric.cap} of each class" if metric.cap else "all of them"
        reason = "as in COCO" if metric.cap == COCO_CAP else f"since COCO's {COCO_CAP} is too few for this data"
        return [
            f"Precision and recall are at IoU {IOU} and each class's score_thr, which gives its best F1.",
            f"{kept} (test_cfg.max_per_img), and AP counts {counted}, {reason}.",
        ]


@dataclass(frozen=True)
class Evaluation:
    """What a report is made from."""

    scorer: Scorer
    found: Mapping[int, Detections]
    scores: Scores
    pixels: Callable[[int], np.ndarray] | None
    """Reads an image of the split, perhaps shrunk. None if the images are not at hand."""
    speed: float = 0
    """Images a second, from reading to detections."""
    epoch: int | None = None
    """That the weights are from."""


def figure(value: float | None) -> str:
    return "n/a" if value is None or np.isnan(value) else f"{value:.4f}"
