"""A run's folder: what is in it, and the rules that keep one run from overwriting another."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from toolbox.console import log
from toolbox.engine.records import read_meta
from toolbox.errors import UserError
from toolbox.files import claim_numbered, make_dir, write_json

if TYPE_CHECKING:
    from toolbox.checkpoint import Checkpoint

ROOT = Path("work_dirs")
Place = tuple[int, int]
"""The epochs, or iterations, that are done, and the iterations since."""
_LOCK_SECONDS = 7
_RUN_FILES = ("train.log", "config.py", "results.csv", "metrics.json", "split.json", "weights")


@dataclass(frozen=True)
class WorkDir:
    path: Path

    @classmethod
    def newest(cls, name: str, marker: str = "train.log") -> "WorkDir | None":
        """The highest-numbered default folder of the config called `name` that has the file `marker`."""
        pattern = re.compile(re.escape(name) + r"(?:_(\d+))?")
        matches = filter(None, (pattern.fullmatch(log.parent.name) for log in ROOT.glob(f"*/{marker}")))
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
    def job(self) -> Path:
        """Names the launcher whose ranks took this folder."""
        return self.path / ".job"

    @property
    def config(self) -> Path:
        return self.path / "config.py"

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
    def previous(self) -> Path:
        """What last.pt held before, while a run is under way."""
        return self.weights / "previous.pt"

    @property
    def best(self) -> Path:
        return self.weights / "best.pt"

    def epoch(self, number: int) -> Path:
        return self._numbered()[number]

    def epochs(self) -> list[int]:
        """The numbers of the epochs, or in a run that counts those the iterations, that have a checkpoint."""
        return sorted(self._numbered())

    def _numbered(self) -> dict[int, Path]:
        matches = ((re.fullmatch(r"(?:epoch|iter)(\d+)\.pt", file.name), file) for file in self.weights.glob("*.pt"))
        return {int(match[1]): file for match, file in matches if match}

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

    def lock(self) -> FileLock:
        """Held until it is released, or the process ends. A killed run's loader workers keep it a few seconds more."""
        try:
            (lock := FileLock(make_dir(self.path) / ".lock", _LOCK_SECONDS)).acquire()
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Stop it first, or name another --work-dir.") from None
        except OSError as error:
            raise UserError(f"Cannot start a run in {self.path}: {error.strerror}. Name another --work-dir.") from None
        for leftover in (*self.path.glob(".*.tmp"), *self.weights.glob(".*.tmp")):
            leftover.unlink()
        return lock

    def latest(self) -> Path | None:
        """The checkpoint to go on from: the newest that is whole."""
        files = [file for file in (self.last, self.previous, *map(self.epoch, self.epochs()[::-1])) if file.exists()]
        for file in files:
            if read_meta(file):
                if file != files[0]:
                    log.warning(f"{files[0]} is damaged, so the run goes on from {file.name}, the save before it.")
                return file
        if files:
            raise UserError(f"Every checkpoint in {self.weights} is damaged. Start afresh in another --work-dir.")
        return None

    def rewind(self, place: Place, keeps_best: bool) -> None:
        """Set aside, never delete, what the run wrote after `place`, and its best unless that still counts."""
        later = [self.epoch(number) for number in self.epochs() if number > place[0]]
        later += [file for file in (self.last, self.previous) if file.exists() and place_of(file) > place]
        later += [self.path / "results.csv"] * (self.last in later)
        if self.best.exists() and (not keeps_best or place_of(self.best) > place):
            later += [self.best, self.metrics]
        if later:
            folder = claim_numbered(self.path / "superseded")
            for file in filter(Path.exists, [*later, self.config]):
                file.rename(folder / file.name)
            log.info(f"What the resumed run would replace has been moved to {folder}")

    def save_last(self, checkpoint: "Checkpoint") -> None:
        make_dir(self.weights)
        checkpoint.save(self.last, self.previous)

    def publish(self, best: "Checkpoint") -> None:
        make_dir(self.weights)
        best.save(self.best)
        write_json(self.metrics, best.meta["metrics"], indent=2)


def place_in(meta: Mapping[str, Any]) -> Place:
    return meta["epoch"], meta.get("position", 0)


def place_of(path: Path) -> Place:
    """A damaged file counts as later than any other, so it is set aside and never relied on."""
    return place_in(meta) if (meta := read_meta(path)) else (2**62, 0)
