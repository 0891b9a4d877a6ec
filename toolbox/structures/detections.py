"""What a detector found in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from toolbox.structures.geometry import Size, clip_boxes, invert, transform_boxes

Window = tuple[int, int, int, int]
"""A tile of an image, as xyxy source pixels."""
DEFAULT_SCORE_THR = 0.25
"""For weights that validation has not given thresholds of their own."""


@dataclass(frozen=True)
class Detections:
    boxes: np.ndarray
    """(N, 4) xyxy pixels."""
    scores: np.ndarray
    labels: np.ndarray
    """(N,) positions in the list of classes."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])

    def passing(self, thresholds: Sequence[float] | np.ndarray) -> "Detections":
        """Those that score at least their class's threshold."""
        return self[self.scores >= np.asarray(thresholds)[self.labels]]

    def relabelled(self, table: np.ndarray) -> "Detections":
        """With label i changed to table[i]. Those that become -1 are dropped."""
        labels = table[self.labels]
        return replace(self, labels=labels)[labels >= 0]


@dataclass(frozen=True)
class View:
    """One way to show an image to a model: at a multiple of the test size, and perhaps mirrored."""

    scale: float = 1
    mirrored: bool = False


@dataclass(frozen=True)
class ImageMeta:
    position: int
    """The image's place in its split."""
    file: str
    size: Size
    """Of the source image."""
    matrix: np.ndarray
    """From source to input pixels."""
    window: Window | None = None

    def to_source(self, detections: Detections) -> Detections:
        boxes = transform_boxes(detections.boxes, invert(self.matrix))
        left, top, right, bottom = self.window or (0, 0, *self.size)
        boxes = np.maximum(clip_boxes(boxes, Size(right, bottom)), np.array([left, top] * 2, boxes.dtype))
        return replace(detections, boxes=boxes)
