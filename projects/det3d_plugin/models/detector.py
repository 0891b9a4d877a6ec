"""What the 3D detectors share."""

from collections.abc import Sequence
from typing import Annotated, Any

from torch import Tensor

from toolbox.models.detector import Detector
from toolbox.registry import MODELS, Part, Spec
from toolbox.structures.batch import Progress, Targets
from toolbox.structures.detections import Detections

from .head import Raw


class SetDetector(Detector):
    """The data supplies `point_range`, the number of `cameras`, and the `point_values` that each point has."""

    def __init__(
        self,
        head: Annotated[Spec, Part(MODELS)],
        point_range: Sequence[float],
        cameras: int = 0,
        point_values: int = 0,
        **arguments: Any,
    ) -> None:
        super().__init__(head={**head, "point_range": point_range, "cameras": cameras}, **arguments)

    def loss(self, raw: Raw, targets: Targets, progress: Progress) -> dict[str, Tensor]:
        return self.head.loss(raw, targets, progress)

    def decode(self, raw: Raw) -> tuple[Tensor, Tensor]:
        return self.head.decode(raw)

    def predict(
        self, raw: Raw, score_thr: float, nms_iou: float, max_per_img: int | None, multi_label: bool = False
    ) -> list[Detections]:
        return self.head.predict(raw, score_thr, max_per_img)
