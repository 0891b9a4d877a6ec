"""What follows from the data unless a config sets it: the classes, the sensors and the range."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from toolbox.console import log
from toolbox.errors import UserError, listing, suggest

from ..nuscenes_facts import POINT_RANGE
from .checks import is_sound
from .index import LIDAR, FrameIndex
from .sensors import Sensors

Range = tuple[float, float, float, float, float, float]
SensorNames = str | tuple[str, ...] | None
"""`lidar`, `cameras` for all of them, or cameras by name. None is whatever the data has."""
_FENCE = 4
"""A box further than this many times the middle half's span is left outside the range, as a wrong label would be."""


def choose_classes(index: FrameIndex, choice: Sequence[str] | Mapping[str, str] | None) -> FrameIndex:
    """A list picks classes, and a dict also renames them. Names that differ only in case take the commonest."""
    counts = np.bincount(index.labels, minlength=len(index.classes))
    spellings = {index.classes[label].casefold(): index.classes[label] for label in counts.argsort(kind="stable")}
    names = {name: spellings[name.casefold()] for name in index.classes}
    if merged := [f"{name} as {first}" for name, first in names.items() if name != first]:
        log.info(f"Classes that differ only in case count as one: {listing(merged)}.")
    index = index.with_classes(names)
    if choice is None:
        return index
    if unknown := [name for name in choice if name.casefold() not in spellings]:
        raise UserError(f"data.classes: the data has no class {unknown[0]!r}. {suggest(unknown[0], index.classes)}")
    pairs = choice.items() if isinstance(choice, Mapping) else zip(choice, choice, strict=True)
    return index.with_classes({spellings[old.casefold()]: new for old, new in pairs})


def choose_range(index: FrameIndex) -> Sequence[float]:
    """The benchmark's for nuScenes. Otherwise it holds the boxes, with room to spare."""
    if index.is_nuscenes or not len(boxes := index.boxes[is_sound(index.boxes)]):
        return POINT_RANGE
    length, height = np.quantile(boxes[:, [3, 5]], 0.95, axis=0)
    first, middle, third = np.quantile(boxes[:, :3], (0.25, 0.5, 0.75), axis=0)
    near = boxes[(np.abs(boxes[:, :3] - middle) <= _FENCE * (third - first).max() + 20 * length).all(axis=1)]
    low, high = near[:, :3].min(axis=0), near[:, :3].max(axis=0)
    margin = 0.05 * (high - low) + (length, length, height)
    return [*(low - margin).round(2), *(high + margin).round(2)]


def choose_sensors(
    index: FrameIndex,
    point_range: tuple[float, ...],
    names: SensorNames,
    columns: Sequence[str] | None,
    sweeps: int,
    pad_sweeps: bool,
    input_size: int,
) -> Sensors:
    has_points = any(index.clouds[:, 0]) or any(fault.sensor == LIDAR for fault in index.faults)
    asked = [names] if isinstance(names, str) else names or [LIDAR] * has_points + ["cameras"] * bool(index.cameras)
    cameras = [camera for name in asked if name != LIDAR for camera in (index.cameras if name == "cameras" else [name])]
    if (LIDAR in asked and not has_points) or ("cameras" in asked and not cameras) or not asked:
        held = "only points" if has_points else "only images" if index.cameras else "neither points nor images"
        raise UserError(
            f"data.sensors asks for {listing(asked) or 'any'}, but the data has {held}. DETR3D reads cameras, and "
            "Object DGCNN reads points."
        )
    rest = [name for name in columns or index.columns if name not in ("x", "y", "z", *["ring"] * (not columns))]
    sensors = Sensors(
        point_range, index.columns, ("x", "y", "z", *rest) * (LIDAR in asked), sweeps, pad_sweeps, tuple(cameras)
    )
    require_sensors(sensors, index)
    if not cameras:
        return sensors
    largest = index.image_sizes[:, list(map(index.cameras.index, cameras))].max(axis=(0, 1), initial=32)
    return replace(sensors, size=tuple(np.rint(largest * min(1, input_size / largest.max())).astype(int).tolist()))


def require_sensors(sensors: Sensors, index: FrameIndex) -> None:
    for kind, wanted, held in (
        ("camera", sensors.cameras, index.cameras),
        ("point column", sensors.columns, index.columns),
    ):
        if lacking := [name for name in wanted if name not in held]:
            raise UserError(
                f"The model reads the {kind} {lacking[0]!r}, which the data lacks. {suggest(lacking[0], held)}"
            )
