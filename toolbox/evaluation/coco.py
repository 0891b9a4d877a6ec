"""COCO's twelve statistics, with precision and recall at each class's best F1."""

import contextlib
import importlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from toolbox.console import log
from toolbox.evaluation.coco_files import ground_truth, read_results, write_detections
from toolbox.evaluation.matching import IOU, Matching, image_ranks, object_counts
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
COCO_CAP = 100
_MODULES = {"hotcoco": ("hotcoco", "hotcoco"), "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval")}


@METRICS.register_module("coco")
class COCOMetric(Metric):
    """As COCO defines it, the best 100 detections of each class in each image count.

    Where an image has more objects of one class than that, no model could score 1, so the cap is `max_per_img`.
    """

    main_key = "mAP"
    headline_keys = ("precision", "recall", "mAP", "mAP50")

    def __init__(self, index: Index, backend: Backend = "hotcoco", max_per_img: int | None = None) -> None:
        super().__init__(index)
        self.backend = backend
        densest = np.unique(index.images * len(index.classes) + index.labels, return_counts=True)[1].max(initial=0)
        self.cap = COCO_CAP if densest <= COCO_CAP else max_per_img and max(max_per_img, COCO_CAP)
        self.max_per_img = max_per_img
        if max_per_img and (most := np.bincount(index.images[~index.crowd]).max(initial=0)) > max_per_img:
            log.warning(
                f"An image has {most} objects, but test_cfg.max_per_img keeps only {max_per_img} detections, so the "
                "rest count as missed. Raise it, or set it to None."
            )

    def object_counts(self) -> np.ndarray:
        return object_counts(self.index)

    def conditions(self) -> list[str]:
        absent = (self.object_counts() == 0).sum()
        kept = f"The model keeps {f'up to {self.max_per_img}' if self.max_per_img else 'all'} detections of an image"
        counted = f"the best {self.cap} of each class" if self.cap else "all of them"
        reason = "as in COCO" if self.cap == COCO_CAP else f"since COCO's {COCO_CAP} is too few for this data"
        return [f"{absent} classes have no objects in this split, and are left out of the means."] * bool(absent) + [
            f"Precision and recall are at IoU {IOU} and each class's score_thr, which gives its best F1.",
            f"{kept} (test_cfg.max_per_img), and AP counts {counted}, {reason}.",
        ]

    def read(self, path: Path) -> dict[int, Detections]:
        return read_results(path, self.index)

    def write(self, folder: Path, found: Mapping[int, Detections] | None) -> None:
        write_detections(folder, self.index, found)

    def matching(self) -> Matching:
        return Matching(self.index, *self.stacked(), self.cap)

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
        sweep = Matching(self.index, images, detections, self.cap).sweep
        counts = {"precision": sweep.at_thresholds(sweep.precision), "recall": sweep.at_thresholds(sweep.recall)}
        summary = {key: mean_of(value) for key, value in (*zip(STATISTICS, values, strict=True), *counts.items())}
        per_class = {"AP": values[0].mean(axis=(0, 1)), "AP50": values[1].mean(axis=0)}
        return Scores(
            summary | {"score_thr": sweep.common_threshold}, per_class | counts | {"score_thr": sweep.thresholds}
        )

    def _evaluate(self, images: np.ndarray, detections: Detections) -> tuple[np.ndarray, np.ndarray]:
        """Precision (IoU, recall, class, area, cap) and recall (IoU, class, area, cap); NaN without objects."""
        # Both back ends mishandle some ids, so number from 1.
        image_ids = image_ranks(self.index) + 1
        class_ids = np.arange(1, len(self.index.classes) + 1)
        dataset = ground_truth(self.index, image_ids.tolist(), class_ids.tolist())
        dataset_module, eval_module = map(importlib.import_module, _MODULES[self.backend])
        truth = dataset_module.COCO()
        truth.dataset = dataset
        truth.createIndex()
        rows = (image_ids[images], xyxy_to_xywh(detections.boxes), detections.scores, class_ids[detections.labels])
        found = truth.loadRes(np.column_stack(rows)) if len(detections) else dataset_module.COCO()
        evaluator = eval_module.COCOeval(truth, found, "bbox")
        if self.cap != COCO_CAP:
            evaluator.params.maxDets = [1, 10, COCO_CAP, self.cap or max(COCO_CAP + 1, len(detections))]
        evaluator.evaluate()
        evaluator.accumulate()
        results = evaluator.eval
        precision, recall = (np.asarray(results[key]) for key in ("precision", "recall"))
        return np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall)
