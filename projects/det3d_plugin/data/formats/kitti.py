"""KITTI's object layout: folders of points, images, calibrations and labels, whose files share their stems."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toolbox.data.formats.parsing import number, read_lines, read_text
from toolbox.data.formats.roles import UNSPLIT, role_of
from toolbox.data.images import KNOWN_EXTENSIONS
from toolbox.errors import FileError, UserError

from ..index import LIDAR, FrameIndex
from ..points import SUFFIXES
from .records import Record, indexed

_FOLDERS = {
    "points": (("velodyne", "velodyne_points", "lidar", "points", "pointclouds"), SUFFIXES),
    "images": (("image_2", "images", "image"), tuple(KNOWN_EXTENSIONS)),
    "labels": (("label_2", "labels", "label"), (".txt",)),
    "calib": (("calib", "calibs", "calibration"), (".txt",)),
}
_CAMERA = "image_2"


class KITTI:
    def __init__(self, point_columns: Sequence[str] = ("x", "y", "z", "intensity")) -> None:
        self.columns = point_columns

    @staticmethod
    def recognises(path: Path) -> bool:
        return bool(_parts(path))

    def read(self, path: Path, splits: Sequence[str]) -> FrameIndex:
        folder = _children(path).get("imagesets") or _children(path.parent if role_of(path.name) else None).get(
            "imagesets"
        )
        lists = {file.stem.lower(): file for file in _children(folder).values() if file.suffix.lower() == ".txt"}
        listed = {split: {Path(line).stem for line in read_lines(str(file))} for split, file in lists.items()}
        records, sources, parts = [], [path, *lists.values()], _parts(path)
        for part in parts:
            files = {kind: _by_stem(part, *where) for kind, where in _FOLDERS.items()}
            sources += files["calib"].values()
            role = role_of(part.name)
            own = {split: stems for split, stems in listed.items() if (role_of(split) == "test") == (role == "test")}
            own = own if role else listed
            stems = {*files["points"], *files["images"]} | {*files["labels"]} - {"classes"}
            for stem in sorted(stems.union(*own.values())):
                names = [split for split in own if stem in own[split]] if own else [role or UNSPLIT]
                prefix = f"{part.name}/" if part != parts[0] else ""
                records.append(_record(prefix + stem, stem, part, names, files))
        return indexed("kitti", records, sources or [path], self.columns)


def _children(folder: Path | None) -> dict[str, Path]:
    return {path.name.lower(): path for path in sorted(folder.glob("[!.]*"))} if folder else {}


def _parts(root: Path) -> list[Path]:
    """The folders that hold the sensors' folders: `training` and the like, or the root itself."""
    named = sorted(
        (path for path in _children(root).values() if role_of(path.name)), key=lambda p: "train" not in p.name.lower()
    )
    signs = {*_FOLDERS["calib"][0], *_FOLDERS["points"][0][:2]}
    return [folder for folder in (root, *named) if signs & _children(folder).keys()]


def _by_stem(part: Path, names: Sequence[str], suffixes: Sequence[str]) -> dict[str, Path]:
    folder = next(filter(None, map(_children(part).get, names)), None)
    return {file.stem: file for file in _children(folder).values() if file.suffix.lower() in suffixes}


def _record(name: str, stem: str, part: Path, splits: list[str], files: dict[str, dict[str, Path]]) -> Record:
    cloud, image, labels, calib = (files[kind].get(stem) for kind in _FOLDERS)
    record = Record(name, labels or part, splits, cloud)
    for sensor, kind, file in ((LIDAR, "points", cloud), (_CAMERA, "images", image)):
        if files[kind] and not file:
            record.fail(sensor, "missing sensor files", next(iter(files[kind].values())).with_stem(stem), "")
    if not files["calib"] and not files["labels"]:
        return record
    if not files["calib"]:
        raise UserError(
            f"{part} has no calib folder. KITTI's labels are in the camera's frame, and cannot be placed without it. "
            "If yours are in the lidar's, use the plain format of docs/3d.md."
        )
    try:
        if not calib:
            raise FileError(next(iter(files["calib"].values())).with_stem(stem), "there is no such file")
        to_camera, projection = _calibration(calib, needs_camera=bool(image))
        record.cameras = {_CAMERA: (image, projection @ to_camera)} if image else {}
        record.objects = _objects(labels, np.linalg.inv(to_camera)) if labels else None
    except FileError as error:
        record.objects = []
        record.fail(
            "",
            "calibrations or labels that cannot be used",
            error.file,
            f"line {error.line}: " * bool(error.line) + error.reason,
        )
    return record


def _calibration(file: Path, needs_camera: bool) -> tuple[np.ndarray, np.ndarray]:
    """4 x 4 from the lidar to the rectified camera, and that camera's projection."""
    rows = {
        key.lower(): words for key, *words in (line.replace(":", " ").split() or [""] for line in read_lines(str(file)))
    }

    def matrix(columns: int, *names: str) -> np.ndarray:
        words = next((rows[name.lower()] for name in names if name.lower() in rows), [])
        if len(words) != 3 * columns:
            raise ValueError(f"it needs a line `{names[0]}:` with {3 * columns} numbers")
        whole = np.eye(4)
        whole[:3, :columns] = np.reshape([number(word, names[0]) for word in words], (3, columns))
        return whole

    try:
        rectified = matrix(3, "R0_rect", "R_rect") if {"r0_rect", "r_rect"} & rows.keys() else np.eye(4)
        to_camera = rectified @ matrix(4, "Tr_velo_to_cam", "Tr_velo_cam")
        if abs(np.linalg.det(to_camera)) < 0.5:
            raise ValueError("R0_rect or Tr_velo_to_cam is singular")
        return to_camera, (matrix(4, "P2") if needs_camera else np.eye(4))[:3]
    except ValueError as error:
        raise FileError(file, str(error)) from None


def _objects(file: Path, to_lidar: np.ndarray) -> list[tuple[str, Sequence[float]]]:
    """A label gives height, width and length, the middle of the box's floor, and a turn about the downward axis."""
    objects: list[tuple[str, Sequence[float]]] = []
    for line, text in enumerate(read_text(str(file)).splitlines(), start=1):
        if not (words := text.split()) or words[0].lower() == "dontcare":
            continue
        try:
            values = list(itertools.dropwhile(lambda word: word[0].isalpha() and word.lower() != "nan", words[1:]))
            if len(values) not in (14, 15):
                raise ValueError(f"a label is a class and 14 numbers, but this has {len(values)}")
            height, width, length, x, y, z, turn = (number(word, "a box's value") for word in values[7:14])
        except ValueError as error:
            raise FileError(file, str(error), line) from None
        centre, heading = to_lidar @ (x, y - height / 2, z, 1), to_lidar @ (math.cos(turn), 0, -math.sin(turn), 0)
        box = (*centre[:3], length, width, height, math.atan2(heading[1], heading[0]), math.nan, math.nan)
        objects.append((" ".join(words[: -len(values)]), box))
    return objects
