"""Writing last.pt, best.pt and the checkpoints of single epochs."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, Literal

from mmengine import dist

from toolbox.checkpoint import Checkpoint, load_checkpoint
from toolbox.console import log
from toolbox.engine.distributed import any_rank
from toolbox.engine.hooks.base import Hook, Runner, place
from toolbox.engine.run_state import state_of
from toolbox.engine.work_dir import WorkDir
from toolbox.evaluation.scoring import figure
from toolbox.files import make_dir
from toolbox.models.weights import model_spec
from toolbox.registry import HOOKS, Positive, PositiveInt

_BEFORE_A_PAUSE = 120
"""Seconds of training that are worth a save before an epoch's evaluation."""


@HOOKS.register_module()
class CheckpointHook(Hook):
    """Writes last.pt after every epoch, and epochN.pt every `interval`, of which the newest `max_keep_ckpts` stay.

    The one from just before the last phase always stays, so that the phase can be run again. last.pt is also written
    within an epoch: every `iters` iterations, after `minutes` without a save, and when the run is interrupted. With the
    interval "end", only an interruption writes before the last epoch, and the best weights wait in memory.
    Files are written in another thread, from a copy.
    """

    priority = "VERY_LOW"

    def __init__(
        self,
        runner: Runner,
        interval: Positive | Literal["end"] | None = None,
        max_keep_ckpts: PositiveInt | None = 5,
        iters: PositiveInt | None = None,
        minutes: Positive | None = 10,
    ) -> None:
        if interval != "end":
            runner.schedule.pause_every(runner.schedule.period(interval))
        self.interval, self.max_keep_ckpts, self.iters = interval, max_keep_ckpts, iters
        self.patience = 60 * minutes if minutes and interval != "end" else math.inf
        self.best: dict[str, Any] | None = None
        """The `meta` of best.pt."""
        self.unsaved: Checkpoint | None = None
        self.seconds, self.spent = 0.0, 0.0
        """How long the last save took to write, and how long all saves have held up the run."""
        self.writer = ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None

    def describe(self, runner: Runner) -> str | None:
        if self.interval == "end":
            return None if self.iters else "Nothing is saved until the end."
        before = runner.schedule.last_phase_epoch
        is_known = 0 < before < runner.schedule.length and not runner.max_minutes
        return f"epoch{before}.pt, from just before the last phase, is kept." if is_known else None

    def closing_seconds(self, runner: Runner) -> float:
        return self.seconds

    def before_train(self, runner: Runner) -> None:
        self.folder, self.saved_at, self.saved_iter = WorkDir(runner.work_dir), time.perf_counter(), runner.iter
        # The file itself says what the best score is, so the two cannot disagree after a crash.
        if runner.process.is_main and runner.iter and self.folder.best.exists():
            self.best = load_checkpoint(self.folder.best).meta

    def between_iters(self, runner: Runner) -> None:
        if self.writing and self.writing.done():
            self.settle(runner)  # a failure shows now
        if not runner.step.updated:
            return
        # An evaluation may follow an epoch, and a launcher does not wait long for a run that it has asked to stop.
        has_ended = runner.position == runner.epoch_length
        patience = _BEFORE_A_PAUSE if has_ended and self.patience < math.inf else self.patience
        is_late, is_interrupted = any_rank(time.perf_counter() - self.saved_at > patience, runner.interrupted.is_set())
        is_due = self.iters and runner.iter // self.iters > self.saved_iter // self.iters and not has_ended
        if is_interrupted or is_late or is_due:
            self._save(runner, has_ended=False, is_kept=False)
        if is_interrupted:
            self.settle(runner)
            log.info(f"Saved after iteration {runner.iter}, in {self.folder.last}")
            dist.barrier()
            raise KeyboardInterrupt

    def after_train_epoch(self, runner: Runner) -> None:
        schedule, done = runner.schedule, runner.reached
        is_kept = self.interval != "end" and (
            done % schedule.period(self.interval) == 0 or done == schedule.last_phase_epoch
        )
        is_worth_it = self.interval != "end" and bool(schedule.unit == "epoch" or runner.scores)
        self.is_behind = not (is_kept or is_worth_it or runner.is_last_epoch)
        if runner.process.is_main and self._improves(runner):
            self.unsaved = _published(runner, has_ended=True).copy()
            self.best = self.unsaved.meta
        if not self.is_behind:
            self._save(runner, has_ended=True, is_kept=is_kept)

    def settle(self, runner: Runner) -> None:
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def after_run(self, runner: Runner) -> None:
        if runner.process.is_main:
            self.folder.previous.unlink(missing_ok=True)
        if self.best is None or "best_key" not in runner.meta:
            log.info(f"Finished without evaluation. The weights are in {self.folder.last}")
            return
        key = runner.meta["best_key"]
        score = figure((runner.final.scores.summary if runner.final else self.best["metrics"]).get(key))
        log.info(f"Best {key} {score}, at {place(runner, self.best['epoch'])}. The weights are in {self.folder.best}")

    def close(self, runner: Runner) -> None:
        self.writer.shutdown()

    def _save(self, runner: Runner, has_ended: bool, is_kept: bool) -> None:
        began, training = time.perf_counter(), state_of(runner, has_ended)
        if runner.process.is_main:
            self.settle(runner)
            checkpoint = replace(_published(runner, has_ended), training=training).copy()
            arguments = checkpoint, self.unsaved, is_kept, runner.schedule.last_phase_epoch
            self.writing, self.unsaved = self.writer.submit(self._write, *arguments), None
        self.saved_at, self.saved_iter = time.perf_counter(), runner.iter
        self.spent += self.saved_at - began

    def _write(self, checkpoint: Checkpoint, best: Checkpoint | None, is_kept: bool, before_last_phase: int) -> None:
        began = time.perf_counter()
        if best:
            self.folder.publish(best)
        if is_kept:  # first, since a run that resumes from last.pt would not come back for it
            checkpoint.save(make_dir(self.folder.weights) / "{unit}{epoch}.pt".format_map(checkpoint.meta))
        self.folder.save_last(checkpoint)
        if self.max_keep_ckpts:
            for number in set(self.folder.epochs()[: -self.max_keep_ckpts]) - {before_last_phase}:
                self.folder.epoch(number).unlink()
        self.seconds = time.perf_counter() - began

    def _improves(self, runner: Runner) -> bool:
        if runner.metrics is None:
            return False
        # The old best is weighed again, since save_best may have changed since.
        key, fitness = runner.meta["best_key"], runner.fitness
        old = self.best and (fitness.added_to(self.best["metrics"]) if fitness else self.best["metrics"])
        score, best = runner.metrics[key], old.get(key) or 0 if old else -math.inf
        # Of equal scores the later one has trained longer, unless it has stopped learning.
        return score > best or (score == best and not runner.step.skipped_in_a_row)


def _published(runner: Runner, has_ended: bool) -> Checkpoint:
    index = runner.data.indexes["train"]
    reached = {"epoch": runner.reached} if has_ended else {"epoch": runner.done, "position": runner.position}
    scores = runner.scores.record() if runner.scores else {"metrics": None}
    return Checkpoint(
        model=model_spec(runner.cfg.model, runner.data),
        weights=runner.eval_model.state_dict(),
        classes=list(index.classes),
        class_ids=list(index.class_ids),
        preprocessing=runner.data.preprocessing(),
        test_cfg=asdict(runner.cfg.test_cfg),
        plugins=runner.cfg.plugin_names,
        meta=runner.meta | reached | {"unit": runner.schedule.unit} | scores,
    )
