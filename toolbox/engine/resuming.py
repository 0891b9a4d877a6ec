"""Finding the checkpoint that a run continues from, and checking that it is the same experiment."""

from dataclasses import dataclass
from pathlib import Path

from toolbox.checkpoint import Checkpoint, fetch, load_checkpoint
from toolbox.config import Config
from toolbox.config.tree import differences
from toolbox.console import log
from toolbox.engine.work_dir import ROOT, WorkDir
from toolbox.errors import UserError, listing
from toolbox.files import claim_numbered

_INCIDENTAL = (
    *("runner.max_epochs", "data.workers_per_gpu", "data.cache", "data.test", "evaluation", "checkpoint_config"),
    *("log_config", "log_level", "dist_params", "compile", "deterministic", "workflow", "plugin_dir"),
)
"""Settings that may change without making a run another experiment."""


@dataclass(frozen=True)
class Start:
    """Where a run writes, and what it continues from."""

    folder: WorkDir | None
    """None for a new default folder."""
    file: Path | None = None
    reuses_folder: bool = False

    def take_folder(self, name: str, epoch: int) -> WorkDir:
        folder = self.folder or WorkDir(claim_numbered(ROOT / name))
        if self.reuses_folder:
            folder.rewind(epoch)
            return folder
        folder.claim()
        if self.file and (origin := WorkDir.owning(self.file)):
            folder.adopt_best(origin, epoch)
        return folder


def find_start(cfg: Config) -> Start:
    named = WorkDir(Path(cfg.work_dir).expanduser()) if cfg.work_dir else None
    existing = named or WorkDir.newest(cfg.name)
    if cfg.auto_resume and cfg.resume_from is not None:
        raise UserError("--auto-resume and --resume-from both choose a checkpoint. Keep one of them.")
    if cfg.auto_resume and existing and existing.last.exists():
        return Start(existing, existing.last, reuses_folder=True)
    if cfg.auto_resume:
        log.info("There is no checkpoint to resume from yet, so the run starts afresh.")
        if existing and existing.log.exists() and not any(existing.weights.glob("*.pt")):
            return Start(existing, reuses_folder=True)
    file = None if cfg.resume_from is None else _chosen_file(str(cfg.resume_from), existing, cfg.name)
    owner = WorkDir.owning(file) if file else None
    if owner and (named is None or named.path.resolve() == owner.path):
        return Start(named or owner, file, reuses_folder=True)
    if named:
        named.require_free()
    return Start(named, file)


def _chosen_file(choice: str, run: WorkDir | None, name: str) -> Path:
    if not choice.isdecimal():
        return fetch(choice)
    if run is None:
        raise UserError(f"There is no run of {name} in {ROOT} to resume. Name its folder with --work-dir.")
    if int(choice) not in run.epochs():
        raise UserError(
            f"{run.path} has no checkpoint of epoch {choice}. It has those of: {listing(run.epochs(), 20) or 'none'}."
        )
    return run.epoch(int(choice))


def load_resumable(file: Path, cfg: Config, classes: list[str]) -> Checkpoint:
    """Open `file` and list the settings that have changed since."""
    checkpoint = load_checkpoint(file)
    if checkpoint.training is None:
        raise UserError(
            f"{file} holds weights only, and cannot be resumed. Resume from last.pt or epochN.pt, or start a new "
            "run from these weights with --load-from."
        )
    if checkpoint.classes != classes:
        raise UserError(
            f"{file} was trained on {listing(checkpoint.classes)}, but this data has {listing(classes)}. "
            "To start a new run from its weights, use --load-from."
        )
    changes = {
        key: f"{key}: {old!r} -> {new!r}"
        for key, old, new in differences(checkpoint.meta["config"], cfg.experiment())
        if key != "load_from"  # its weights were replaced long ago
    }
    fatal = [key for key in changes if _is_under(key, ("model", "optimizer.type"))]
    if cfg.auto_resume:
        fatal = [key for key in changes if not _is_under(key, _INCIDENTAL)]
    if fatal:
        raise UserError(
            f"These settings make this another experiment than {file}:\n  "
            + listing((changes[key] for key in fatal), 12, "\n  ")
            + "\nRestore them (the run's config.py has them all), or start a new run in another --work-dir."
        )
    log.info(f"Resuming from {file}, after epoch {checkpoint.training['epoch']}")
    if changes:
        log.info("Settings that have changed:\n  " + "\n  ".join(changes.values()))
    if "runner.max_epochs" in changes:
        log.info("The run's length has changed, so its schedule is planned afresh.")
    return checkpoint


def _is_under(key: str, prefixes: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)
