"""From a batch to detections in source coordinates: the one path that evaluation and prediction share."""

from dataclasses import asdict
from typing import Any

import torch

from toolbox.config.settings import PredictSettings
from toolbox.hardware import autocast
from toolbox.models.layers.folding import fold_norms
from toolbox.models.weights import to_device
from toolbox.structures.batch import Batch
from toolbox.structures.detections import Detections


class Detect:
    def __init__(self, model: Any, settings: PredictSettings, device: str, precision: str) -> None:
        """Takes over `model`, whose BatchNorm is folded away."""
        self.model = to_device(fold_norms(model.eval()), device)
        self.settings, self.device, self.precision = settings, device, precision

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> list[Detections]:
        with autocast(self.device, self.precision):
            raw = self.model(**batch.to(self.device).inputs)
        found = self.model.predict(raw, **asdict(self.settings))
        return [meta.to_source(detections) for meta, detections in zip(batch.meta, found, strict=True)]
