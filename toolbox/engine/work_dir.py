"""A run's folder: what is in it, and the rules that keep one run from overwriting another."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from toolbox.checkpoint import load_checkpoint
from toolbox.console import log
from toolbox.errors import UserError
from toolbox.files import claim_numbered, make_dir

ROOT = Path("work_dirs")
_RUN_FILES = ("train.log", "config.py", "results.csv", "metrics.json", "weights")


@dataclass(frozen=True)
class WorkDir:
    path: Path

    @classmethod
    def newest(cls, name: str) -> "WorkDir | None":
        """The highest-numbered default folder of the config called `name`."""
        pattern = re.compile(re.escape(name) + r"(?:_(\d+))?")
        matches = filter(None, (pattern.fullmatch(log.parent.name) for log in ROOT.glob("*/train.log")))
        last = max(matches, key=lambda match: int(match[1] or 1), default=None)
        return cls(ROOT / last[0]) if last else None

    @classmethod
    def owning(cls, checkpoint: Path) -> "WorkDir | None":
        owner = cls(checkpoint.resolve().parent.parent)
        return owner if checkpoint.resolve().parent == owner.weights and owner.log.exists() else None

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    @property
    def last(self) -> Path:
        return self.weights / "last.pt"

    @property
    def best(self) -> Path:
        return self.weights / "best.pt"

    def epoch(self, number: int) -> Path:
        return self.weights / f"epoch{number}.pt"

    def epochs(self) -> list[int]:
        """The numbers of the epochs that have a checkpoint of their own."""
        matches = (re.fullmatch(r"epoch(\d+)\.pt", file.name) for file in self.weights.glob("epoch*.pt"))
        return sorted(int(match[1]) for match in matches if match)

    def require_free(self) -> None:
        if taken := next((name for name in _RUN_FILES if (self.path / name).exists()), None):
            raise UserError(
                f"{self.path} already holds a run (it has {taken}). Name another --work-dir, or continue that run "
                "with --auto-resume."
            )

    def claim(self) -> None:
        """Take a folder for a new run. Of two runs that start together, one is refused."""
        self.require_free()
        try:
            make_dir(self.path).joinpath(self.log.name).touch(exist_ok=False)
        except OSError as error:
            raise UserError(f"Cannot start a run in {self.path}: {error.strerror}. Name another --work-dir.") from None

    def rewind(self, epoch: int) -> None:
        """Set aside, never delete, what the run wrote after `epoch`."""
        later = [self.epoch(number) for number in self.epochs() if number > epoch]
        if self.last.exists() and _epoch_of(self.last) > epoch:
            later += [self.last, self.path / "results.csv"]
        if not later:
            return
        if self.best.exists() and _epoch_of(self.best) > epoch:
            later += [self.best, self.metrics]
        folder = claim_numbered(self.path / "superseded")
        for file in filter(Path.exists, later):
            file.rename(folder / file.name)
        shutil.copyfile(self.path / "config.py", folder / "config.py")
        log.info(f"What the run wrote after epoch {epoch} has been moved to {folder}")

    def adopt_best(self, other: "WorkDir", epoch: int) -> None:
        """Copy the best checkpoint of the run that this one branches from, if that came by `epoch`."""
        if other.best.exists() and other.metrics.exists() and _epoch_of(other.best) <= epoch:
            make_dir(self.weights)
            shutil.copyfile(other.best, self.best)
            shutil.copyfile(other.metrics, self.metrics)


def _epoch_of(path: Path) -> int:
    """A damaged file counts as later than any other, so it is set aside and never relied on."""
    try:
        return load_checkpoint(path).meta["epoch"]
    except UserError:
        return 2**62
