"""What the engine and the commands ask of any data set."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from toolbox.console import FILE_ONLY, log
from toolbox.errors import UserError
from toolbox.registry import Count, PositiveInt
from toolbox.structures.detections import View
from toolbox.structures.problems import Problem, describe_problems
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

if TYPE_CHECKING:
    from toolbox.data.loader import Loader

BATCH_SIZE = 8


class DataSet:
    """The `data` section of a config: where the samples are, and how they become batches.

    Each of the `indexes` has a length, `classes`, `class_ids`, `labelled`, each sample's `files` and each object's
    `labels`. Whatever else it holds is for the data set's own metric and reporter.
    """

    kind: str
    """Its name in `REPORTERS` and `INPUTS`."""
    default_metrics: Sequence[str]
    """The first also reads and writes detections.json."""
    formats: Sequence[str]
    tiling: Any = None
    sizes_vary = image_weights = is_cached = False

    def __init__(
        self,
        samples_per_gpu: PositiveInt | Literal["auto"] = BATCH_SIZE,
        workers_per_gpu: Count | Literal["auto"] = "auto",
        cache: bool | Literal["auto"] = "auto",
    ) -> None:
        self.chooses_batch = samples_per_gpu == "auto"
        """Whether `batch_size` is still to be chosen. Evaluation alone takes it as it is."""
        self.batch_size = samples_per_gpu if isinstance(samples_per_gpu, int) else BATCH_SIZE
        self.workers, self.cache = workers_per_gpu, cache
        self.indexes: dict[str, Any] = {}
        self.problems: list[Problem] = []

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Whether `check-data` should read `path` with this class, and not as labelled images."""
        return False

    def load(self, *roles: str) -> None:
        """Read and check `train`, and any of `val` and `test`, into `indexes` and `problems`."""
        raise NotImplementedError

    def load_for_testing(self, split: str, record: Mapping[str, Any], images: bool = True) -> None:
        """Read one role or named split. `record` is that of the run whose weights are tested."""
        raise NotImplementedError

    def counts(self) -> dict[str, dict[str, int]]:
        """Each split's `images` and `boxes`."""
        raise NotImplementedError

    def overview(self) -> Iterator[str]:
        """What the log says about the data, before its problems."""
        raise NotImplementedError

    def describe_sizes(self, training: bool = True) -> str:
        raise NotImplementedError

    def preprocessing(self) -> dict[str, Any]:
        """What a checkpoint needs to prepare an input as evaluation does. It holds `kind`, unless that is images."""
        raise NotImplementedError

    def example_inputs(self) -> dict[str, np.ndarray]:
        """A batch of one, of the size that evaluation has."""
        raise NotImplementedError

    def samples(self, split: str, augmented: bool = False, seed: int = 0, cached: bool = False) -> Any:
        """Gives the transformed sample of each `Draw`."""
        raise NotImplementedError

    def train_loader(
        self, schedule: Schedule, start: int, seed: int, process: Process, compiled: bool = False
    ) -> "Loader":
        """This rank's batches from iteration `start` to the end of the run. `compiled` is whether the step is."""
        raise NotImplementedError

    def eval_loader(self, split: str, process: Process, cached: bool = False, view: View = View()) -> "Loader":
        """This rank's share of a split, never augmented. It is worth caching if it is read again and again."""
        raise NotImplementedError

    def first_samples(self, split: str, count: int, seed: int, last_phase: bool) -> list[Any]:
        """The samples that a run, or for another split than `train` an evaluation, starts with."""
        raise NotImplementedError

    def describe(self, most_problems: int = 5) -> None:
        """Log the counts and the problems. Any error among them is raised, with all the others."""
        for line in self.overview():
            log.info(line)
        problems = list(dict.fromkeys(self.problems))
        if self.has_errors:
            raise UserError(f"The data cannot be used as it is.\n{describe_problems(problems, max(20, most_problems))}")
        if problems:
            log.warning(f"The data has problems.\n{describe_problems(problems, most_problems)}")
            log.info(describe_problems(problems, 1000), extra=FILE_ONLY)

    @property
    def has_errors(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)

    def model_arguments(self) -> dict[str, Any]:
        """Those that follow from the data, beside the number of classes. Checkpoints keep them in `model`."""
        return {}

    def record(self) -> dict[str, Any]:
        """What was decided from the data, for checkpoints to carry."""
        val = self.indexes.get("val")
        truth = None if val is None else zlib.crc32(val.boxes.tobytes() + val.labels.tobytes(), len(val))
        return {"batch_size": self.batch_size, "images": len(self.indexes["train"]), "val_checksum": truth}

    def restore(self, record: Mapping[str, Any]) -> None:
        """Take up what an earlier run decided."""

    def follow(self, preprocessing: Mapping[str, Any]) -> bool:
        """Evaluate as a checkpoint's `preprocessing` says, and return whether that is a change."""
        return False

    def save(self, work_dir: Path) -> None:
        """Write what belongs in a run's folder."""

    def largest_input_ratio(self) -> float:
        """The size of the largest training input, over that of `example_inputs`."""
        return 1

    def most_objects(self) -> int:
        """In one input, or 0 if the model's limits need not follow them."""
        return 0

    def epoch_samples(self) -> int:
        return len(self.indexes["train"])

    def iters_per_epoch(self, world_size: int) -> int:
        return -(-self.epoch_samples() // (self.batch_size * world_size))

    def worker_count(self, process: Process) -> int:
        if self.workers != "auto":
            return int(self.workers)
        # On a CPU the network needs the cores more than the loader does.
        return min(8, process.cores) if process.on_gpu else min(4, process.cores // 8)
