"""What a 3D transform works on."""

from dataclasses import dataclass, field, replace

import numpy as np

from toolbox.structures.detections import Detections

from ..geometry import moved_boxes, moved_points


@dataclass(frozen=True)
class FrameMeta:
    position: int = 0
    file: str = ""
    to_world: np.ndarray = field(default_factory=lambda: np.eye(4))

    window = None

    def to_source(self, detections: Detections) -> Detections:
        return replace(detections, boxes=moved_boxes(detections.boxes, self.to_world))


@dataclass
class Frame:
    """One moment's sensors and objects, in the lidar frame. Transforms change it in place."""

    points: np.ndarray | None = None
    """(N, C) float32, the first three being x, y and z."""
    cameras: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """Each one's (H, W, 3) uint8 BGR image and 3 x 4 projection."""
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 9)))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    meta: FrameMeta = field(default_factory=FrameMeta)

    @property
    def ignore(self) -> np.ndarray:
        return np.zeros(len(self.boxes), bool)

    @property
    def unlabelled(self) -> np.ndarray:
        return np.zeros(0, bool)

    def move(self, matrix: np.ndarray) -> None:
        """Move the whole scene. The cameras go with it, so their pictures stay as they are."""
        if self.points is not None:
            self.points[:, :3] = moved_points(self.points[:, :3], matrix.astype(np.float32))
        self.boxes, back = moved_boxes(self.boxes, matrix), np.linalg.inv(matrix)
        self.cameras = {name: (image, projection @ back) for name, (image, projection) in self.cameras.items()}

    def keep(self, mask: np.ndarray) -> None:
        self.boxes, self.labels = self.boxes[mask], self.labels[mask]
