"""From a batch to detections in source coordinates: the one path that evaluation and prediction share."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from toolbox.config.settings import PredictSettings
from toolbox.hardware import autocast
from toolbox.models.layers.folding import fold_norms
from toolbox.models.layers.fusing import fuse_for_cpu
from toolbox.models.weights import to_device
from toolbox.structures.batch import Batch
from toolbox.structures.detections import Detections

Observer = Callable[[Batch, Any], None]
"""Is shown each batch with the model's raw outputs."""


class Detect:
    def __init__(self, model: Any, settings: PredictSettings, device: str, precision: str) -> None:
        """Takes over `model`, whose BatchNorm is folded away."""
        if not isinstance(model, torch.nn.Module):  # an export, whose runtime has chosen its own device
            device, precision = "cpu", "fp32"
        else:
            model = to_device(fold_norms(model.eval()), device)
            model = fuse_for_cpu(model) if (device, precision) == ("cpu", "fp32") else model
        self.model, self.settings, self.device, self.precision = model, settings, device, precision

    def __call__(self, batch: Batch, observe: Observer | None = None) -> list[Detections]:
        found = self.in_input_pixels(batch, observe)
        return [meta.to_source(detections) for meta, detections in zip(batch.meta, found, strict=True)]

    @torch.inference_mode()
    def in_input_pixels(self, batch: Batch, observe: Observer | None = None) -> list[Detections]:
        batch, tunes = batch.to(self.device), torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = False  # there are many shapes, and few batches of each
        try:
            with autocast(self.device, self.precision):
                raw = self.model(**batch.inputs)
        finally:
            torch.backends.cudnn.benchmark = tunes
        if observe:
            observe(batch, raw)
        return self.model.predict(raw, **asdict(self.settings))
