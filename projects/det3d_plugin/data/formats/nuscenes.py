"""nuScenes, straight from its tables. Each large one is cut down before the next is opened."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from toolbox.console import log, working
from toolbox.data.formats.parsing import MAX_WHOLE_BYTES, read_json
from toolbox.data.formats.roles import UNSPLIT
from toolbox.errors import UserError, suggest

from ...geometry import inverted, moved_boxes, rigid, yaws_of
from ...nuscenes_facts import ATTRIBUTES, CAMERAS, CATEGORIES, CLASSES, COLUMNS, RACK
from ..index import MOST_SWEEPS, FrameIndex, paths, remembered

T = TypeVar("T")
_LIDAR = "LIDAR_TOP"
_LONGEST_GAP = 1.5
"""Seconds to a neighbouring annotation, beyond which a velocity is unknown."""


class _Row(msgspec.Struct, gc=False):
    token: str


class _Small(_Row):
    """A row of any of the small tables."""

    name: str = ""
    channel: str = ""
    category_token: str = ""
    scene_token: str = ""
    timestamp: float = 0


class _Pose(_Row):
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]


class _Mount(_Pose):
    sensor_token: str
    camera_intrinsic: list[tuple[float, float, float]]


class _Capture(_Row):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    timestamp: float
    is_key_frame: bool
    filename: str
    prev: str
    width: int = 0
    height: int = 0


class _Annotation(_Pose):
    sample_token: str
    instance_token: str
    attribute_tokens: tuple[str, ...]
    size: tuple[float, float, float]
    prev: str
    next: str
    num_lidar_pts: int
    num_radar_pts: int


class NuScenes:
    def __init__(self, version: str | None = None) -> None:
        """By default, the version is the one that has the splits that are asked for."""
        self.version = version

    @staticmethod
    def recognises(path: Path) -> bool:
        return bool(_versions(path))

    def read(self, path: Path, splits: Sequence[str]) -> FrameIndex:
        versions = {folder.name: folder for folder in _versions(path)}
        wanted = (
            "mini" if any("mini" in split for split in splits) else "test" if set(splits) == {"test"} else "trainval"
        )
        preferred = (name for name in (f"v1.0-{wanted}", "v1.0-trainval", "v1.0-mini", *versions) if name in versions)
        if not (folder := versions.get(self.version or next(preferred, ""))):
            raise UserError(f"{path} has no tables of nuScenes {self.version or ''}. {suggest(self.version, versions)}")
        return remembered(str(folder), sorted(folder.glob("*.json")), lambda: _index(folder))


def _versions(path: Path) -> list[Path]:
    return [folder for folder in (path, *sorted(path.glob("*"))) if (folder / "sample_data.json").is_file()]


def _table(folder: Path, name: str, row: type[T]) -> list[T]:
    return read_json(str(folder / f"{name}.json"), list[row], MAX_WHOLE_BYTES)  # type: ignore[valid-type]


def _by_token(folder: Path, name: str, field: str) -> dict[str, Any]:
    return {row.token: getattr(row, field) for row in _table(folder, name, _Small)}


def _column(rows: Sequence[Any], field: str, width: int) -> np.ndarray:
    return np.array([getattr(row, field) for row in rows], float).reshape(-1, width)


def _matrices(rows: Sequence[_Pose]) -> np.ndarray:
    return rigid(_column(rows, "translation", 3), _column(rows, "rotation", 4))


@working("Indexing the tables")
def _index(folder: Path) -> FrameIndex:
    log.info(f"Indexing {folder}, which is done once.")
    try:
        scenes = _by_token(folder, "scene", "name")
        samples = sorted(_table(folder, "sample", _Small), key=lambda row: (scenes[row.scene_token], row.timestamp))
        positions = {sample.token: position for position, sample in enumerate(samples)}
        sensors = _sensors(folder, positions)
        objects = _objects(folder, positions, _column(samples, "timestamp", 1)[:, 0] * 1e-6, sensors["to_world"])
    except KeyError as error:
        raise UserError(
            f"The tables in {folder} refer to the token {error}, but lack its row. Unpack them again."
        ) from None
    sequences = np.array([scenes[sample.scene_token] for sample in samples], str)
    official = json.loads(Path(__file__).with_name("nuscenes_splits.json").read_bytes())
    splits = {
        name: np.isin(sequences, [f"scene-{number:04}" for number in numbers])
        for name, numbers in official.items()
        if name.startswith("mini") or not folder.name.endswith("mini")
    }
    splits[UNSPLIT] = ~np.any(list(splits.values()), axis=0)
    splits = {name: mask for name, mask in splits.items() if mask.any()}
    return FrameIndex(
        "nuscenes",
        tuple(CLASSES),
        COLUMNS,
        CAMERAS,
        tuple(splits),
        ids=np.array(list(positions), str),
        origins=paths([[folder / "sample_annotation.json"]], 1)[0].repeat(len(samples)),
        sequences=sequences,
        splits=np.array(list(splits.values())).T.reshape(len(samples), len(splits)),
        **sensors,
        **objects,
    )


def _sensors(folder: Path, positions: dict[str, int]) -> dict[str, Any]:
    channels, mounts = _by_token(folder, "sensor", "channel"), _table(folder, "calibrated_sensor", _Mount)
    places = {channel: place for place, channel in enumerate((_LIDAR, *CAMERAS))}
    place_of = {mount.token: places.get(channels[mount.sensor_token], -1) for mount in mounts}
    captures = [
        row
        for row in _table(folder, "sample_data", _Capture)
        if (place := place_of[row.calibrated_sensor_token]) == 0 or (place > 0 and row.is_key_frame)
    ]
    wanted = {row.ego_pose_token for row in captures}
    poses = {pose.token: pose for pose in _table(folder, "ego_pose", _Pose) if pose.token in wanted}
    egos = _matrices([poses[row.ego_pose_token] for row in captures])
    mount_rows = {mount.token: row for row, mount in enumerate(mounts)}
    mounted = np.array([mount_rows[row.calibrated_sensor_token] for row in captures], int)
    to_world = egos @ _matrices(mounts)[mounted]

    keys = np.full((len(positions), len(places)), -1)  # each frame's captures, by their rows
    for row, capture in enumerate(captures):
        if capture.is_key_frame:
            keys[positions[capture.sample_token], place_of[capture.calibrated_sensor_token]] = row
    if (keys[:, 0] < 0).any():
        raise UserError(f"{folder}: the sample {list(positions)[keys[:, 0].argmin()]} has no key frame of {_LIDAR}.")
    lidar, views, chains = keys[:, 0], keys[:, 1:], _chains(captures, keys[:, 0])
    times, files = _column(captures, "timestamp", 1)[:, 0], [f"{folder.parent}/{row.filename}" for row in captures]
    files.append("")  # for the row -1
    intrinsics = np.array([m.camera_intrinsic if len(m.camera_intrinsic) == 3 else np.zeros((3, 3)) for m in mounts])
    projections = intrinsics[mounted[views]] @ (inverted(to_world[views]) @ to_world[lidar, None])[..., :3, :]
    return {
        "to_world": to_world[lidar],
        "egos": egos[lidar, :2, 3],
        "clouds": paths([[files[row] for row in chain] for chain in chains.tolist()], chains.shape[1]),
        "cloud_matrices": (inverted(to_world[lidar, None]) @ to_world[chains])[..., :3, :].astype("f4"),
        "lags": ((times[lidar, None] - times[chains]) * 1e-6).astype("f4"),
        "images": paths([[files[row] for row in rows] for rows in views.tolist()], len(CAMERAS)),
        "projections": projections * (views >= 0)[..., None, None],
        "image_sizes": np.array([*((row.width, row.height) for row in captures), (0, 0)])[views],
    }


def _chains(captures: list[_Capture], keys: np.ndarray) -> np.ndarray:
    """(N, 1 + S) each key frame and the sweeps before it, or -1. Where key frames adjoin, no sweeps were kept."""
    rows = {capture.token: row for row, capture in enumerate(captures)}
    before = np.array([*(rows.get(capture.prev, -1) for capture in captures), -1])
    chain = [keys, np.where(np.isin(before[keys], keys), -1, before[keys])]
    while len(chain) <= MOST_SWEEPS:
        chain.append(before[chain[-1]])
    return np.stack(chain, axis=1)


def _objects(folder: Path, positions: dict[str, int], times: np.ndarray, to_world: np.ndarray) -> dict[str, Any]:
    categories, codes = _by_token(folder, "category", "name"), {name: code for code, name in enumerate(ATTRIBUTES)}
    attributes = {token: codes.get(name, -1) for token, name in _by_token(folder, "attribute", "name").items()}
    labels_of = {category: list(CLASSES).index(name) for category, name in CATEGORIES.items()} | {RACK: -2}
    instances = {
        k: labels_of.get(categories[v], -1) for k, v in _by_token(folder, "instance", "category_token").items()
    }
    rows = sorted(_table(folder, "sample_annotation", _Annotation), key=lambda row: positions[row.sample_token])
    frames = np.array([positions[row.sample_token] for row in rows], np.int64)
    labels = np.array([instances[row.instance_token] for row in rows], np.int64)
    centres, turns = _column(rows, "translation", 3), _column(rows, "rotation", 4)
    sizes = _column(rows, "size", 3)[:, [1, 0, 2]]  # the tables have the width first
    world = np.column_stack([centres, sizes, yaws_of(turns), _velocities(rows, centres, times[frames])])
    racks, owners = world[labels == -2], frames[labels == -2]
    padded = np.full((len(positions), np.bincount(owners).max(initial=0), 9), np.nan)
    padded[owners, np.arange(len(owners)) - np.searchsorted(owners, owners)] = racks
    columns = {
        "frames": frames,
        "world": world,
        "boxes": moved_boxes(world, inverted(to_world)[frames]),
        "labels": labels,
        "points": np.array([row.num_lidar_pts + row.num_radar_pts for row in rows], np.int64),
        "attributes": np.array(
            [attributes[r.attribute_tokens[0]] if r.attribute_tokens else -1 for r in rows], np.int8
        ),
    }
    per_frame = {"racks": padded, "has_labels": np.full(len(positions), bool(rows))}
    return {name: column[labels >= 0] for name, column in columns.items()} | per_frame


def _velocities(rows: list[_Annotation], centres: np.ndarray, times: np.ndarray) -> np.ndarray:
    """From the annotation before to the one after, or at the end of a track from its one neighbour."""
    places, own = {row.token: place for place, row in enumerate(rows)}, np.arange(len(rows))
    before = np.array([places.get(row.prev, place) for place, row in enumerate(rows)], int)
    after = np.array([places.get(row.next, place) for place, row in enumerate(rows)], int)
    seconds, neighbours = times[after] - times[before], (before != own).astype(int) + (after != own)
    seconds = np.where((seconds > 0) & (seconds <= _LONGEST_GAP * neighbours), seconds, np.nan)
    return (centres[after, :2] - centres[before, :2]) / seconds[:, None]
