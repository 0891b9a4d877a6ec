"""PASCAL VOC's average precision."""

import numpy as np

from toolbox.evaluation.matching import Curve, Matching
from toolbox.evaluation.metric import Metric, Scores, mean_of
from toolbox.registry import METRICS


@METRICS.register_module("voc")
class VOCMetric(Metric):
    """`voc07` is the 11-point AP and `voc12` the area under the curve. `voc07_mAP` averages IoU 0.5 to 0.95."""

    main_key = "voc07_mAP50"

    def compute(self) -> Scores:
        matching = Matching(self.index, *self.stacked(), inclusive=True)
        thresholds = np.arange(50, 100, 5) / 100
        eleven_point, area = np.full((2, len(thresholds), len(self.index.classes)), np.nan)
        for row, threshold in enumerate(thresholds):
            for curve in matching.curves(threshold):
                eleven_point[row, curve.label], area[row, curve.label] = _average_precisions(curve)
        summary = {"voc07_mAP50": eleven_point[0], "voc12_mAP50": area[0], "voc07_mAP": eleven_point}
        per_class = {"voc07_AP50": eleven_point[0], "voc12_AP50": area[0]}
        return Scores({key: mean_of(values) for key, values in summary.items()}, per_class)


def _average_precisions(curve: Curve) -> tuple[float, float]:
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    at_tenths = np.append(envelope, 0)[np.searchsorted(curve.recall, np.arange(11) / 10)]
    return at_tenths.mean(), (np.diff(curve.recall, prepend=0) * envelope).sum()
