"""PASCAL VOC's average precision. Each detection looks only at the object that it overlaps most."""

import numpy as np

from toolbox.evaluation.curves import curves_of
from toolbox.evaluation.matching import object_counts
from toolbox.evaluation.metric import Metric, Scores, mean_of
from toolbox.evaluation.overlaps import find_overlaps
from toolbox.registry import METRICS

_THRESHOLDS = np.arange(50, 100, 5) / 100


@METRICS.register_module("voc")
class VOCMetric(Metric):
    """`voc07` is the 11-point AP and `voc12` the area under the curve. `voc07_mAP` averages IoU 0.5 to 0.95."""

    main_key = "voc07_mAP50"

    def compute(self) -> Scores:
        index, (images, found) = self.index, self.stacked()
        order = np.lexsort((-found.scores, found.labels))
        found = found[order]
        pairs = find_overlaps(index, images[order], found, _THRESHOLDS[0], index.crowd, inclusive=True)
        objects, ious = pairs.rows(~index.crowd[pairs.objects]).best(len(found))
        in_crowd = pairs.rows(index.crowd[pairs.objects]).best(len(found))[1] > _THRESHOLDS[0]
        eleven_point, area = np.full((2, len(_THRESHOLDS), len(index.classes)), np.nan)
        for row, threshold in enumerate(_THRESHOLDS):
            close, hits, counted = np.flatnonzero(ious > threshold), np.zeros(len(found), bool), ~in_crowd
            counted[close] = ~index.difficult[objects[close]]
            hits[close[np.unique(objects[close], return_index=True)[1]]] = True
            for curve in curves_of(found.labels[counted], found.scores[counted], hits[counted], object_counts(index)):
                eleven_point[row, curve.label] = curve.precision_at(np.arange(11) / 10).mean()
                area[row, curve.label] = (np.diff(curve.recall, prepend=0) * curve.envelope()).sum()
        summary = {"voc07_mAP50": eleven_point[0], "voc12_mAP50": area[0], "voc07_mAP": eleven_point}
        per_class = {"voc07_AP50": eleven_point[0], "voc12_AP50": area[0]}
        return Scores({key: mean_of(values) for key, values in summary.items()}, per_class)
