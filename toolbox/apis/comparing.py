"""Several runs side by side: their scores, their curves, and the settings in which they differ."""

import csv
import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbox.config import Config
from toolbox.config.tree import flattened, merge
from toolbox.console import log, table
from toolbox.engine.records import read_meta
from toolbox.engine.work_dir import ROOT, WorkDir
from toolbox.errors import FileError, UserError
from toolbox.evaluation.scoring import figure
from toolbox.files import claim_numbered, make_dir
from toolbox.report import run_plots
from toolbox.report.fonts import legible
from toolbox.report.studio import Studio
from toolbox.report.tables import write_csv

_SCORES = ("mAP", "mAP50", "NDS", "precision", "recall")
_SCORED_ON = (
    "data.root",
    "data.val.split",
    "data.classes",
    "data.single_class",
    "data.val_fraction",
    "data.split_seed",
)


@dataclass(frozen=True)
class _Run:
    scores: dict[str, Any]
    settings: dict[str, Any]
    history: list[dict[str, Any]]


def compare(runs: Sequence[str | Path], out_dir: str | Path | None = None) -> Path:
    """Log the tables, and return the folder that has compare.csv and compare.png."""
    paths = list(dict.fromkeys(Path(run).expanduser().resolve() for run in runs))
    depth = next((n for n in range(1, 99) if len({path.parts[-n:] for path in paths}) == len(paths)), 0)
    read = {"/".join(path.parts[-depth:]): _read(WorkDir(path)) for path in paths}
    keys = dict.fromkeys(key for run in read.values() for key in run.settings)
    differing = [key for key in keys if len({repr(run.settings.get(key)) for run in read.values()}) > 1]

    for key in (key for key in _SCORES[1:] if all(run.scores[key] is None for run in read.values())):
        for run in read.values():
            del run.scores[key]
    rows = [[name, *(figure(v) if k in _SCORES else v for k, v in run.scores.items())] for name, run in read.items()]
    log.info(table([["run", *next(iter(read.values())).scores], *rows]))
    settings = [[key, *(_brief(run.settings.get(key)) for run in read.values())] for key in differing]
    log.info(table([["setting", *read], *settings]) if settings else "No setting differs.")
    if unlike := [key for key in differing if key.startswith(_SCORED_ON)]:
        log.warning(f"The runs differ in {unlike[0]}, so their scores may not be comparable.")

    folder = make_dir(Path(out_dir)) if out_dir else claim_numbered(ROOT / "compare")
    with closing(Studio(folder)) as studio:
        second = next((key for key in _SCORES[1:] if key in next(iter(read.values())).scores), "mAP50")
        studio.order("compare.png", run_plots.comparison, {name: run.history for name, run in read.items()}, second)
        lines = [
            {"run": name, **run.scores, **{k: run.settings.get(k) for k in differing}} for name, run in read.items()
        ]
        with studio.attempt("compare.csv"):
            write_csv(folder / "compare.csv", lines)
        studio.wait()
    log.info(f"compare.csv and compare.png are in {folder}")
    return folder


def _read(folder: WorkDir) -> _Run:
    """The settings come from a checkpoint, since reading config.py would run it."""
    file = folder.best if folder.best.exists() else folder.latest()
    if file is None:
        raise UserError(
            f"{folder.path} holds no run with a checkpoint. Give the work directories of runs that have one."
        )
    if not (meta := read_meta(file)):
        raise FileError(file, "it is damaged, or training did not write it. Copy it again")
    history = _history(folder.path / "results.csv")
    scores = {key: (meta["metrics"] or {}).get(key) for key in _SCORES}
    best = next((row["epoch"] for row in history if row.get("iter") == meta["epoch"]), meta["epoch"])
    scores |= {"best epoch": f"{best:g}", "epochs": f"{history[-1]['epoch']:g}"}
    scores["seconds"] = round(history[-1]["seconds"])
    return _Run(scores, flattened(merge(Config({}, {}).experiment(), meta["config"])), history)


def _history(file: Path) -> list[dict[str, Any]]:
    """A spreadsheet may have saved the file again, with its own separators."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        separator = max(",;\t", key=text.partition("\n")[0].count)
        lines = csv.DictReader(io.StringIO(text), delimiter=separator)
        rows = [{key: _number(value) for key, value in line.items() if key and value} for line in lines]
        history = [row for row in rows if row.get("epoch") and row.get("seconds") is not None]
    except (OSError, ValueError, csv.Error) as error:
        raise FileError(file, f"{error}. Keep it as training wrote it, in UTF-8") from None
    if not history:
        raise FileError(file, "it has no rows with `epoch` and `seconds`. Keep it as training wrote it")
    return history


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:  # a hook may add columns of words
        return None


def _brief(value: Any) -> str:
    return legible(f"{value:g}" if isinstance(value, float) else str(value), 44)
