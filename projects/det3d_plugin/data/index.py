"""The annotations of a 3D data set, as flat arrays that workers share and a cache file holds."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from toolbox.data.catalog.remembering import cache_path, load_arrays, save_arrays
from toolbox.files import signature
from toolbox.structures.index import label_table

LIDAR = "lidar"
MOST_SWEEPS = 10
_PER_FRAME = (
    *("ids", "origins", "sequences", "splits", "has_labels", "to_world", "egos", "racks"),
    *("clouds", "cloud_matrices", "lags", "images", "projections", "image_sizes"),
)
_PER_OBJECT = ("frames", "boxes", "world", "labels", "points", "attributes")
_CONVENTION = "gravity centre, length along the heading, yaw from +x; layout 2"
"""Part of a cached index's name, so that one of another convention is never read."""


class Fault(NamedTuple):
    """It stops a run that uses this frame's `sensor`, or with no sensor named, the frame."""

    frame: str
    sensor: str
    kind: str
    file: str
    message: str


@dataclass(frozen=True)
class FrameIndex:
    """N frames and their M objects, which are ordered by frame. Paths are bytes, and empty where there is no file."""

    format: str
    classes: tuple[str, ...]
    columns: tuple[str, ...]
    """Of the point files."""
    cameras: tuple[str, ...]
    split_names: tuple[str, ...]
    ids: np.ndarray
    origins: np.ndarray
    """(N,) the file that annotates each frame."""
    sequences: np.ndarray
    """(N,) names, or empty."""
    splits: np.ndarray
    """(N, K) whether the frame is in each of the `split_names`."""
    has_labels: np.ndarray
    to_world: np.ndarray
    """(N, 4, 4) from the lidar frame to the one that is scored in: the global one for nuScenes, and else the same."""
    egos: np.ndarray
    """(N, 2) where the vehicle is in that frame."""
    racks: np.ndarray
    """(N, R, 9) bicycle racks in that frame, padded with NaN."""
    clouds: np.ndarray
    """(N, 1 + S) the frame's own point file, and those before it, latest first."""
    cloud_matrices: np.ndarray
    """(N, 1 + S, 3, 4) into the frame."""
    lags: np.ndarray
    """(N, 1 + S) seconds."""
    images: np.ndarray
    """(N, V)."""
    projections: np.ndarray
    """(N, V, 3, 4) from the lidar frame to pixels times depth."""
    image_sizes: np.ndarray
    """(N, V, 2) width and height."""
    frames: np.ndarray
    boxes: np.ndarray
    """(M, 9) in the lidar frame. An unknown velocity is NaN."""
    world: np.ndarray
    """(M, 9) in the frame that is scored in."""
    labels: np.ndarray
    points: np.ndarray
    """(M,) how many lie in the box, or -1 if that is unknown."""
    attributes: np.ndarray
    """(M,) positions among nuScenes' attributes, or -1."""
    class_ids: tuple[str, ...] = ()
    """The same as the `classes`, once those are chosen."""
    faults: tuple[Fault, ...] = ()
    used: tuple[str, ...] = ()
    """`lidar` and `camera`, if the model reads them. A submission must say so."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labelled(self) -> bool:
        return bool(self.has_labels.all())

    @property
    def is_nuscenes(self) -> bool:
        return self.format == "nuscenes"

    @cached_property
    def files(self) -> np.ndarray:
        """(N,) each frame's point file, or else its first image."""
        rows = np.column_stack([self.clouds[:, 0], self.images]).tolist()
        return np.array([os.fsdecode(next(filter(None, row), b"")) for row in rows], str)

    def rows(self, frame: int) -> slice:
        return slice(*np.searchsorted(self.frames, [frame, frame + 1]).tolist())

    def in_splits(self, names: Sequence[str]) -> np.ndarray:
        return self.splits[:, np.isin(self.split_names, names)].sum(axis=1) > 0

    def keep_objects(self, mask: np.ndarray) -> "FrameIndex":
        return replace(self, **{name: getattr(self, name)[mask] for name in _PER_OBJECT})

    def keep_frames(self, mask: np.ndarray) -> "FrameIndex":
        kept, columns = self.keep_objects(mask[self.frames]), {name: getattr(self, name)[mask] for name in _PER_FRAME}
        return replace(kept, frames=(np.cumsum(mask) - 1)[kept.frames], **columns)

    def with_classes(self, names: Mapping[str, str]) -> "FrameIndex":
        """With each class that `names` has under its new name, and without the others."""
        classes = tuple(dict.fromkeys(names.values()))
        labels = label_table([names.get(name) for name in self.classes], classes)[self.labels]
        return replace(self, classes=classes, class_ids=classes, labels=labels).keep_objects(labels >= 0)


def paths(rows: Sequence[Sequence[Any]], width: int) -> np.ndarray:
    """(N, `width`) bytes, which take a quarter of the room of NumPy's text."""
    padded = [[*map(os.fsencode, row), *[b""] * (width - len(row))] for row in rows]
    return np.array(padded, bytes).reshape(len(rows), width)


def remembered(name: object, files: Sequence[Any], read: Callable[[], FrameIndex]) -> FrameIndex:
    """`read()`, or what it gave for `name` last time if none of the `files` has changed since."""
    path = cache_path("indexes", (_CONVENTION, name))
    stamp = np.array([signature(str(file)) for file in files])
    if (arrays := load_arrays(path)) and np.array_equal(arrays.pop("stamp"), stamp):
        rest = json.loads(arrays.pop("rest").tobytes())
        rest |= {key: tuple(value) for key, value in rest.items() if isinstance(value, list)}
        return FrameIndex(**arrays | rest | {"faults": tuple(Fault(*row) for row in rest["faults"])})
    rest = dict(vars(index := read()))
    arrays = {key: rest.pop(key) for key in _PER_FRAME + _PER_OBJECT}
    save_arrays(path, arrays | {"stamp": stamp, "rest": np.frombuffer(json.dumps(rest).encode(), np.uint8)})
    return index
