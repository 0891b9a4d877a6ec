"""Running a model over a split, on every rank."""

import copy
from collections.abc import Iterable
from typing import Any

from mmengine import dist

from toolbox.config.settings import PredictSettings
from toolbox.console import track
from toolbox.inference.detecting import Detect
from toolbox.structures.detections import Detections


def detect_split(
    model: Any, batches: Iterable[Any], count: int, settings: PredictSettings, device: str, precision: str
) -> dict[int, Detections]:
    """Each image's detections in source coordinates, by its position in the split. Whole on rank 0 only."""
    detect = Detect(copy.deepcopy(model), settings, device, precision)
    found: dict[int, Detections] = {}
    for batch in track(batches, "Detecting", count):
        found.update(zip((meta.position for meta in batch.meta), detect(batch), strict=True))
    return {image: item for part in dist.gather_object(found) or [] for image, item in part.items()}
