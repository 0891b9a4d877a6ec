"""Frames as a predictor's input: point files and arrays, calibrated images, or a whole data set."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from toolbox.errors import UserError, listing
from toolbox.inference.images import as_pixels
from toolbox.inference.sources import Found, find_files
from toolbox.registry import INPUTS
from toolbox.report.drawing import class_colour, scored_captions
from toolbox.structures.batch import Batch
from toolbox.structures.detections import Detections, View

from .data.choosing import require_sensors
from .data.formats.plain import projection_of
from .data.frame import Frame, FrameMeta
from .data.frame_data import FrameData, open_frames
from .data.index import LIDAR, FrameIndex
from .data.points import SUFFIXES, check_layout, chosen_columns, read_points
from .data.sensors import KIND, Sensors
from .drawing import draw_frame

_CAMERA_FORM = "dict(image=..., intrinsics=..., lidar_to_camera=...)"


class _Listed(NamedTuple):
    frames: FrameIndex
    position: int


@INPUTS.register_module(KIND)
class FrameInput:
    def __init__(self, preprocessing: Mapping[str, Any]) -> None:
        self.sensors = Sensors.of(preprocessing)
        if preprocessing.get("tile"):
            raise UserError("Tiles are for 2D detectors. Leave out --tile.")

    def is_single(self, given: Any) -> bool:
        return isinstance(given, str | Path | Mapping) or (isinstance(given, np.ndarray) and given.ndim < 3)

    def find(self, source: str | Path | int) -> list[Found]:
        if FrameData.recognises(path := Path(str(source))):
            require_sensors(self.sensors, index := open_frames(path, None, ()))
            is_unique = len(set(index.files.tolist())) == len(index) and all(index.files)
            names = (index.files if is_unique else index.ids).tolist()
            return [
                Found(name, Path(f"{n:05}_{Path(name).stem[:100]}.jpg"), _Listed(index, n))
                for n, name in enumerate(names)
            ]
        if not self.sensors.columns:
            raise UserError(
                f"This model reads calibrated cameras, which {source} lacks. Give frames in a format of docs/3d.md."
            )
        return [
            each._replace(name=Path(f"{each.name}.jpg")) for each in find_files(str(source), SUFFIXES, "point files")
        ]

    def read(self, given: Any, bgr: bool = False) -> Frame:
        """A point file or (N, C) array; or a dict with `points`, or with `cameras` as the plain format has them."""
        if isinstance(given, _Listed):
            return self._listed(*given)
        parts = given if isinstance(given, Mapping) else {"points": given}
        frame = Frame(self._points(parts.get("points")) if self.sensors.columns else None)
        for name, camera in (parts.get("cameras") or {}).items():
            try:
                frame.cameras[name] = as_pixels(camera["image"], bgr), projection_of(camera)
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(f"The camera {name!r} cannot be used ({error}). It needs {_CAMERA_FORM}.") from None
        if self.sensors.cameras and (not frame.cameras or frame.cameras.keys() - self.sensors.cameras):
            names = listing(self.sensors.cameras)
            raise UserError(f"This model reads the cameras {names}. Give dict(cameras={{NAME: {_CAMERA_FORM}}}).")
        return frame

    def batches(self, frames: Sequence[Frame], most: int, view: View = View()) -> Iterator[tuple[list[int], Batch]]:
        """One at a time: a frame is already as large as a batch of images."""
        if view != View():
            raise UserError("Test-time augmentation is for 2D detectors. Leave out --tta.")
        return (([row], self.sensors.stack([frame])) for row, frame in enumerate(frames))

    def draw(self, frame: Frame, found: Detections, classes: Sequence[str]) -> Image.Image:
        colours = list(map(class_colour, found.labels.tolist()))
        return draw_frame(frame, self.sensors.point_range, found.boxes, colours, scored_captions(found, classes))

    def _listed(self, index: FrameIndex, position: int) -> Frame:
        used = {"", *self.sensors.cameras, *[LIDAR] * bool(self.sensors.columns)}
        for fault in (fault for fault in index.faults if fault.frame == index.ids[position] and fault.sensor in used):
            raise UserError(f"{fault.file} is among the {fault.kind}. {fault.message}")
        images = index.images[position, list(map(index.cameras.index, self.sensors.cameras))]
        if not any(images if self.sensors.cameras else index.clouds[position, :1]):
            raise UserError(f"The frame {index.ids[position]} has no {'image' if self.sensors.cameras else 'points'}.")
        frame = self.sensors.add_for_show(self.sensors.read(index, position), index, position)
        frame.meta = FrameMeta()  # so that the boxes stay in the lidar frame
        return frame

    def _points(self, given: Any) -> np.ndarray:
        declared, wanted = self.sensors.file_columns, self.sensors.columns
        if isinstance(given, str | Path):
            points = read_points(given, declared, wanted)
            check_layout(given, declared)
            return self.sensors.joined(points)
        try:
            table = np.asarray(given, np.float32)
            return self.sensors.joined(
                chosen_columns(table, declared if table.shape[1:] == (len(declared),) else wanted, wanted)
            )
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot predict on this {type(given).__name__}: {error}.") from None
