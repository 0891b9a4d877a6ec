"""The `data` section of a config, for 2D detection."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import numpy as np

from toolbox.console import log
from toolbox.data.cache import open_cache
from toolbox.data.catalog import checks
from toolbox.data.catalog.classes import ClassChoice, LabelledClasses, Renames, choose_classes, labelled_classes
from toolbox.data.catalog.cleaning import Exif, WrongSize
from toolbox.data.catalog.roles import Roles
from toolbox.data.catalog.source import Split, open_source
from toolbox.data.dataset import DataSet
from toolbox.data.framing import Framing
from toolbox.data.image_settings import Role, Side, Sides, TrainRole, framing_of
from toolbox.data.pipeline import Pipeline
from toolbox.data.sampler import TrainSampler, evaluation_batches
from toolbox.data.samples import Samples
from toolbox.data.sizing import Multiscale, Progressive, Shapes, Sizing
from toolbox.data.tiled_samples import TiledSamples, crop_owners
from toolbox.data.tiling import TileSide, Tiling
from toolbox.data.transforms import Letterbox
from toolbox.errors import UserError, listing
from toolbox.files import write_json
from toolbox.registry import DATASETS, Count, PositiveInt
from toolbox.structures.detections import View
from toolbox.structures.geometry import Size, box_sides
from toolbox.structures.problems import Problem
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

if TYPE_CHECKING:
    from toolbox.data.loader import Loader

VAL_FRACTION = 0.2


@DATASETS.register_module()
class ImageData(DataSet):
    """Labelled images: where they are, and how they become batches. docs/configs.md explains each argument."""

    kind = "images"

    def __init__(
        self,
        root: str | tuple[str, ...] | None = None,
        format: str | dict[str, Any] | None = None,
        images: str | None = None,
        classes: ClassChoice = None,
        single_class: bool | str = False,
        labelled_classes: LabelledClasses = None,
        exif: Exif = "auto",
        wrong_size: WrongSize = "skip",
        intensity_range: tuple[float, float] | None = None,
        val_fraction: Annotated[float, msgspec.Meta(ge=0, lt=1)] = VAL_FRACTION,
        split_seed: Count = 0,
        input_size: Side | Sides = 640,
        test_size: Side | Sides | None = None,
        size_divisor: PositiveInt = 32,
        multiscale: Multiscale | None = None,
        progressive: Progressive | None = None,
        rect: bool | Literal["train", "val"] = False,
        rect_margin: Count = 0,
        tile: TileSide | Tiling | None = None,
        image_weights: bool = False,
        painter: Literal["auto", "opencv", "torch"] = "auto",
        train: TrainRole = TrainRole(),
        val: Role = Role(),
        test: Role = Role(),
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        if not root:
            raise UserError("This config names no data set. Give yours with --data PATH.")
        if intensity_range and intensity_range[0] >= intensity_range[1]:
            raise ValueError("intensity_range must be [darkest, brightest].")
        self.training = framing_of(input_size, size_divisor, "input_size")
        tested = framing_of(test_size, size_divisor, "test_size") if test_size else self.training
        self.framing = replace(tested, rect=tested.turns or rect in (True, "val"), margin=rect_margin)
        self.input_size, self.test_size = self.training.size, tested.size
        sizes = (
            multiscale.sizes(self.input_size, size_divisor, self.training.turns) if multiscale else [self.input_size]
        )
        self.sizing = Sizing(sizes, multiscale.period if multiscale else 1, size_divisor, progressive)
        self.painter, self.tiling = painter, Tiling.of(tile)
        if tile and image_weights:
            raise ValueError("image_weights cannot weigh tiles. Keep one of the two.")
        self.rect, self.image_weights, self.labelled_choice = rect in (True, "train"), image_weights, labelled_classes
        self.train, self.class_choice, self.single_class = train, classes, single_class
        self.intensity_range, self.val_fraction, self.split_seed = intensity_range, val_fraction, split_seed
        letterbox = [{"type": "Letterbox"}]
        self.test_pipeline = test.pipeline or val.pipeline or letterbox
        self.pipelines = {
            "train": Pipeline(train.pipeline or letterbox, "train.pipeline"),
            "val": Pipeline(val.pipeline or letterbox, "val.pipeline"),
            "test": Pipeline(self.test_pipeline, "test.pipeline"),
        }
        spec = {"type": format.lower()} if isinstance(format, str) else format
        named = {"train": _as_list(train.split), "val": _as_list(val.split), "test": _as_list(test.split)}
        self.sources = [Roles(open_source(path, spec, images, exif, wrong_size), named) for path in _as_list(root)]
        self.roots = _as_list(root)
        self.formats = list(dict.fromkeys(source.reading.format for source in self.sources))
        self.default_metrics = ["coco", "voc"] if "voc" in self.formats else ["coco"]
        self.has_deep_images = False

    def load(self, *roles: str) -> None:
        parts = [source.for_training(roles, self.val_fraction, self.split_seed) for source in self.sources]
        for part in parts if self.train.empty == "drop" else ():
            index = part["train"].index
            if (kept := index.keep_objects(~index.crowd).has_objects()).any() and not kept.all():
                log.info(f"data.train.empty=drop leaves out {len(kept) - kept.sum()} images without objects.")
                part["train"] = part["train"].keep(kept)
        splits = self._adopt(parts, strict=True)
        index = self.indexes["train"]
        self.owners = crop_owners(index, self.tiling) if self.tiling else np.arange(len(index))
        if self.training.turns:
            self.sizing = self.sizing.turning(self._seen_sizes()[self.owners])
        elif self.rect:
            self.sizing = replace(self.sizing, shapes=Shapes.of(self._seen_sizes()[self.owners], self.input_size))
        if (self.val_fraction, self.split_seed) != (VAL_FRACTION, 0) and not any(s.held_out for s in self.sources):
            log.warning("data.val_fraction and data.split_seed have no effect here: the data has its own val split.")
        self.sizes_vary = self.sizing.varies
        for source, part in zip(self.sources, parts, strict=True):
            self.problems += source.unused()
            for role in (role for role in ("train", "val") if role in part):
                # Nothing is held out of a set of backgrounds.
                if part[role] is not source.held_out or len(part[role].index) or not len(self.indexes[role]):
                    self.problems += checks.check_labelled(role, part[role], source.reading.root)
        self.problems += checks.check_training(
            splits, self.input_size, self._seen_sizes(), self.sources[0].reading.root
        )

    def load_for_testing(self, split: str, record: Mapping[str, Any], images: bool = True) -> None:
        self.restore(record)
        held_out = record.get("held_out", ()), record.get("held_out_files", ())
        parts = [{split: source.for_testing(split, images, *held_out)} for source in self.sources]
        if not len(self._adopt(parts, strict=False)[split].index):
            self.problems.append(Problem("splits without images", self.sources[0].reading.root, split, None, "error"))

    def counts(self) -> dict[str, dict[str, int]]:
        return {
            k: {"images": len(index), "boxes": int(checks.box_counts(index).sum())} for k, index in self.indexes.items()
        }

    def overview(self) -> Iterator[str]:
        yield from (f"Data: {source.reading.format} in {source.reading.root}" for source in self.sources)
        yield checks.count_table(self.indexes)
        if self.intensity_range and self.has_deep_images:
            yield "Pixels deeper than 8 bits are scaled from {:g} to {:g}.".format(*self.intensity_range)

    def describe_sizes(self, training: bool = True) -> str:
        tiles = f", in tiles of {self.tiling.size} source pixels" if self.tiling else ""
        return f"{self.sizing.describe()}; tested at " * training + str(self.framing) + tiles

    def record(self) -> dict[str, Any]:
        held_out = [digest for s in self.sources if s.held_out for digest in s.held_out.facts["digest"].tolist()]
        own = {"intensity_range": self.intensity_range, "held_out": held_out, "most_objects": self.most_objects()}
        return super().record() | own

    def follow(self, preprocessing: Mapping[str, Any]) -> bool:
        before = self.framing, self.tiling
        self.framing, self.tiling = Framing.of(preprocessing), Tiling.of(preprocessing.get("tile"))
        return (self.framing, self.tiling) != before

    def restore(self, record: Mapping[str, Any]) -> None:
        """A model's pixels must be scaled as they were when it learnt."""
        self.intensity_range = record.get("intensity_range") or self.intensity_range

    def save(self, work_dir: Path) -> None:
        """Write split.json, if a split was made."""
        if any(source.held_out for source in self.sources):
            val = [file for s in self.sources if s.held_out for file in s.held_out.index.files.tolist()]
            write_json(work_dir / "split.json", {"train": self.indexes["train"].files.tolist(), "val": val}, indent=2)

    def preprocessing(self) -> dict[str, Any]:
        steps = {"pipeline": self.test_pipeline, "tile": self.tiling and vars(self.tiling)}
        return self.framing.record() | steps | {"intensity_range": self.intensity_range}

    def most_objects(self) -> int:
        counts = (np.bincount(index.images[~index.crowd]).max(initial=0) for index in self.indexes.values())
        return 0 if self.tiling else int(max(counts))

    def epoch_samples(self) -> int:
        return len(self.owners)

    def example_inputs(self) -> dict[str, np.ndarray]:
        return {"images": np.zeros((1, 3, *replace(self.framing, margin=0).canvas(self.test_size)[::-1]), np.uint8)}

    def largest_input_ratio(self) -> float:
        return math.prod(self.sizing.choices[-1]) / math.prod(self.test_size)

    def box_sides(self) -> np.ndarray:
        """(N, 2) the widths and heights of the objects to learn, in input pixels."""
        index = self.indexes["train"]
        sides = (
            box_sides(index.boxes) * (np.array(self.input_size) / self._seen_sizes()).min(axis=1)[index.images, None]
        )
        return sides[(sides.min(axis=1) > 0) & ~index.crowd]

    def samples(self, split: str, augmented: bool = False, seed: int = 0, cached: bool = False) -> Samples:
        """The objects of a split as a loss sees them, through the training pipeline or an evaluation one."""
        index = self.indexes[split]
        if self.train.crowd == "drop":
            index = index.keep_objects(~index.crowd)
        ignore = index.crowd | (index.difficult & (self.train.difficult == "ignore"))
        if augmented and ignore.all():
            raise UserError(
                "Every training box is a crowd or difficult. Set data.train.difficult=learn, or label more."
            )
        pipeline = self.pipelines["train" if augmented else "val" if split == "val" else "test"]
        # The cache resizes exactly as a letterbox does. Any other evaluation pipeline needs the source's pixels.
        first, *others = pipeline.steps.values() or [None]
        letterbox = first if type(first) is Letterbox and not others else None
        framing = self.training if augmented else self.framing

        def fit(size: Size) -> Size:
            return size if self.tiling else (letterbox or Letterbox()).fitted(size, framing.frame(size))

        is_cached = cached and (augmented or letterbox or self.tiling)
        cache = open_cache(index.files, index.sizes, fit, self.intensity_range, self.cache) if is_cached else None
        arguments = index, ignore, pipeline, seed, cache, self.intensity_range
        return TiledSamples(self.tiling, augmented, *arguments) if self.tiling else Samples(*arguments)

    def train_loader(
        self, schedule: Schedule, start: int, seed: int, process: Process, compiled: bool = False
    ) -> "Loader":
        from toolbox.compiling import Compiled  # reading annotations does not need torch
        from toolbox.data.device_painting import paint_batch
        from toolbox.data.loader import Loader

        samples = self.samples("train", augmented=True, seed=seed, cached=True)
        self.is_cached = samples.cache is not None
        place = (process.rank, process.world_size, start)
        sampler = TrainSampler(len(samples), self.batch_size, self.sizing, schedule, seed, *place)
        painter: Callable[..., Any] | None = None
        # Uncompiled, the torch painter would take a GPU about as long as the step does.
        if self.painter == "torch" or (self.painter == "auto" and compiled and process.on_gpu):
            painter = Compiled(paint_batch, "the painter", dynamic=True) if compiled else paint_batch
        return Loader(samples, sampler, self.worker_count(process), process, painter)

    def eval_loader(self, split: str, process: Process, cached: bool = False, view: View = View()) -> "Loader":
        from toolbox.data.loader import Loader

        samples = self.samples(split, cached=cached)
        samples.pipeline = samples.pipeline.seen_in(view)
        sizes = list(map(Size._make, samples.sizes().tolist()))
        draws = evaluation_batches(
            sizes, self.framing.scaled(view.scale), self.batch_size, process.rank, process.world_size
        )
        return Loader(samples, draws, self.worker_count(process), process)

    def first_samples(self, split: str, count: int, seed: int, last_phase: bool) -> list[Any]:
        samples = self.samples(split, augmented=split == "train", seed=seed)
        if split == "train":
            schedule = Schedule(1, -(-count // self.batch_size), int(last_phase))
            sizing = replace(self.sizing, progressive=None)
            batches = list(TrainSampler(len(samples), self.batch_size, sizing, schedule, seed))
        else:
            sizes = list(map(Size._make, samples.sizes()[:count].tolist()))
            batches = evaluation_batches(sizes, self.framing, 1, 0, 1)
        return [samples[draw] for draw in [draw for batch in batches for draw in batch][:count]]

    def _seen_sizes(self) -> np.ndarray:
        """(N, 2) of each training image, or of its tiles."""
        sizes = self.indexes["train"].sizes
        return np.minimum(sizes, self.tiling.size) if self.tiling else sizes

    def _adopt(self, parts: list[dict[str, Split]], strict: bool) -> dict[str, Split]:
        """Join the data sets role by role, and give all roles the chosen classes."""
        roles = dict.fromkeys(role for part in parts for role in part)
        joined = {role: Split.join([part[role] for part in parts if role in part]) for role in roles}
        indexes = {role: split.index for role, split in joined.items()}
        self.indexes, renames = choose_classes(indexes, self.class_choice, self.single_class, strict)
        self._mark_unlabelled(parts, renames)
        for role, index in self.indexes.items():
            # What is wrong with the test split does not stand in the way of training.
            is_aside = strict and role == "test"
            self.problems += [p._replace(severity="warning") if is_aside else p for p in index.problems]
        spans = np.concatenate([split.facts["span"] for role, split in joined.items() if role != "test" or not strict])
        self.has_deep_images = bool(np.nan_to_num(spans).any())
        if self.intensity_range and strict and not self.has_deep_images:
            log.warning("data.intensity_range has no effect here: every image has 8 bits a channel.")
        if self.intensity_range is None and self.has_deep_images:
            low, high = float(np.nanmin(spans)), float(np.nanmax(spans))
            self.intensity_range = (low, high if high > low else low + 1)
        return {role: Split(self.indexes[role], split.facts) for role, split in joined.items()}

    def _mark_unlabelled(self, parts: list[dict[str, Split]], renames: Renames) -> None:
        """Where a data set does not label a class, its images say nothing about that class."""
        classes = next(iter(self.indexes.values())).classes
        lists = ([name for split in part.values() for name in split.index.classes] for part in parts)
        declared = dict(zip(self.roots, lists, strict=True))
        by_root = dict(zip(declared, ~labelled_classes(declared, self.labelled_choice, renames, classes), strict=True))
        lacking = np.array([by_root[root] for root in self.roots])
        for root, row in by_root.items():
            if row.any():
                kind = "classes that a data set does not label, which count there as neither object nor background"
                self.problems.append(Problem(kind, root, listing(np.array(classes)[row])))
        for role, index in self.indexes.items() if lacking.any() else ():
            counts = [len(part[role].index) if role in part else 0 for part in parts]
            unlabelled = lacking.repeat(counts, axis=0)
            unlabelled[index.images, index.labels] = False
            self.indexes[role] = replace(index, unlabelled=unlabelled)


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
