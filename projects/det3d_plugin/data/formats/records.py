"""Frames that a reader describes one by one, verified and made into an index."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from toolbox.console import track
from toolbox.data.formats.builder import class_name
from toolbox.data.images import read_image
from toolbox.data.threads import map_in_threads
from toolbox.errors import FileError, UserError

from ...geometry import contains
from ..index import LIDAR, MOST_SWEEPS, Fault, FrameIndex, paths, remembered
from ..points import check_layout, read_points

_OLDEST = 10
"""Seconds, of a sweep."""
_MARGIN = 0.05
"""Points lie on an object's surface, and so on either side of a tight box's."""


@dataclass
class Record:
    id: str
    origin: Path
    splits: Sequence[str]
    cloud: Path | None = None
    cameras: dict[str, tuple[Path, np.ndarray]] = field(default_factory=dict)
    """Each one's image and 3 x 4 projection."""
    objects: list[tuple[str, Sequence[float]]] | None = None
    """Each one's class and box. None if the frame is not labelled."""
    sequence: str = ""
    time: float | None = None
    pose: np.ndarray | None = None
    """From the lidar frame to one that the whole sequence shares."""
    faults: list[Fault] = field(default_factory=list)

    def boxes(self) -> np.ndarray:
        return np.array([box for _, box in self.objects or ()], float).reshape(-1, 9)

    def fail(self, sensor: str, kind: str, file: object, message: str) -> None:
        self.faults.append(Fault(self.id, sensor, kind, str(file), message))


def indexed(
    name: str, records: list[Record], sources: Sequence[Path], columns: Sequence[str], classes: Sequence[str] = ()
) -> FrameIndex:
    """Every sensor's file is read once, and not again until one of them, or of the `sources`, changes."""
    seen: dict[str, Record] = {}
    for record in records:
        if seen.setdefault(record.id, record) is not record:
            raise UserError(f"{record.origin}: two frames have the id {record.id!r}. Give each its own.")
        if not all(class_name(label) for label, _ in record.objects or ()):
            raise UserError(f"{record.origin}: a box of frame {record.id} has an empty class. Give it a name.")
    if not records:
        raise UserError(f"{sources[0]} holds no frames.")
    files = [*sources, *(file for r in records for file in (r.origin, r.cloud, *(f for f, _ in r.cameras.values())))]
    key = hashlib.sha256(repr((name, files, columns)).encode()).hexdigest()
    return remembered(key, list(dict.fromkeys(filter(None, files))), lambda: _index(name, records, columns, classes))


def _index(name: str, records: list[Record], columns: Sequence[str], declared: Sequence[str]) -> FrameIndex:
    sensors = (sensor for record in records for sensor in (*record.cameras, *(fault.sensor for fault in record.faults)))
    count, cameras = len(records), tuple(sorted(set(sensors) - {"", LIDAR}))
    verified = list(track(map_in_threads(lambda r: _verify(r, columns, cameras), records), "Checking", count))
    names = [class_name(label) for record in records for label, _ in record.objects or ()]
    classes = {
        label: number for number, label in enumerate(dict.fromkeys([*map(class_name, declared), *sorted(set(names))]))
    }
    split_names = tuple(dict.fromkeys(split for record in records for split in record.splits))
    boxes, chains = np.concatenate([record.boxes() for record in records]), list(_chains(records))
    matrices, lags = (
        np.tile(np.eye(4, dtype="f4")[:3], (count, 1 + MOST_SWEEPS, 1, 1)),
        np.zeros((count, 1 + MOST_SWEEPS), "f4"),
    )
    for row, (record, *earlier) in enumerate(chains):
        for place, sweep in enumerate(earlier, start=1):
            matrices[row, place] = np.linalg.solve(record.pose, sweep.pose)[:3]  # type: ignore[arg-type]
            lags[row, place] = record.time - sweep.time  # type: ignore[operator]
    views = [[record.cameras.get(camera, ("", np.zeros((3, 4)))) for camera in cameras] for record in records]
    return FrameIndex(
        name,
        tuple(classes),
        tuple(columns),
        cameras,
        split_names,
        ids=np.array([record.id for record in records]),
        origins=paths([[record.origin] for record in records], 1)[:, 0],
        sequences=np.array([record.sequence for record in records]),
        splits=np.array([[split in record.splits for split in split_names] for record in records], bool),
        has_labels=np.array([record.objects is not None for record in records]),
        to_world=np.tile(np.eye(4), (count, 1, 1)),
        egos=np.zeros((count, 2)),
        racks=np.zeros((count, 0, 9)),
        clouds=paths([[record.cloud or "" for record in chain] for chain in chains], 1 + MOST_SWEEPS),
        cloud_matrices=matrices,
        lags=lags,
        images=paths([[file for file, _ in row] for row in views], len(cameras)),
        projections=np.array([[matrix for _, matrix in row] for row in views]).reshape(count, len(cameras), 3, 4),
        image_sizes=np.array([sizes for _, sizes in verified], np.int64).reshape(count, len(cameras), 2),
        frames=np.repeat(np.arange(count), [len(record.objects or ()) for record in records]),
        boxes=boxes,
        world=boxes,
        labels=np.array([classes[label] for label in names], np.int64),
        points=np.array([number for counts, _ in verified for number in counts], np.int64),
        attributes=np.full(len(boxes), -1),
        faults=tuple(fault for record in records for fault in record.faults),
    )


def _verify(record: Record, columns: Sequence[str], cameras: Sequence[str]) -> tuple[list[int], list[Sequence[int]]]:
    """The points in each box, and each image's size. A file that cannot be read becomes a fault of the record's."""
    counts, sizes = [-1] * len(record.objects or ()), dict[str, Sequence[int]].fromkeys(cameras, (0, 0))
    try:
        if record.cloud:
            points = read_points(record.cloud, columns, columns)[:, list(map(columns.index, "xyz"))]
            check_layout(record.cloud, columns)
            counts = [_count_inside(box, points) for box in record.boxes()]
    except FileError as error:
        record.fail(LIDAR, "point files that cannot be read", error.file, error.reason)
        record.cloud = None
    for camera, (file, _) in list(record.cameras.items()):
        try:
            sizes[camera] = read_image(file).shape[1::-1]
        except FileError as error:
            record.fail(camera, "images that cannot be read", error.file, error.reason)
            del record.cameras[camera]
    return counts, list(sizes.values())


def _count_inside(box: np.ndarray, points: np.ndarray) -> int:
    if not np.isfinite(box[:7]).all():
        return -1
    return int(contains(box, points[np.abs(points[:, 0] - box[0]) < box[3] + box[4]], _MARGIN).sum())


def _chains(records: list[Record]) -> Iterator[list[Record]]:
    """Each record, and the latest of its sequence that came before it."""
    timelines, chains = defaultdict(list), {}
    for record in records:
        if record.cloud and record.sequence and record.time is not None and record.pose is not None:
            timelines[record.sequence].append(record)
    for timeline in timelines.values():
        timeline.sort(key=lambda record: -record.time)  # type: ignore[operator]
        for place, record in enumerate(timeline):
            latest = timeline[place : place + 1 + MOST_SWEEPS]
            chains[record.id] = [own for own in latest if record.time - own.time <= _OLDEST]  # type: ignore[operator]
    return (chains.get(record.id, [record]) for record in records)
