"""The `data` section of a config, for 2D detection."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

import numpy as np

from toolbox.console import log, table
from toolbox.data.cache import open_cache
from toolbox.data.catalog import Catalog, measured, merged_classes
from toolbox.data.pipeline import Pipeline, PipelineSpec
from toolbox.data.sampler import Draw, Multiscale, TrainSampler, evaluation_batches
from toolbox.data.samples import Samples
from toolbox.errors import UserError, listing, suggest
from toolbox.registry import DATASETS, FORMATS, Count, Part, PositiveInt, Spec
from toolbox.structures.geometry import Size, box_sides
from toolbox.structures.index import Index
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

if TYPE_CHECKING:
    from toolbox.data.loader import Loader


class WidthAndHeight(TypedDict):
    width: PositiveInt
    height: PositiveInt


@dataclass(frozen=True)
class Role:
    """`data.val` and `data.test`."""

    split: str | tuple[str, ...] | None = None
    """One split or several. By default it follows from the names of the data set's splits."""
    pipeline: PipelineSpec = None
    """By default a letterbox; `data.test` follows `data.val`."""


@dataclass(frozen=True)
class TrainRole(Role):
    """`data.train`."""

    crowd: Literal["ignore", "drop"] = "ignore"
    difficult: Literal["ignore", "learn"] = "ignore"


@DATASETS.register_module()
class ImageData:
    """Labelled images: where they are, and how they become batches."""

    def __init__(
        self,
        root: str | None = None,
        format: Annotated[Spec | None, Part(FORMATS)] = None,
        classes: str | tuple[str, ...] | None = None,
        input_size: PositiveInt | WidthAndHeight = 640,
        test_size: PositiveInt | WidthAndHeight | None = None,
        size_divisor: PositiveInt = 32,
        multiscale: Multiscale | None = None,
        samples_per_gpu: PositiveInt = 8,
        workers_per_gpu: Count | Literal["auto"] = "auto",
        cache: bool | Literal["auto"] = "auto",
        train: TrainRole = TrainRole(),
        val: Role = Role(),
        test: Role = Role(),
    ) -> None:
        self.input_size = _rounded(input_size, size_divisor, "input_size")
        self.test_size = _rounded(test_size, size_divisor, "test_size") if test_size else self.input_size
        self.sizes = multiscale.sizes(self.input_size, size_divisor) if multiscale else [self.input_size]
        self.size_period = multiscale.period if multiscale else 1
        self.batch_size, self.workers, self.cache = samples_per_gpu, workers_per_gpu, cache
        self.train = train
        self.roles = {"train": train, "val": val, "test": test}
        self.chosen_classes = [classes] if isinstance(classes, str) else classes
        letterbox = [{"type": "Letterbox"}]
        self.test_pipeline = test.pipeline or val.pipeline or letterbox
        self.pipelines = {
            "train": Pipeline(train.pipeline or letterbox, "train.pipeline"),
            "val": Pipeline(val.pipeline or letterbox, "val.pipeline"),
            "test": Pipeline(self.test_pipeline, "test.pipeline"),
        }
        self.catalog = Catalog(root, format)
        self.default_metrics = ["coco", "voc"] if self.catalog.format == "VOC" else ["coco"]
        self.indexes: dict[str, Index] = {}

    def load(self, *splits: str, images: bool = True) -> None:
        """Read each role or named split into `indexes`, all with one list of classes."""
        parts = {split: self.catalog.read(self._split_names(split)) for split in splits}
        classes = merged_classes(list(parts.values()))
        if self.chosen_classes:
            for name in set(self.chosen_classes).difference(classes) if "train" in splits else ():
                raise UserError(
                    f"data.classes names {name!r}, but the data set has {listing(classes, 30)}. "
                    f"{suggest(name, classes)}"
                )
            classes = {name: classes[name] for name in self.chosen_classes if name in classes}
        for split, index in parts.items():
            if not len(index):
                raise UserError(f"The {split} split of {self.catalog.root} has no images. Add some.")
            index = index.with_classes(list(classes), list(classes.values()))
            self.indexes[split] = measured(index) if images else index

    def describe(self) -> None:
        log.info(f"Data: {self.catalog.format} in {self.catalog.root}")
        rows = []
        for split, index in self.indexes.items():
            empty = len(index) - len(np.unique(index.images))
            flat = int((box_sides(index.boxes).min(axis=1) <= 0).sum())
            rows.append([split, listing(self._split_names(split)), len(index), empty, len(index.boxes), flat])
        log.info(table([["role", "splits", "images", "empty", "boxes", "without area"], *rows]))

    def describe_sizes(self) -> str:
        if len(self.sizes) == 1:
            return f"input {self.sizes[0]}, tested at {self.test_size}"
        span = f"{self.sizes[0]} to {self.sizes[-1]}"
        return f"input {span}, drawn every {self.size_period} iterations, tested at {self.test_size}"

    def preprocessing(self) -> dict[str, Any]:
        """What a checkpoint needs to prepare an image as evaluation does."""
        return {"size": list(self.test_size), "pipeline": self.test_pipeline}

    def example_inputs(self) -> dict[str, np.ndarray]:
        return {"images": np.zeros((1, 3, self.test_size.height, self.test_size.width), np.uint8)}

    def iters_per_epoch(self, world_size: int) -> int:
        return -(-len(self.indexes["train"]) // (self.batch_size * world_size))

    def training_samples(self, seed: int) -> Samples:
        index, ignore = self._targets("train")
        if ignore.all():
            raise UserError(f"The train split of {self.catalog.root} has no boxes to learn from. Label some images.")
        return Samples(index, ignore, self.pipelines["train"], seed, open_cache(index, self.input_size, self.cache))

    def train_loader(self, schedule: Schedule, start: int, seed: int, process: Process) -> "Loader":
        """This rank's batches from iteration `start` to the end of the run."""
        samples = self.training_samples(seed)
        shape = (len(samples), self.batch_size, self.sizes, self.size_period)
        return self._loader(
            samples, TrainSampler(*shape, schedule, seed, process.rank, process.world_size, start), process
        )

    def eval_loader(self, split: str, process: Process) -> "Loader":
        """This rank's share of a split, never augmented."""
        samples = Samples(*self._targets(split), self.pipelines["val" if split == "val" else "test"])
        draws = evaluation_batches(len(samples), self.batch_size, self.test_size, process.rank, process.world_size)
        return self._loader(samples, draws, process)

    def worker_count(self, process: Process) -> int:
        if self.workers != "auto":
            return int(self.workers)
        # On a CPU the network needs the cores more than the loader does.
        return min(8, process.cores) if process.on_gpu else min(4, process.cores // 8)

    def _targets(self, split: str) -> tuple[Index, np.ndarray]:
        """The objects that a loss sees, and which of them it ignores."""
        index = self.indexes[split]
        if self.train.crowd == "drop":
            index = index.keep_objects(~index.crowd)
        return index, index.crowd | (index.difficult & (self.train.difficult == "ignore"))

    def _loader(self, samples: Samples, draws: TrainSampler | list[list[Draw]], process: Process) -> "Loader":
        from toolbox.data.loader import Loader  # reading annotations does not need torch

        return Loader(samples, draws, self.worker_count(process), pin=process.on_gpu)

    def _split_names(self, split: str) -> list[str]:
        named = self.roles[split].split if split in self.roles else split
        if named:
            return [named] if isinstance(named, str) else list(named)
        if split in self.catalog.defaults:
            return self.catalog.defaults[split]
        if split != "train" and len(self.catalog.readers) == 1 and not self.catalog.defaults:
            return list(self.catalog.readers)
        raise UserError(
            f"{self.catalog.root} has no {split} split, only {listing(self.catalog.readers)}. "
            f"Name one with data.{split}.split=NAME."
        )


def _rounded(size: int | WidthAndHeight, divisor: int, key: str) -> Size:
    asked = Size(size, size) if isinstance(size, int) else Size(size["width"], size["height"])
    used = Size(*(-(-side // divisor) * divisor for side in asked))
    if used != asked:
        log.warning(f"data.{key} {asked} is rounded up to {used}, a multiple of data.size_divisor ({divisor}).")
    return used
