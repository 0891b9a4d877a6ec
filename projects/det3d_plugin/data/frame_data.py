"""The `data` section of a config, for 3D detection."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from toolbox.console import log
from toolbox.data.dataset import DataSet
from toolbox.data.formats.roles import role_of
from toolbox.data.loader import Loader
from toolbox.data.pipeline import PipelineSpec
from toolbox.data.sampler import Draw, TrainSampler
from toolbox.data.sizing import Sizing
from toolbox.errors import UserError, listing
from toolbox.files import write_json
from toolbox.registry import DATASETS, PIPELINES, Count, each, under
from toolbox.structures.detections import View
from toolbox.structures.geometry import Size
from toolbox.structures.problems import Problem
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

from ..geometry import in_range
from . import checks
from .choosing import Range, SensorNames, choose_classes, choose_range, choose_sensors, require_sensors
from .formats import FRAME_FORMATS
from .frame import Frame
from .index import MOST_SWEEPS, FrameIndex
from .roles import frames_of, held_out
from .samples import FrameSamples, balanced_order
from .sensors import KIND, Sensors


@dataclass(frozen=True)
class Role:
    split: str | tuple[str, ...] | None = None


@dataclass(frozen=True)
class TrainRole(Role):
    pipeline: PipelineSpec = None
    balanced: bool = False
    empty: Literal["keep", "drop"] = "keep"
    unknown_velocity: Literal["ignore", "zero"] = "ignore"


def open_frames(root: Path, format: str | Mapping[str, Any] | None, splits: Sequence[str]) -> FrameIndex:
    if not root.exists():
        raise UserError(f"There is no data set at {root}. Give yours with --data PATH.")
    spec = {"type": format.lower()} if isinstance(format, str) else format or {}
    known = next((name for name, kind in FRAME_FORMATS.components().items() if kind.recognises(root)), None)
    if not (known or "type" in spec):
        raise UserError(
            f"{root} holds no 3D data: no nuScenes tables, KITTI folders or JSON of frames. See docs/3d.md."
        )
    return FRAME_FORMATS.build(spec, "data.format", known).read(root.resolve(), splits)


@DATASETS.register_module()
class FrameData(DataSet):
    """Frames of points or calibrated images, with 3D boxes. docs/3d.md explains each argument."""

    kind, default_metrics = KIND, ("nuscenes",)

    def __init__(
        self,
        root: str | tuple[str, ...] | None = None,
        format: str | dict[str, Any] | None = None,
        classes: tuple[str, ...] | dict[str, str] | None = None,
        sensors: SensorNames = None,
        point_range: Range | None = None,
        point_columns: tuple[str, ...] | None = None,
        sweeps: Annotated[int, Meta(ge=0, le=MOST_SWEEPS)] = 0,
        pad_sweeps: bool = False,
        input_size: Annotated[int, Meta(ge=32, le=8192)] = 1600,
        val_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.2,
        split_seed: Count = 0,
        train: TrainRole = TrainRole(),
        val: Role = Role(),
        test: Role = Role(),
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        roots = [root] if isinstance(root, str) else list(root or ())
        if len(roots) != 1:
            raise UserError("A 3D config needs one data set. Give it with --data PATH.")
        if point_range and not np.less(point_range[:3], point_range[3:]).all():
            raise ValueError("point_range is the lowest x, y and z, and then the highest.")
        self.root, self.format, self.class_choice, self.train = Path(roots[0]).expanduser(), format, classes, train
        self.sensor_choice, self.point_range = (sensors, point_columns, sweeps, pad_sweeps, input_size), point_range
        self.val_fraction, self.split_seed, self.held_out = val_fraction, split_seed, list[str]()
        splits = {"train": train.split, "val": val.split, "test": test.split}
        self.named = {role: [names] if isinstance(names, str) else list(names or ()) for role, names in splits.items()}
        with under("train.pipeline"):
            self.pipeline = {name: PIPELINES.build(spec, name) for name, spec in each(train.pipeline or [])}

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(kind.recognises(path) for kind in FRAME_FORMATS.components().values())

    def load(self, *roles: str) -> None:
        index = self._open([name for role in roles for name in self.named[role]])
        masks = {role: frames_of(index, role, self.named) for role in ("train", "val", "test")}
        if (unused := (masks["train"] | masks["val"]) & ~index.has_labels).any():
            self._note("frames without labels, which are left out", listing(index.ids[unused]))
        if (unused := ~np.any(list(masks.values()), axis=0)).any() and not any(self.named.values()):
            splits = listing(itertools.compress(index.split_names, index.splits[unused].any(axis=0))) or "none"
            self._note("frames in no split that is used", f"{listing(index.ids[unused], 4)}, of the splits: {splits}")
        masks |= {role: masks[role] & index.has_labels for role in ("train", "val")}
        if not masks["val"].any():
            masks["val"] = held_out(index, masks["train"], self.val_fraction, self.split_seed)
            masks["train"], self.held_out = masks["train"] & ~masks["val"], index.ids[masks["val"]].tolist()
        if "val" in roles and (both := np.isin(index.files[masks["val"]], index.files[masks["train"]]).sum()):
            self._note("frames in both train and val, which flatter the score", f"{both} of them")
        self.indexes = {role: index.keep_frames(masks[role]) for role in roles if role != "test" or masks[role].any()}
        self._choose_sensors(index.keep_frames(masks["train"]) if masks["train"].any() else index)
        for role, own in self.indexes.items():
            found = checks.check_split(role, own, self.sensors, reads_files=True)
            self.problems += [p._replace(severity="warning") if role == "test" else p for p in found]
            if role != "test" and not in_range(self._learnt(own).boxes, self.sensors.point_range).any():
                other = next((name for name in index.split_names if role_of(name) != role), "NAME")
                remedy = f"Label some, or name another split, as with --cfg-options data.{role}.split={other}"
                if len(own.boxes):
                    remedy = "Check that boxes and sensors share one frame and unit, and the points' columns"
                self._note(
                    "splits without boxes", f"{role} has {len(own)} frames, and no box to use. {remedy}", "error"
                )

    def load_for_testing(self, split: str, record: Mapping[str, Any], images: bool = True) -> None:
        index = self._open(self.named.get(split) or [split])
        mask, pool = frames_of(index, split, self.named), frames_of(index, "train", self.named) & index.has_labels
        if split in ("train", "val") and pool.any() and not index.has_labels[frames_of(index, "val", self.named)].any():
            val = np.isin(index.ids, record.get("held_out", [])) & pool
            val = val if val.any() else held_out(index, pool, self.val_fraction, self.split_seed)
            mask = val if split == "val" else pool & ~val
        self.indexes = {split: index.keep_frames(mask & index.has_labels if index.has_labels[mask].any() else mask)}
        if not mask.any():
            raise UserError(f"The data has no {split} frames. Its splits are: {listing(index.split_names)}.")
        self._choose_sensors(index, images)
        self.restore(record)
        self.problems += checks.check_split(split, self.indexes[split], self.sensors, images)

    def counts(self) -> dict[str, dict[str, int]]:
        return {role: {"images": len(index), "boxes": len(index.boxes)} for role, index in self.indexes.items()}

    def overview(self) -> Iterator[str]:
        yield f"Data: {self.formats[0]} in {self.root}, with {self.describe_sizes()}"
        if self.held_out:
            yield f"The data has no val split, so {len(self.held_out)} frames are held out."
        yield checks.count_table(self.indexes)

    def describe_sizes(self, training: bool = True) -> str:
        sensors = self.sensors
        parts = [f"points of {', '.join(sensors.columns)} and {sensors.sweeps} sweeps"] * bool(sensors.columns)
        parts += [f"{len(sensors.cameras)} cameras at {Size(*sensors.size)}"] * bool(sensors.cameras)
        spans = zip("xyz", sensors.point_range, sensors.point_range[3:], strict=False)
        return f"{' and '.join(parts) or 'no sensors read'}, for " + ", ".join(
            f"{axis} {low:g} to {high:g} m" for axis, low, high in spans
        )

    def model_arguments(self) -> dict[str, Any]:
        return self.sensors.model_arguments()

    def preprocessing(self) -> dict[str, Any]:
        return self.sensors.record()

    def record(self) -> dict[str, Any]:
        return super().record() | {"held_out": self.held_out, "sensors": self.sensors.record()}

    def restore(self, record: Mapping[str, Any]) -> None:
        """A model reads the sensors that it learnt from, over the same range."""
        if "sensors" in record:
            self.sensors, asked = Sensors.of(record["sensors"]), self.sensors
            if self.point_range and asked.point_range != self.sensors.point_range:
                log.warning("data.point_range has no effect here: a model keeps the range that it learnt over.")
            require_sensors(self.sensors, next(iter(self.indexes.values())))

    def save(self, work_dir: Path) -> None:
        if self.held_out:
            write_json(work_dir / "split.json", {"train": self.indexes["train"].ids.tolist(), "val": self.held_out}, 2)

    def example_inputs(self) -> dict[str, np.ndarray]:
        batch = self.sensors.stack([self.sensors.read(self.indexes["train"], 0)])
        return {name: tensor.numpy() for name, tensor in batch.inputs.items()}

    def epoch_samples(self) -> int:
        return len(self.samples("train", augmented=True))

    def samples(self, split: str, augmented: bool = False, seed: int = 0, cached: bool = False) -> FrameSamples:
        index = self._learnt(self.indexes[split])
        order = np.arange(len(index))
        if augmented:
            near = index.keep_objects(in_range(index.boxes, self.sensors.point_range))
            order = np.unique(near.frames) if self.train.empty == "drop" else order
            order = balanced_order(near, seed) if self.train.balanced else order
        samples = FrameSamples(index, self.sensors, self.pipeline if augmented else {}, order, seed)
        if cached:
            samples.cache_images(self.cache)
        return samples

    def train_loader(
        self, schedule: Schedule, start: int, seed: int, process: Process, compiled: bool = False
    ) -> Loader:
        samples = self.samples("train", augmented=True, seed=seed, cached=True)
        self.is_cached = samples.cache is not None or not self.sensors.cameras
        sampler = self._sampler(samples, schedule, process.rank, process.world_size, start)
        return Loader(samples, sampler, self.worker_count(process), process, stack=self.sensors.stack)

    def eval_loader(self, split: str, process: Process, cached: bool = False, view: View = View()) -> Loader:
        if view != View():
            raise UserError("Test-time augmentation is for 2D detectors. Leave out --tta and tta.at_end.")
        samples = self.samples(split, cached=cached)
        draws = [Draw(i, i, Size(*self.sensors.size), True) for i in range(len(samples))]
        batches = [draws[start : start + self.batch_size] for start in range(0, len(draws), self.batch_size)]
        own = batches[process.rank :: process.world_size]
        return Loader(samples, own, self.worker_count(process), process, stack=self.sensors.stack)

    def first_samples(self, split: str, count: int, seed: int, last_phase: bool) -> list[Frame]:
        samples = replace(self.samples(split, augmented=split == "train", seed=seed), shows_all=True)
        draws = [Draw(i, i, Size(*self.sensors.size), True) for i in range(len(samples))]
        if split == "train":
            schedule = Schedule(1, -(-count // self.batch_size), int(last_phase))
            draws = [draw for batch in self._sampler(samples, schedule) for draw in batch]
        return [samples[draw] for draw in draws[:count]]

    def _sampler(self, samples: FrameSamples, schedule: Schedule, *place: Any) -> TrainSampler:
        sizing = Sizing([Size(*self.sensors.size)])
        return TrainSampler(len(samples), self.batch_size, sizing, schedule, samples.seed, *place)

    def _open(self, splits: Sequence[str]) -> FrameIndex:
        index = open_frames(self.root, self.format, splits)
        self.formats = [index.format]
        return choose_classes(index, self.class_choice)

    def _choose_sensors(self, index: FrameIndex, are_read: bool = True) -> None:
        point_range = tuple(map(float, self.point_range or choose_range(index)))
        self.sensors = choose_sensors(index, point_range, *self.sensor_choice) if are_read else Sensors(point_range)
        used = ("lidar",) * bool(self.sensors.columns) + ("camera",) * bool(self.sensors.cameras)
        self.indexes = {role: replace(own, used=used) for role, own in self.indexes.items()}

    def _learnt(self, index: FrameIndex) -> FrameIndex:
        """With the objects, and the velocities, that a loss sees."""
        index = index.keep_objects(~np.any(list(checks.unlearnable(index, self.sensors).values()), axis=0))
        if self.train.unknown_velocity == "zero" or np.isnan(index.boxes[:, 7:]).all():
            return replace(index, boxes=np.nan_to_num(index.boxes))
        return index

    def _note(self, kind: str, message: str, severity: Any = "warning") -> None:
        self.problems.append(Problem(kind, os.fspath(self.root), message, None, severity))
