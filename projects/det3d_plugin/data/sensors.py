"""From a frame's files to a model's inputs: the one path that training, evaluation and prediction share."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from toolbox.config.tree import freeze
from toolbox.data.images import read_image, resize
from toolbox.data.loader import padded_targets
from toolbox.errors import FileError
from toolbox.structures.batch import Batch
from toolbox.structures.geometry import Size, stretch

from ..geometry import UNIT_BOX, moved_points
from ..nuscenes_facts import OWN_BODY
from .frame import Frame, FrameMeta
from .index import FrameIndex
from .points import read_points

KIND = "frames"
_STRIDE, _POINT_BUCKET = 32, 4096
NOWHERE = 1e9
"""Pads a cloud with points that are outside any range."""


@dataclass(frozen=True)
class Sensors:
    point_range: tuple[float, ...]
    file_columns: Sequence[str] = ()
    columns: Sequence[str] = ()
    """Those that the model reads. None at all if it reads no points."""
    sweeps: int = 0
    pad_sweeps: bool = False
    cameras: Sequence[str] = ()
    size: Sequence[int] = (_STRIDE, _STRIDE)
    """What each image is fitted inside."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Sensors":
        return cls(**{key: freeze(record[key]) for key in cls.__dataclass_fields__ if key in record})

    def record(self) -> dict[str, Any]:
        return {"kind": KIND} | {k: list(v) if isinstance(v, tuple) else v for k, v in vars(self).items()}

    def model_arguments(self) -> dict[str, Any]:
        point_values = len(self.columns) and len(self.columns) + bool(self.sweeps)
        return {"point_range": list(self.point_range), "cameras": len(self.cameras), "point_values": point_values}

    def fitted(self, size: Size) -> Size:
        ratio = size.ratio_to_fit(Size(*self.size))
        return Size(*(max(1, round(side * ratio)) for side in size))

    def read(self, index: FrameIndex, position: int, cached: Callable[[int, int], np.ndarray] | None = None) -> Frame:
        """With its objects. `cached(position, camera)` gives an image that may have been shrunk."""
        rows, meta = index.rows(position), FrameMeta(position, str(index.files[position]), index.to_world[position])
        frame = Frame(None, {}, index.boxes[rows].copy(), index.labels[rows].copy(), meta)
        if self.columns:
            frame.points = self._cloud(index, position)
        for camera in (index.cameras.index(name) for name in self.cameras):
            if file := os.fsdecode(index.images[position, camera]):
                image = cached(position, camera) if cached else read_image(file)
                to_held = stretch(Size(*index.image_sizes[position, camera]), Size(*image.shape[1::-1]))
                frame.cameras[index.cameras[camera]] = image, to_held @ index.projections[position, camera]
        return frame

    def add_for_show(self, frame: Frame, index: FrameIndex, position: int) -> Frame:
        """Add the sensors that the model does not read, as far as their files are there."""
        with suppress(FileError):
            if not self.cameras:
                frame.cameras = replace(self, columns=(), cameras=index.cameras).read(index, position).cameras
            if not self.columns and index.clouds[position, 0]:
                frame.points = read_points(os.fsdecode(index.clouds[position, 0]), index.columns, "xyz")
        return frame

    def joined(self, key: np.ndarray, sweeps: Sequence[np.ndarray] = ()) -> np.ndarray:
        """A frame's own points, and its sweeps, which already have their lag as a last column."""
        if not self.sweeps:
            return key
        key = np.column_stack([key, np.zeros(len(key), np.float32)])
        return np.concatenate([key, *(sweeps or [_beyond_body(key)] * (self.sweeps * self.pad_sweeps))])

    def stack(self, frames: Sequence[Frame]) -> Batch:
        inputs: dict[str, np.ndarray] = {}
        if self.columns:
            clouds: list[Any] = [frame.points for frame in frames]
            rows = -(-max(1, *map(len, clouds)) // _POINT_BUCKET) * _POINT_BUCKET
            inputs["points"] = np.full((len(frames), rows, clouds[0].shape[1]), NOWHERE, np.float32)
            for padded, cloud in zip(inputs["points"], clouds, strict=True):
                padded[: len(cloud)] = cloud
        if self.cameras:
            inputs |= self._views(frames)
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        if self.cameras:
            tensors["images"] = tensors["images"].permute(0, 1, 4, 2, 3)
        return Batch(tensors, padded_targets(frames, UNIT_BOX), [frame.meta for frame in frames])

    def _views(self, frames: Sequence[Frame]) -> dict[str, np.ndarray]:
        """A camera that a frame lacks has the size 0, and a projection that sees nothing."""
        shape, (width, height) = (len(frames), len(self.cameras)), (-(-side // _STRIDE) * _STRIDE for side in self.size)
        images, projections = np.zeros((*shape, height, width, 3), np.uint8), np.zeros((*shape, 3, 4), np.float32)
        sizes = np.zeros((*shape, 2), np.int64)
        for place in np.ndindex(shape):
            if view := frames[place[0]].cameras.get(self.cameras[place[1]]):
                sizes[place] = size = self.fitted(held := Size(*view[0].shape[1::-1]))
                images[place][: size.height, : size.width] = resize(view[0], size)
                projections[place] = stretch(held, size) @ view[1]
        return {"images": images, "projections": projections, "sizes": sizes}

    def _cloud(self, index: FrameIndex, position: int) -> np.ndarray:
        own, *earlier = map(os.fsdecode, index.clouds[position, : 1 + self.sweeps])
        sweeps = []
        for place, file in enumerate(earlier, start=1):
            if os.path.exists(file):  # noqa: PTH110 (an empty Path is the current folder)
                points = read_points(file, index.columns, self.columns)
                points = _beyond_body(points) if index.is_nuscenes else points
                points[:, :3] = moved_points(points[:, :3], index.cloud_matrices[position, place])
                sweeps.append(np.column_stack([points, np.full(len(points), index.lags[position, place])]))
        return self.joined(read_points(own, index.columns, self.columns), sweeps)


def _beyond_body(points: np.ndarray) -> np.ndarray:
    return points[(np.abs(points[:, 0]) >= OWN_BODY) | (np.abs(points[:, 1]) >= OWN_BODY)]
