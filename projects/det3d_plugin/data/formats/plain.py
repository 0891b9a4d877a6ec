"""One JSON file that lists frames, each with its sensors' files and its boxes. docs/3d.md describes it."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from toolbox.data.formats.parsing import MAX_WHOLE_BYTES, peek, read_json
from toolbox.data.formats.roles import UNSPLIT, role_of
from toolbox.errors import FileError

from ..index import LIDAR, FrameIndex
from .records import Record, indexed

Matrix = list[list[float]]
Triple = tuple[float, float, float]
_LONGEST_GAP = 1000
"""Seconds between two frames of a sequence, beyond which the times must be in another unit."""


class _Strict(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    meta: Any = None


class _Box(_Strict, rename={"name": "class"}):
    name: str | int
    size: Triple
    yaw: float
    centre: Triple | None = None
    center: Triple | None = None
    velocity: tuple[float | None, float | None] | None = None


class _Camera(_Strict):
    image: str | None = None
    intrinsics: Matrix | None = None
    lidar_to_camera: Matrix | None = None


class _Frame(_Strict):
    id: str | int | None = None
    split: str | None = None
    sequence: str | int | None = None
    time: float | None = None
    pose: Matrix | None = None
    points: str | None = None
    cameras: dict[str, _Camera | str] = {}
    boxes: list[_Box] | None = None


class _File(_Strict):
    frames: list[_Frame]
    point_columns: list[str] | None = None
    classes: list[str | int] = []
    cameras: dict[str, _Camera] = {}


class Plain:
    @staticmethod
    def recognises(path: Path) -> bool:
        return bool(_files(path))

    def read(self, path: Path, splits: Sequence[str]) -> FrameIndex:
        files, records = _files(path) or [path], []
        contents = list(map(_content, files))
        for file, content in zip(files, contents, strict=True):
            if content.point_columns != contents[0].point_columns:
                raise FileError(file, f"its point_columns differ from those of {files[0]}")
            for number, frame in enumerate(content.frames):
                try:
                    records.append(_record(file, content, frame, f"{file.stem}/" * (len(files) > 1) + str(number)))
                except ValueError as error:
                    raise FileError(file, f"frame {number if frame.id is None else frame.id!r}: {error}") from None
        columns = [name.strip().lower() for name in contents[0].point_columns or ()]
        if not columns and {record.cloud.suffix.lower() for record in records if record.cloud} == {".pcd"}:
            columns = ["x", "y", "z"]
        if any(record.cloud for record in records) and not {"x", "y", "z"} <= set(columns):
            raise FileError(files[0], 'it must name its points\' columns: "point_columns": ["x", "y", "z", ...]')
        _check_units(records, files[0])
        return indexed("plain", records, files, columns, [str(name).strip() for c in contents for name in c.classes])


def projection_of(camera: Mapping[str, Any]) -> np.ndarray:
    """3 x 4, from a camera's `intrinsics` and `lidar_to_camera`. Raises ValueError if they are no calibration."""
    if camera.get("intrinsics") is None or camera.get("lidar_to_camera") is None:
        raise ValueError("it needs `intrinsics` and `lidar_to_camera`")
    intrinsics = np.array(camera["intrinsics"], float)
    if intrinsics.shape != (3, 3) or not np.isfinite(intrinsics).all() or abs(np.linalg.det(intrinsics)) < 1e-6:
        raise ValueError("`intrinsics` is singular, or is not 3 rows of 3 numbers")
    if not np.allclose(intrinsics[2], (0, 0, 1)):
        raise ValueError("the last row of `intrinsics` must be 0, 0, 1. Is it transposed?")
    return intrinsics @ _rigid(camera["lidar_to_camera"], "lidar_to_camera")[:3]


def _rigid(rows: Any, name: str) -> np.ndarray:
    matrix = np.array(rows, float)
    matrix = np.vstack([matrix, (0, 0, 0, 1)]) if matrix.shape == (3, 4) else matrix
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or not np.allclose(matrix[3], (0, 0, 0, 1)):
        raise ValueError(f"`{name}` must be 4 rows of 4 numbers, of which the last is 0, 0, 0, 1. Is it transposed?")
    if not np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=0.03):
        raise ValueError(f"`{name}` is singular or stretches, but must only turn and move")
    return matrix


def _content(file: Path) -> _File:
    try:
        return read_json(str(file), _File, MAX_WHOLE_BYTES)
    except FileError as error:
        if "NaN" not in error.reason:
            raise
    try:  # Python writes an unknown velocity so, and a box that is not finite should be named by its frame
        return msgspec.convert(json.loads(file.read_bytes()), _File, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise FileError(file, str(error)) from None


def _files(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(path.glob("[!.]*"))
    signs = (b'"frames"', b'"point_columns"', b'"lidar_to_camera"')
    return [f for f in files if f.suffix.lower() == ".json" and any(sign in peek(str(f), 2**16) for sign in signs)]


def _record(file: Path, content: _File, frame: _Frame, number: str) -> Record:
    def beside(name: str) -> Path:
        return file.parent / name.replace("\\", "/")

    split = (frame.split or "").strip().lower() or role_of(file.stem) or UNSPLIT
    record = Record(number if frame.id is None else str(frame.id), file, [split], time=frame.time)
    record.cloud = beside(frame.points) if frame.points else None
    record.sequence = "" if frame.sequence is None else str(frame.sequence)
    record.pose = None if frame.pose is None else _rigid(frame.pose, "pose")
    for name, own in frame.cameras.items():
        parts = (content.cameras.get(name, _Camera()), _Camera(image=own) if isinstance(own, str) else own)
        camera = {key: value for part in parts for key, value in msgspec.structs.asdict(part).items() if value}
        if name.lower() == LIDAR or "image" not in camera:
            raise ValueError(f"the camera {name!r} needs an `image`, and a name other than {LIDAR!r}")
        try:
            record.cameras[name] = beside(camera["image"]), projection_of(camera)
        except ValueError as error:
            record.fail(name, "calibrations that cannot be used", file, f"frame {record.id}, camera {name}: {error}")
    if frame.boxes is not None:
        record.objects = [(str(box.name).strip(), _values(box)) for box in frame.boxes]
    return record


def _values(box: _Box) -> list[float]:
    if not (centre := box.centre or box.center):
        raise ValueError("a box lacks its `centre`")
    return [*centre, *box.size, box.yaw, *(math.nan if part is None else part for part in box.velocity or (None, None))]


def _check_units(records: list[Record], file: Path) -> None:
    yaws = np.abs(np.concatenate([np.zeros(0), *(record.boxes()[:, 6] for record in records)]))
    if len(yaws) and (yaws[np.isfinite(yaws)] > 4 * math.pi).sum() > len(yaws) / 10:
        raise FileError(file, f"its yaws reach {np.nanmax(yaws):g}, so they look like degrees. Write them in radians")
    times = np.unique([record.time for record in records if record.time is not None and record.pose is not None])
    if len(times) > 1 and np.diff(times).min() > _LONGEST_GAP:
        raise FileError(file, f"its times are {np.diff(times).min():g} or more apart. Write them in seconds")
