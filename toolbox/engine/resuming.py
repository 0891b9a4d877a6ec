"""Finding the checkpoint that a run continues from, and checking that it is the same experiment."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from toolbox.checkpoint import Checkpoint, fetch, load_checkpoint
from toolbox.config import Config
from toolbox.config.settings import ROOM
from toolbox.config.tree import LENGTH_KEYS, differences, merge
from toolbox.console import log
from toolbox.engine.distributed import in_torchrun, is_restart, job_name
from toolbox.engine.work_dir import ROOT, Place, WorkDir, place_in, place_of
from toolbox.errors import UserError, listing
from toolbox.files import claim_numbered, copy_whole, make_dir
from toolbox.structures.index import Index
from toolbox.structures.schedule import UNITS

_LENGTHS = tuple(f"runner.{key}" for key in LENGTH_KEYS)
_INCIDENTAL = (
    *(*_LENGTHS, "data.workers_per_gpu", "data.cache", "data.painter", "data.test", "evaluation", "checkpoint_config"),
    *("log_config", "log_level", "dist_params", "compile", "deterministic", "workflow", "plugin_dir"),
    *("report", "reserve_memory", "tta", *ROOM),
)
"""Settings that may change without making a run another experiment."""
_SCORING = ("data.root", "data.format", "data.val", "data.val_fraction", "data.split_seed", "data.labelled_classes")
"""Settings that make earlier scores incomparable."""


@dataclass(frozen=True)
class Start:
    """Where a run writes, and what it continues from."""

    folder: WorkDir | None
    """None for a new default folder."""
    file: Path | None = None
    reuses_folder: bool = False
    keeps_scores: bool = False

    def take_folder(self, name: str, place: Place, stack: ExitStack) -> WorkDir:
        """It is this run's alone until the `stack` closes."""
        folder = self.folder or WorkDir(claim_numbered(ROOT / name))
        stack.callback(folder.lock().release)
        folder.rewind(place, self.keeps_scores) if self.reuses_folder else folder.claim()
        if in_torchrun():
            folder.job.write_text(job_name())
        if self.file is None:
            return folder
        if self.keeps_scores and not folder.best.exists() and (origin := WorkDir.owning(self.file)):
            _inherit_best(folder, origin, place[0])
        if not folder.last.exists():  # so that --auto-resume works even before the next epoch ends
            make_dir(folder.weights)
            copy_whole(self.file, folder.last)
        return folder


def _inherit_best(folder: WorkDir, origin: WorkDir, epoch: int) -> None:
    """Make best.pt from the best checkpoint that `origin` still has of the epochs up to `epoch`."""
    files = [origin.best, *map(origin.epoch, origin.epochs())]
    earlier = (load_checkpoint(file) for file in files if file.exists() and place_of(file)[0] <= epoch)
    scored = (checkpoint for checkpoint in earlier if checkpoint.meta["metrics"])
    if best := max(scored, key=lambda item: item.meta["metrics"][item.meta["best_key"]], default=None):
        folder.publish(replace(best, training=None))
        log.info(f"best.pt starts as epoch {best.meta['epoch']}, the best of the checkpoints that were kept.")


def find_start(cfg: Config) -> Start:
    named = WorkDir(Path(cfg.work_dir).expanduser()) if cfg.work_dir else None
    existing = named or WorkDir.newest(cfg.name)
    if cfg.auto_resume and cfg.resume_from is not None:
        raise UserError("--auto-resume and --resume-from both choose a checkpoint. Keep one of them.")
    if is_restart():  # if the failed attempt took no folder, the command is followed again as it was given
        places = [named, WorkDir.owning(Path(str(cfg.resume_from))), *map(WorkDir, ROOT.glob("*"))]
        for own in (own for own in places if own and own.job.exists() and own.job.read_text() == job_name()):
            return Start(own, own.latest(), reuses_folder=True, keeps_scores=True)
    if cfg.auto_resume and existing and (latest := existing.latest()):
        return Start(existing, latest, reuses_folder=True, keeps_scores=True)
    if cfg.auto_resume:
        log.info("There is no checkpoint to resume from yet, so the run starts afresh.")
        if existing and existing.log.exists() and (named or not existing.best.exists()):
            return Start(existing, reuses_folder=True)
    if cfg.resume_from is None:
        if named:
            named.require_free()
        return Start(named)

    file = _chosen_file(str(cfg.resume_from), existing, cfg.name)
    changes = _changes(_resumable(file), cfg)
    if "data.root" in changes and named is None and str(cfg.resume_from).isdecimal():
        raise UserError(f"The newest run, {file}, has other data ({changes['data.root']}). Name yours with --work-dir.")
    keeps_scores = not any(_is_under(key, _SCORING) for key in changes)
    is_same = all(_is_under(key, _INCIDENTAL) for key in changes)
    # Another experiment branches into a folder of its own, unless the user names this one.
    if (owner := WorkDir.owning(file)) and (named.path.resolve() == owner.path if named else is_same):
        return Start(named or owner, file, reuses_folder=True, keeps_scores=keeps_scores)
    if named:
        named.require_free()
    return Start(named, file, keeps_scores=keeps_scores)


def _chosen_file(choice: str, run: WorkDir | None, name: str) -> Path:
    if not choice.isdecimal():
        return fetch(choice)
    if run is None:
        raise UserError(f"There is no run of {name} in {ROOT} to resume. Name its folder with --work-dir.")
    if int(choice) not in run.epochs():
        raise UserError(
            f"{run.path} has no checkpoint numbered {choice}. It has those of: {listing(run.epochs(), 20) or 'none'}."
        )
    return run.epoch(int(choice))


def _resumable(file: Path) -> Checkpoint:
    checkpoint = load_checkpoint(file)
    if checkpoint.training is None:
        raise UserError(
            f"{file} holds weights only, and cannot be resumed. Resume from last.pt or epochN.pt, or start a new "
            "run from these weights with --load-from."
        )
    return checkpoint


def _changes(checkpoint: Checkpoint, cfg: Config) -> dict[str, str]:
    # A setting that the run's config does not have had its default.
    changed = differences(merge(Config({}, {}).experiment(), checkpoint.meta["config"]), cfg.experiment())
    # The weights of load_from were replaced long ago.
    return {key: f"{key}: {old!r} -> {new!r}" for key, old, new in changed if key != "load_from"}


def load_resumable(file: Path, cfg: Config, train: Index, processes: int) -> Checkpoint:
    """Open `file`, and list what has changed since it was written."""
    checkpoint, classes = _resumable(file), list(train.classes)
    if checkpoint.classes != classes:
        raise UserError(
            f"{file} was trained on {listing(checkpoint.classes)}, but this data has {listing(classes)}. "
            "To start a new run from its weights, use --load-from."
        )
    changes = _changes(checkpoint, cfg)
    fatal = [key for key in changes if _is_under(key, ("model", "optimizer.type")) and key not in ROOM]
    if cfg.auto_resume:
        fatal = [key for key in changes if not _is_under(key, _INCIDENTAL)]
    if fatal:
        raise UserError(
            f"These settings make this another experiment than {file}:\n  "
            + listing((changes[key] for key in fatal), 12, "\n  ")
            + "\nRestore them (the run's config.py has them all), or start a new run in another --work-dir."
        )
    done, position = place_in(checkpoint.meta)
    since = f" and {position} iterations" * bool(position)
    log.info(f"Resuming from {file}, after {UNITS[checkpoint.meta.get('unit', 'epoch')]} {done}{since}")
    if changes:
        log.info("Settings that have changed:\n  " + "\n  ".join(changes.values()))
    if changes.keys() & _LENGTHS:
        log.info("The run's length has changed, so its schedule is planned afresh.")
    if (before := int(checkpoint.meta["environment"]["processes"])) != processes:
        log.warning(f"The run had {before} processes and now has {processes}. Its batch, and a scaled rate, follow.")
    if (before := checkpoint.meta["data"]["images"]) != len(train):
        log.warning(f"The run had {before} training images and now has {len(train)}.")
    return checkpoint


def _is_under(key: str, prefixes: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)
