"""A one-stage detector: any backbone, neck and head."""

from typing import Any

from torch import Tensor

from toolbox.models.detector import Detector
from toolbox.registry import MODELS
from toolbox.structures.batch import Progress, Targets


@MODELS.register_module()
class OneStageDetector(Detector):
    def forward(self, images: Tensor) -> Any:
        """images: (B, 3, H, W) uint8 BGR. Returns the head's raw tensors."""
        return self.head(self.features(images))

    def loss(self, raw: Any, targets: Targets, progress: Progress) -> dict[str, Tensor]:
        return self.head.loss(raw, targets, progress)

    def decode(self, raw: Any) -> tuple[Tensor, Tensor]:
        return self.head.decode(raw)
