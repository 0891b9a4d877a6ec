"""Prediction from a checkpoint alone."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbox.checkpoint import UnknownCheckpoint, load_checkpoint
from toolbox.config.plugins import import_plugins, import_shipped
from toolbox.config.settings import Augmenting, PredictSettings
from toolbox.hardware import choose_device
from toolbox.inference.augmenting import merge_views
from toolbox.inference.detecting import Detect
from toolbox.models.weights import restore_model
from toolbox.registry import INPUTS, construct
from toolbox.structures.detections import Detections, View


@dataclass(frozen=True)
class Prediction(Detections):
    """One image's objects, best first. Boxes are xyxy in its own pixels."""

    names: list[str]
    class_ids: list[int | str]
    """The ids that the training data gave these classes."""
    file: str | None

    def to_dict(self) -> dict[str, Any]:
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(5)
        return {"file": self.file, "boxes": boxes.tolist(), "scores": scores.tolist(), "names": self.names}


class Predictor:
    def __init__(
        self,
        checkpoint: str | Path,
        score_thr: float | None = None,
        device: str | None = None,
        batch_size: int = 8,
        plugin_dir: str | Path | Sequence[str | Path] | None = None,
        tta: bool = False,
    ) -> None:
        """`checkpoint` is a path or URL. `plugin_dir` names the plugins that its model needs.

        Without `score_thr`, each class has the threshold that gave its best F1 in validation. With `tta`, each
        image is seen in the views of its run's config.
        """
        import_plugins(plugin_dir)
        try:
            saved = load_checkpoint(checkpoint)
        except UnknownCheckpoint:
            import_shipped()
            saved = load_checkpoint(checkpoint)
        import_shipped(saved.plugins)
        model = restore_model(saved, checkpoint)
        self.classes, self.class_ids, self.batch_size = saved.classes, saved.class_ids, batch_size
        self.preprocessing, self.input = saved.preprocessing, INPUTS.get(saved.kind)(saved.preprocessing)
        self.thresholds = saved.score_thresholds(score_thr)
        self.views = construct(Augmenting, saved.meta.get("config", {}).get("tta", {})).views() if tta else [View()]
        # A view's vote counts even when it is below the threshold.
        lowest = min(*self.thresholds, saved.test_cfg["score_thr"] if tta else 1)
        settings = construct(PredictSettings, saved.test_cfg | {"score_thr": lowest})
        self.detect = Detect(model, settings, choose_device(device), "fp32")

    def __call__(self, images: Any, bgr: bool = False) -> list[Prediction]:
        """One prediction for each image: a path, a PIL image or an (H, W, 3) uint8 array, RGB unless `bgr`."""
        items = [images] if self.input.is_single(images) else images
        named = ((str(item) if isinstance(item, str | Path) else None, self.input.read(item, bgr)) for item in items)
        return [prediction for prediction, _ in self.stream(named)]

    def stream(self, images: Iterable[tuple[str | None, Any]]) -> Iterator[tuple[Prediction, Any]]:
        """Predictions for (file, BGR pixels) pairs, each with its pixels. Only one batch is held at a time."""
        images = iter(images)
        while chunk := list(itertools.islice(images, self.batch_size)):
            for (file, pixels), found in zip(chunk, self._detect([pixels for _, pixels in chunk]), strict=True):
                names, ids = ([table[label] for label in found.labels] for table in (self.classes, self.class_ids))
                yield Prediction(found.boxes, found.scores, found.labels, names, ids, file), pixels  # type: ignore[arg-type]

    def _detect(self, pictures: list[Any]) -> Iterator[Detections]:
        found: list[list[Detections]] = [[] for _ in pictures]
        for view in self.views:
            for rows, batch in self.input.batches(pictures, view):
                for row, own in zip(rows, self.detect(batch), strict=True):
                    found[row].append(own)
        merged = (merge_views(views, self.detect.settings) if len(views) > 1 else views[0] for views in found)
        return (detections.passing(self.thresholds) for detections in merged)
