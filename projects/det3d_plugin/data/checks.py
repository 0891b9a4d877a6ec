"""What is wrong with a split of frames, and its counts."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from toolbox.console import table
from toolbox.files import signature
from toolbox.structures.problems import Problem

from ..geometry import corners_of, in_range
from ..nuscenes_facts import CAMERAS
from .index import LIDAR, FrameIndex
from .points import size_fault
from .sensors import Sensors


def is_sound(boxes: np.ndarray) -> np.ndarray:
    return np.isfinite(boxes[:, :7]).all(axis=1) & (boxes[:, 3:6] > 0).all(axis=1) & ~np.isinf(boxes[:, 7:]).any(axis=1)


def unlearnable(index: FrameIndex, sensors: Sensors) -> dict[str, np.ndarray]:
    """For each reason, the objects that training leaves out."""
    reasons = {"without points": (index.points == 0) & (bool(sensors.columns) or index.is_nuscenes)}
    if not sensors.columns and tuple(sensors.cameras) != CAMERAS:
        reasons["in no camera"] = ~_is_seen(index, sensors)
    return reasons


def check_split(role: str, index: FrameIndex, sensors: Sensors, reads_files: bool) -> Iterator[Problem]:
    used, ids = (
        {"", *sensors.cameras, *[LIDAR] * bool(sensors.columns)} if reads_files else {""},
        set(index.ids.tolist()),
    )
    faults = [fault for fault in index.faults if fault.sensor in used and fault.frame in ids]
    yield from (Problem(fault.kind, fault.file, fault.message, None, "error") for fault in faults)
    for row in np.flatnonzero(~is_sound(index.boxes)):
        frame, kind = index.frames[row], "boxes that are not finite, or have no size"
        reason = f"frame {index.ids[frame]}, {index.classes[index.labels[row]]}: {index.world[row, :7].tolist()}"
        yield Problem(kind, os.fsdecode(index.origins[frame]), reason, None, "error")
    if not reads_files or not len(index):
        return
    yield from _files(role, index, sensors, {fault.frame for fault in faults})
    masks = {"out of range (data.point_range)": ~in_range(index.boxes, sensors.point_range)} | unlearnable(
        index, sensors
    )
    for reason, mask in masks.items():
        if mask.any():
            frame, share = index.frames[mask.argmax()], f"{mask.sum()} of {len(mask)} in {role}"
            first = f"{share}, the first in frame {index.ids[frame]}"
            yield Problem(f"boxes {reason}, which are not learnt", os.fsdecode(index.origins[frame]), first)


def _files(role: str, index: FrameIndex, sensors: Sensors, named: set[str]) -> Iterator[Problem]:
    """`named` are the frames whose faults have been reported."""
    cameras, absent = [index.cameras.index(name) for name in sensors.cameras], 0
    clouds = index.clouds[:, : 1 + sensors.sweeps] if sensors.columns else index.clouds[:, :0]
    for name, origin, chain, images in zip(index.ids, index.origins, clouds, index.images[:, cameras], strict=True):
        lacks = "points" if len(chain) and not chain[0] else "image" if cameras and not any(images) else None
        if lacks and name not in named:
            yield Problem("frames without their sensors", os.fsdecode(origin), f"{name} has no {lacks}", None, "error")
        for place, file in enumerate(map(os.fsdecode, (*chain, *images))):
            size, is_sweep = signature(file)[0] if file else -1, 0 < place < len(chain)
            absent += is_sweep and size < 0
            if file and not is_sweep and size < 0:
                yield Problem("missing sensor files", file, "", None, "error")
            elif size >= 0 and file.lower().endswith(".bin") and (fault := size_fault(size, index.columns)):
                yield Problem("point files that cannot be read", file, fault, None, "error")
    if absent:
        count = f"{absent} of the {len(index) * sensors.sweeps} in {role}"
        remedy = "; a frame with none repeats its own points" * sensors.pad_sweeps
        yield Problem("absent sweeps (data.sweeps)", os.fsdecode(index.origins[0]), count + remedy)
    is_usable = np.abs(np.linalg.det(np.nan_to_num(index.projections[:, cameras, :, :3]))) > 1e-6
    is_usable &= np.isfinite(index.projections[:, cameras]).all(axis=(2, 3)) & index.image_sizes[:, cameras].all(axis=2)
    for frame, camera in np.argwhere((index.images[:, cameras] != b"") & ~is_usable):
        file, reason = (
            os.fsdecode(index.images[frame, cameras[camera]]),
            "its projection is singular, or it has no size",
        )
        yield Problem("calibrations that cannot be used", file, reason, None, "error")


def _is_seen(index: FrameIndex, sensors: Sensors) -> np.ndarray:
    """Whether the centre or a corner is in a picture."""
    boxes, seen = np.nan_to_num(index.boxes, posinf=0, neginf=0), np.zeros(len(index.boxes), bool)
    points = np.concatenate([corners_of(boxes), boxes[:, None, :3]], axis=1)
    for camera in map(index.cameras.index, sensors.cameras):
        matrices, sizes = index.projections[index.frames, camera], index.image_sizes[index.frames, camera, None]
        scaled = points @ matrices[:, :, :3].transpose(0, 2, 1) + matrices[:, None, :, 3]
        seen |= ((scaled[..., :2] > 0) & (scaled[..., :2] < sizes * scaled[..., 2:])).all(axis=2).any(axis=1)
    return seen


def count_table(indexes: Mapping[str, FrameIndex]) -> str:
    classes = next(iter(indexes.values())).classes
    columns: list[list[object]] = [["class", *classes, "(all)"]]
    for role, index in indexes.items():
        frames = [len(np.unique(index.frames[index.labels == label])) for label in range(len(classes))]
        columns.append([f"{role} frames", *frames, len(index)])
        columns.append([f"{role} boxes", *np.bincount(index.labels, minlength=len(classes)), len(index.labels)])
    return table(list(zip(*columns, strict=True)))
