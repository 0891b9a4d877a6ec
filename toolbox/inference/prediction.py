"""What a predictor gives for one image."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from toolbox.errors import UserError
from toolbox.structures.detections import Detections


@dataclass(frozen=True)
class Prediction(Detections):
    """One image's objects, best first. Boxes are xyxy in its own pixels, or for a 3D model as docs/3d.md says."""

    names: list[str]
    class_ids: list[int | str]
    """The ids that the training data gave these classes."""
    file: str | None
    frame: int | None = None
    """Of a video, counted from 0."""
    source: Any = field(default=None, repr=False, compare=False)
    """What was read: (H, W, 3) BGR pixels. Only `Predictor.stream` keeps it."""
    painter: Callable[["Prediction"], Image.Image] | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(5)
        place = {"file": self.file} | ({} if self.frame is None else {"frame": self.frame})
        return place | {"boxes": boxes.tolist(), "scores": scores.tolist(), "names": self.names}

    def draw(self) -> Image.Image:
        """The image with its boxes and their names."""
        if self.painter is None:
            raise UserError(
                "A list keeps no pixels of a video or an iterator. Draw them as `predictor.stream` gives them."
            )
        return self.painter(self)

    def _repr_jpeg_(self) -> bytes | None:
        """For notebooks."""
        if self.painter is None:
            return None
        (picture := self.draw()).thumbnail((1280, 1280))
        picture.save(encoded := io.BytesIO(), "JPEG", quality=88)
        return encoded.getvalue()
