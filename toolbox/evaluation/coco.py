"""COCO's twelve statistics, with precision and recall at the best F1."""

import contextlib
import importlib
import io
from typing import Literal

import numpy as np

from toolbox.evaluation.coco_files import ground_truth
from toolbox.evaluation.matching import Matching, best_f1
from toolbox.evaluation.metric import Metric, Scores, mean_of
from toolbox.registry import METRICS
from toolbox.structures.detections import Detections
from toolbox.structures.geometry import xyxy_to_xywh
from toolbox.structures.index import Index

Backend = Literal["hotcoco", "pycocotools"]
STATISTICS = (
    *("mAP", "mAP50", "mAP75", "mAP_small", "mAP_medium", "mAP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)
_MODULES = {"hotcoco": ("hotcoco", "hotcoco"), "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval")}


@METRICS.register_module("coco")
class COCOMetric(Metric):
    """As COCO defines it, the best 100 detections of each class in each image count."""

    main_key = "mAP"
    headline_keys = ("precision", "recall", "mAP", "mAP50")

    def __init__(self, index: Index, backend: Backend = "hotcoco") -> None:
        super().__init__(index)
        self.backend = backend

    def compute(self) -> Scores:
        images, detections = self.stacked()
        with contextlib.redirect_stdout(io.StringIO()):
            precision, recall = self._evaluate(images, detections)
        precision = precision[..., -1]
        values = (
            *(precision[..., 0], precision[0, ..., 0], precision[5, ..., 0]),
            *(precision[..., area] for area in (1, 2, 3)),
            *(recall[..., 0, cap] for cap in range(3)),
            *(recall[..., area, -1] for area in (1, 2, 3)),
        )
        threshold, class_precision, class_recall = best_f1(Matching(self.index, images, detections))
        summary = {key: mean_of(value) for key, value in zip(STATISTICS, values, strict=True)}
        summary |= {"precision": mean_of(class_precision), "recall": mean_of(class_recall), "score_thr": threshold}
        per_class = {"AP": values[0].mean(axis=(0, 1)), "AP50": values[1].mean(axis=0)}
        return Scores(summary, per_class | {"precision": class_precision, "recall": class_recall})

    def _evaluate(self, images: np.ndarray, detections: Detections) -> tuple[np.ndarray, np.ndarray]:
        """Precision (IoU, recall, class, area, cap) and recall (IoU, class, area, cap); NaN without objects."""
        # Both back ends mishandle some ids, so number from 1. Equal scores rank by image id: keep that order.
        image_ids = self.index.image_ids.argsort(kind="stable").argsort() + 1
        class_ids = np.arange(1, len(self.index.classes) + 1)
        dataset = ground_truth(self.index, image_ids.tolist(), class_ids.tolist())
        dataset_module, eval_module = map(importlib.import_module, _MODULES[self.backend])
        truth = dataset_module.COCO()
        truth.dataset = dataset
        truth.createIndex()
        rows = (image_ids[images], xyxy_to_xywh(detections.boxes), detections.scores, class_ids[detections.labels])
        found = truth.loadRes(np.column_stack(rows)) if len(detections) else dataset_module.COCO()
        evaluator = eval_module.COCOeval(truth, found, "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        results = evaluator.eval
        precision, recall = (np.asarray(results[key]) for key in ("precision", "recall"))
        return np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall)
