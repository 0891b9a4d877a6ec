"""Searching for better settings, with one training run for each trial."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from toolbox.apis.training import train_here
from toolbox.config import Config, load_config
from toolbox.config.files import read_config
from toolbox.config.loading import DataPaths
from toolbox.config.settings import ROOM
from toolbox.config.space import Space, default_space, parse_space, value_at
from toolbox.config.tree import as_source, differences, flattened
from toolbox.console import log, table
from toolbox.engine.hooks import Hook, Runner
from toolbox.engine.hooks.base import place
from toolbox.engine.work_dir import ROOT, WorkDir
from toolbox.errors import DetboxError, UserError, listing
from toolbox.evaluation.scoring import figure
from toolbox.extras import import_extra
from toolbox.files import claim_numbered, make_dir
from toolbox.report import run_plots
from toolbox.report.studio import Studio
from toolbox.report.tables import write_csv

_JOURNAL = "study.jsonl"
_STAGES = 10
"""Trials are compared at these many points of their runs, whose lengths may differ."""
_RANDOM_TRIALS, _UNPRUNED_TRIALS, _UNPRUNED_STAGES = 6, 4, 3
_OF_A_TRIAL = {"report": None, "checkpoint_config.interval": "end", "auto_resume": False, "resume_from": None}


def tune(
    config: str | Path,
    data: DataPaths = None,
    *,
    search: Sequence[str] = (),
    trials: int = 20,
    work_dir: str | Path | None = None,
    load_from: str | Path | None = None,
    auto_resume: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Path:
    """Search as `detbox tune` does, and return the best config's file."""
    optuna = import_extra("optuna")
    overrides = {**(cfg_options or {}), **({"load_from": load_from} if load_from else {})}

    def configured(values: Mapping[str, Any]) -> Config:
        return load_config(config, {**overrides, **values}, data)

    cfg = configured({})
    space = parse_space(search, cfg.tree()) if search else default_space(cfg.tree())
    if trials < 1 or cfg.evaluation is None:
        raise UserError("Tuning needs --trials of at least 1, and an `evaluation` that is not None.")
    for key, values in space.items():  # a mistake need not wait for the trial that meets it
        if key.partition(".")[0] == "evaluation":
            raise UserError(f"{key} decides how trials are scored, so it cannot be searched. Use --cfg-options.")
        for value in values.extremes():
            configured({key: value})
    folder = _folder(work_dir or cfg.work_dir, f"{cfg.name}_tune", auto_resume)
    try:
        with FileLock(folder / "study.lock", timeout=0), closing(Studio(folder)) as studio:
            return _Search(optuna, studio, space, configured, device).run(trials)
    except Timeout:
        raise UserError(f"Another search is running in {folder}. Name another --work-dir.") from None


def _folder(named: str | Path | None, name: str, auto_resume: bool) -> Path:
    if named is None:
        newest = WorkDir.newest(name, _JOURNAL) if auto_resume else None
        return newest.path if newest else claim_numbered(ROOT / name)
    folder = Path(named).expanduser()
    WorkDir(folder).require_free()
    if not (folder / _JOURNAL).exists() and (folder / "trials").exists():
        raise UserError(f"{folder} has a folder `trials` that is no search's. Name another --work-dir.")
    return make_dir(folder)


class _Pruning(Hook):
    def __init__(self, trial: Any, pruned: type[Exception]) -> None:
        self.trial, self.pruned, self.stage = trial, pruned, -1

    def before_train(self, runner: Runner) -> None:
        self.trial.study.set_user_attr("score", runner.meta["best_key"])

    def after_train_epoch(self, runner: Runner) -> None:
        stage = round(_STAGES * runner.iter / runner.max_iters)
        if runner.metrics and stage > self.stage and not runner.is_last_epoch:
            self.stage = stage
            self.trial.report(runner.metrics[runner.meta["best_key"]], stage)
            if self.trial.should_prune():
                raise self.pruned(f"Pruned after {place(runner)}: most trials had done better by now.")


class _Search:
    def __init__(
        self, optuna: Any, studio: Studio, space: Space, configured: Callable[..., Config], device: str | None
    ) -> None:
        self.optuna, self.studio, self.folder = optuna, studio, studio.folder
        self.space, self.configured, self.device = space, configured, device
        self.states, self.cfg, journal = optuna.trial.TrialState, configured({}), optuna.storages.journal
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        file = str(self.folder / _JOURNAL)
        self.study = optuna.create_study(
            storage=optuna.storages.JournalStorage(journal.JournalFileBackend(file, journal.JournalFileOpenLock(file))),
            study_name="detbox",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNPRUNED_STAGES),
            load_if_exists=True,
        )
        self._take_up()

    def run(self, trials: int) -> Path:
        log.info("Searching:\n  " + "\n  ".join(f"{key}: {values}" for key, values in self.space.items()))
        while (done := len(self._rows())) < trials:
            # Seeded by the count, so that a resumed search goes on as an undisturbed one would.
            seed = (self.cfg.seed + done) % 2**32
            self.study.sampler = self.optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
            self._try(self.study.ask(), done + 1, trials)
            self._write()
        self._write()
        self.studio.wait()
        if not (best := self._best()):
            raise DetboxError("No trial finished. The log of each is in its folder, under `trials`.")
        rows = sorted(self._rows(), key=lambda row: (row["state"] != "complete", -(row[self.score] or 0)))[:10]
        cells = ([figure(value) if key == self.score else value for key, value in row.items()] for row in rows)
        log.info(table([[key.removeprefix("data.train.pipeline.") for key in rows[0]], *cells]))
        log.info(
            f"The best {self.score} is {best.value:.4f}, in trial {best.user_attrs['trial']}. It was chosen on val, so "
            f"expect a little less on new images. To train with its settings:\n  detbox train {self.best_config}"
        )
        return self.best_config

    @property
    def score(self) -> str:
        return self.study.user_attrs.get("score", "score")

    @property
    def best_config(self) -> Path:
        return self.folder / "best_config.py"

    def _take_up(self) -> None:
        """Start with the config's own values, or go on with the search that the folder holds."""
        given = {"config": self.cfg.experiment(), "search": {key: str(values) for key, values in self.space.items()}}
        before = self.study.user_attrs.get("given") if self._rows() else given
        if changed := [f"{key}: {old!r} -> {new!r}" for key, old, new in differences(before, given)]:
            raise UserError(f"{self.folder} holds another search ({listing(changed, 3)}). Name another --work-dir.")
        self.study.set_user_attr("given", given)
        for unfinished in self.study.get_trials(states=[self.states.RUNNING, self.states.WAITING]):
            if unfinished.state == self.states.WAITING:
                self.study.ask()
            self.study.tell(unfinished.number, state=self.states.FAIL)
        if self._rows():
            log.info(f"Resuming the search in {self.folder}, after trial {len(self._rows())}.")
            return
        own = {key: value_at(self.cfg.tree(), key) for key in self.space}
        self.study.enqueue_trial({key: s.stored(own[key]) for key, s in self.space.items() if s.holds(own[key])})

    def _try(self, trial: Any, number: int, trials: int) -> None:
        values, began = {key: values.suggest(trial, key) for key, values in self.space.items()}, time.time()
        log.info(f"\nTrial {number} of {trials}: " + ", ".join(f"{key}={value}" for key, value in values.items()))
        folder = self.folder / "trials" / str(number)
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted attempt left
        pruning, score, state = _Pruning(trial, self.optuna.TrialPruned), None, "complete"
        try:
            cfg = self.configured(values | _OF_A_TRIAL | {"work_dir": folder})
            score = train_here(cfg, device=self.device, extra_hooks=[pruning]).metrics[self.score]
        except (self.optuna.TrialPruned, DetboxError) as error:
            if isinstance(error, UserError) and not self._rows():
                raise  # the first trial has the config's own values, so every other would fail too
            state = "failed" if isinstance(error, DetboxError) else "pruned"
            log.warning(f"Trial {number} failed. {error}") if state == "failed" else log.info(error)
        facts = {"trial": number, "state": state, "seconds": round(time.time() - began), "values": values}
        for name, value in facts.items():
            trial.set_user_attr(name, value)
        # To the sampler, a trial that diverged is one that was hopeless at once.
        self.study.tell(trial, score, self.states.COMPLETE if state == "complete" else self.states.PRUNED)

    def _rows(self) -> list[dict[str, Any]]:
        trials = self.study.get_trials(states=[self.states.COMPLETE, self.states.PRUNED])
        return [
            {key: trial.user_attrs[key] for key in ("trial", "state", "seconds")}
            | {self.score: trial.value, **trial.user_attrs["values"]}
            for trial in trials
        ]

    def _best(self) -> Any:
        return max(self.study.get_trials(states=[self.states.COMPLETE]), key=lambda trial: trial.value, default=None)

    def _write(self) -> None:
        """After every trial, so that a search can be stopped at any time. Only the best trial keeps its weights."""
        rows = self._rows()
        with self.studio.attempt("tune.csv"):
            write_csv(self.folder / "tune.csv", rows)
        if best := self._best():
            scales = {key: values.log for key, values in self.space.items()}
            self.studio.order("tune.png", run_plots.search, rows, scales, self.score)
            ran = flattened(read_config(self.folder / "trials" / str(best.user_attrs["trial"]) / "config.py").values)
            chosen = self.configured({key: ran[key] for key in ROOM if key in ran} | best.user_attrs["values"])
            self.best_config.write_text(as_source(chosen.experiment()), encoding="utf-8")
            for row in (row for row in rows if row["trial"] != best.user_attrs["trial"]):
                shutil.rmtree(self.folder / "trials" / str(row["trial"]) / "weights", ignore_errors=True)
