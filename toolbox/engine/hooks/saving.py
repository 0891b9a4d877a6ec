"""Writing last.pt, best.pt and the checkpoints of single epochs."""

import math
import time
from dataclasses import asdict, replace
from typing import Any, Literal

from toolbox.checkpoint import Checkpoint, load_checkpoint
from toolbox.console import log
from toolbox.engine.hooks.base import Hook, Runner, place
from toolbox.engine.work_dir import WorkDir
from toolbox.evaluation.scoring import figure
from toolbox.files import copy_whole, make_dir
from toolbox.models.weights import model_spec
from toolbox.registry import HOOKS, Positive, PositiveInt


@HOOKS.register_module()
class CheckpointHook(Hook):
    """Writes last.pt after every epoch, and epochN.pt every `interval`, of which the newest `max_keep_ckpts` stay.

    The one from just before the last phase always stays, so that the phase can be run again. With the interval
    "end", nothing is written before the last epoch, and the best weights wait in memory.
    """

    priority = "VERY_LOW"

    def __init__(
        self, runner: Runner, interval: Positive | Literal["end"] | None = None, max_keep_ckpts: PositiveInt | None = 5
    ) -> None:
        if interval != "end":
            runner.schedule.pause_every(runner.schedule.period(interval))
        self.interval, self.max_keep_ckpts = interval, max_keep_ckpts
        self.best: dict[str, Any] | None = None
        """The `meta` of best.pt."""
        self.unsaved: Checkpoint | None = None
        self.seconds = 0.0

    def describe(self, runner: Runner) -> str | None:
        if self.interval == "end":
            return "Nothing is saved until the end."
        before = runner.schedule.last_phase_epoch
        is_known = 0 < before < runner.schedule.length and not runner.max_minutes
        return f"epoch{before}.pt, from just before the last phase, is kept." if is_known else None

    def closing_seconds(self, runner: Runner) -> float:
        return self.seconds

    def before_train(self, runner: Runner) -> None:
        self.folder = WorkDir(runner.work_dir)
        # The file itself says what the best score is, so the two cannot disagree after a crash.
        if runner.process.is_main and runner.epoch and self.folder.best.exists():
            self.best = load_checkpoint(self.folder.best).meta

    def after_train_epoch(self, runner: Runner) -> None:
        began, schedule, done = time.perf_counter(), runner.schedule, runner.reached
        is_kept = self.interval != "end" and (
            done % schedule.period(self.interval) == 0 or done == schedule.last_phase_epoch
        )
        is_worth_it = self.interval != "end" and bool(schedule.unit == "epoch" or runner.scores)
        saves = is_kept or is_worth_it or runner.is_last_epoch
        training, self.is_behind = runner.state_dict() if saves else None, not saves
        if not runner.process.is_main:
            return
        checkpoint = _published(runner)
        if self._improves(runner):
            weights = {key: value.to("cpu", copy=True) for key, value in checkpoint.weights.items()}
            self.unsaved, self.best = replace(checkpoint, weights=weights), checkpoint.meta
        if saves:
            self._save(replace(checkpoint, training=training), is_kept, schedule.last_phase_epoch)
        self.seconds = time.perf_counter() - began

    def _save(self, checkpoint: Checkpoint, is_kept: bool, before_last_phase: int) -> None:
        make_dir(self.folder.weights)
        if self.unsaved:
            self.folder.publish(self.unsaved)
            self.unsaved = None
        checkpoint.save(self.folder.last)
        if is_kept:
            copy_whole(self.folder.last, self.folder.weights / "{unit}{epoch}.pt".format_map(checkpoint.meta))
        if self.max_keep_ckpts:
            for number in set(self.folder.epochs()[: -self.max_keep_ckpts]) - {before_last_phase}:
                self.folder.epoch(number).unlink()

    def after_run(self, runner: Runner) -> None:
        if self.best is None or "best_key" not in runner.meta:
            log.info(f"Finished without evaluation. The weights are in {self.folder.last}")
            return
        key = runner.meta["best_key"]
        score = figure((runner.final.scores.summary if runner.final else self.best["metrics"]).get(key))
        log.info(f"Best {key} {score}, at {place(runner, self.best['epoch'])}. The weights are in {self.folder.best}")

    def _improves(self, runner: Runner) -> bool:
        if runner.metrics is None:
            return False
        # The old best is weighed again, since save_best may have changed since.
        key, fitness = runner.meta["best_key"], runner.fitness
        old = self.best and (fitness.added_to(self.best["metrics"]) if fitness else self.best["metrics"])
        score, best = runner.metrics[key], old.get(key) or 0 if old else -math.inf
        # Of equal scores the later one has trained longer, unless it has stopped learning.
        return score > best or (score == best and not runner.step.skipped_in_a_row)


def _published(runner: Runner) -> Checkpoint:
    index = runner.data.indexes["train"]
    return Checkpoint(
        model=model_spec(runner.cfg.model, runner.data),
        weights=runner.eval_model.state_dict(),
        classes=list(index.classes),
        class_ids=list(index.class_ids),
        preprocessing=runner.data.preprocessing(),
        test_cfg=asdict(runner.cfg.test_cfg),
        plugins=runner.cfg.plugin_names,
        meta=runner.meta
        | {
            "epoch": runner.reached,
            "unit": runner.schedule.unit,
            **(runner.scores.record() if runner.scores else {"metrics": None}),
        },
    )
