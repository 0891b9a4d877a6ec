"""Scoring the published weights on the val split."""

import copy
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from mmengine import dist

from toolbox.checkpoint import Checkpoint, load_checkpoint
from toolbox.config.settings import PredictSettings
from toolbox.console import FILE_ONLY, log
from toolbox.engine.detection import Detection
from toolbox.engine.distributed import RunningMeans, on_main
from toolbox.engine.fitness import Fitness
from toolbox.engine.hooks.base import Hook, Runner, place
from toolbox.engine.records import read_meta
from toolbox.engine.step import with_total
from toolbox.engine.work_dir import WorkDir
from toolbox.evaluation.coco import Backend
from toolbox.evaluation.metric import Scores
from toolbox.evaluation.scoring import Evaluation, Scorer, figure
from toolbox.files import write_json
from toolbox.models.weights import restore_model
from toolbox.registry import HOOKS, NonNegative
from toolbox.structures.batch import Batch
from toolbox.structures.schedule import UNITS, Span

_GUESSING_SHARE = 0.02
"""The most of the time that goes into guessing how long an evaluation takes."""
_MOST_OF_TIME_LEFT = 0.1
"""With `runner.max_minutes`, an evaluation before the end is left out if it would take more."""
_NOISE = 0.005
"""How far one model's score may move between two evaluations on a GPU."""


@HOOKS.register_module()
class EvalHook(Hook):
    """Evaluates every `interval`, throughout the last phase and at the end, and then once more from best.pt.

    `save_best` names the figure that picks best.pt, or weighs several. The run stops once that has not risen for
    `patience`. With `losses`, the same forward pass also gives the validation losses.
    """

    priority = "ABOVE_NORMAL"

    def __init__(
        self,
        runner: Runner,
        interval: Span | Literal["end"] | None = None,
        metric: Any = None,
        backend: Backend = "hotcoco",
        save_best: str | dict[str, NonNegative | None] | None = None,
        patience: Span | None = None,
        losses: bool = False,
    ) -> None:
        self.interval, self.patience = interval, patience
        if interval != "end":
            runner.schedule.pause_every(runner.schedule.period(interval))
        self.losses = losses and not runner.cfg.has_val_epochs  # a val workflow fills the same columns
        self.seconds = 0.0
        """How long an evaluation takes: as last measured, or else guessed."""
        self.next_guess = 0.0
        """The fraction of the run at which to guess."""
        data, settings = runner.data, runner.cfg.test_cfg
        self.detection = Detection(settings, runner.process.device, runner.step.precision)
        most = None if data.tiling else settings.max_per_img  # it limits each tile
        self.scorer = Scorer(data.indexes["val"], data.default_metrics, metric, backend, most)
        self.loader = data.eval_loader("val", runner.process, cached=True)
        # Scoring nothing now finds any fault that would otherwise wait for the first epoch to end.
        self.fitness = Fitness(save_best or self.scorer.main_key, self.scorer.score({}).summary)
        runner.fitness, runner.meta["best_key"] = self.fitness, self.fitness.key
        if patience and interval == "end":
            log.warning("evaluation.patience has no effect here: evaluation.interval is 'end'.")

    def describe(self, runner: Runner) -> str:
        if self.interval == "end":
            return "Evaluation runs only at the end."
        count, unit = runner.schedule.period(self.interval), UNITS[runner.schedule.unit]
        is_share = runner.max_minutes and self.interval is not None and self.interval < 1
        often = f"{self.interval:.0%} of the time" if is_share else f"{count} {unit}s" if count > 1 else unit
        when = f"every {often}" + " and throughout the last phase" * (often != unit and unit == "epoch")
        when += ", where time allows" if runner.max_minutes else ""
        stop = (
            f" The run stops if that does not rise for {_epochs(self.patience, runner)} epochs."
            if self.patience
            else ""
        )
        return f"Evaluation runs {when}; the highest {self.fitness} becomes best.pt.{stop}"

    def closing_seconds(self, runner: Runner) -> float:
        if runner.max_minutes and runner.schedule.fraction(runner.iter) >= self.next_guess:
            began, allowance = time.perf_counter(), _GUESSING_SHARE * runner.max_minutes * 60
            self.seconds = self.detection.guess_seconds(
                runner.eval_model, self.loader, self.scorer, began + allowance / 2
            )
            # Training changes the number of detections, and with it the time, so guess again if that is cheap.
            is_cheap = all(dist.all_gather_object(time.perf_counter() - began < allowance))
            self.next_guess = self.next_guess + 0.7 if is_cheap else math.inf
        views = runner.cfg.tta.views() if runner.cfg.tta.at_end else []
        return (2 + sum(view.scale**2 for view in views)) * self.seconds

    def before_train(self, runner: Runner) -> None:
        self._stop_if_stalled(runner, runner.done)
        folder, now = WorkDir(runner.work_dir), runner.data.record()["val_checksum"]

        def stale_best() -> Checkpoint | None:
            meta = runner.iter and folder.best.exists() and read_meta(folder.best)
            return (
                load_checkpoint(folder.best) if meta and meta["data"].get("val_checksum") not in (None, now) else None
            )

        if best := on_main(stale_best):
            log.info("The val split has changed, so best.pt is scored on it before later epochs compete with it.")
            scores = self._evaluate(restore_model(best, folder.best), None).scores
            if runner.process.is_main:
                data = best.meta["data"] | {"val_checksum": now}
                folder.publish(replace(best, meta=best.meta | scores.record() | {"data": data}))

    def after_train_epoch(self, runner: Runner) -> None:
        self.is_behind = not runner.is_last_epoch and not self._is_due(runner)
        if self.is_behind:
            return
        began, means = time.perf_counter(), RunningMeans()

        def add_losses(batch: Batch, raw: Any) -> None:
            means.add(with_total(runner.eval_model.loss(raw, batch.targets, runner.progress)), len(batch))

        scores = self._evaluate(runner.eval_model, add_losses if self.losses else None).scores
        self.seconds, self.next_guess = time.perf_counter() - began, math.inf
        runner.scores = scores
        shown = {key: scores.summary[key] for key in (*self.scorer.headline_keys, self.fitness.key)}
        shown |= {f"val_{name}": value for name, value in means.take().items()}
        runner.history[-1].update(shown)
        brief = (f"{key} {figure(value)}" for key, value in shown.items() if not key.startswith("val_loss_"))
        log.info(f"{place(runner).capitalize()} val: " + "  ".join(brief))
        log.info(self.scorer.describe(scores), extra=FILE_ONLY)
        self._stop_if_stalled(runner, runner.reached)

    def after_train(self, runner: Runner) -> None:
        """What is reported is what the file does, so a checkpoint that does not reproduce its score shows now."""
        folder = WorkDir(runner.work_dir)
        if not (best := on_main(lambda: load_checkpoint(folder.best) if folder.best.exists() else None)):
            return
        model = restore_model(best, folder.best)
        if runner.data.follow(best.preprocessing) or best.test_cfg != vars(self.detection.settings):
            log.info("best.pt is from before the test settings changed, and is validated with its own.")
            self.detection = replace(self.detection, settings=PredictSettings(**best.test_cfg))
            self.loader = runner.data.eval_loader("val", runner.process)
        runner.final = replace(self._evaluate(model, None), epoch=best.meta["epoch"])
        scores, key = runner.final.scores, self.fitness.key
        log.info(f"best.pt, of {place(runner, best.meta['epoch'])}, validated from the file:")
        log.info(self.scorer.describe(scores))
        before, now = self.fitness.added_to(best.meta["metrics"])[key], scores.summary[key]
        if before and now is not None and abs(before - now) > _NOISE:
            log.warning(f"best.pt scores {key} {now:.4f} from its file, but scored {before:.4f} in training.")
        scores.summary = best.meta["metrics"] | scores.summary  # a hook may have added figures of its own
        if runner.process.is_main and (meta := best.meta | scores.record()) != best.meta:
            folder.publish(replace(best, meta=meta))
        if runner.cfg.tta.at_end:
            found = self.detection.of_views(model, runner.data, "val", runner.process, runner.cfg.tta.views())
            if runner.process.is_main:
                summary = self.fitness.added_to(copy.deepcopy(self.scorer).score(found).summary)
                write_json(runner.work_dir / "metrics_tta.json", summary, indent=2)
                log.info(f"With test-time augmentation, {key} is {figure(summary[key])}.")

    def _evaluate(self, model: Any, observe: Any) -> Evaluation:
        began = time.perf_counter()
        found = self.detection.of_split(model, self.loader, len(self.loader), observe)
        speed = len(self.scorer.index) / max(1e-9, time.perf_counter() - began)
        scores: Scores = on_main(partial(self.scorer.score, found))
        scores.summary = self.fitness.added_to(scores.summary)
        return Evaluation(self.scorer, found, scores, self.loader.samples, speed)

    def _is_due(self, runner: Runner) -> bool:
        if self.interval == "end":
            return False
        done, schedule = runner.reached, runner.schedule
        is_due = done > schedule.last_phase_epoch or done % schedule.period(self.interval) == 0
        if not runner.max_minutes:
            return is_due
        return is_due and all(dist.all_gather_object(self.seconds < _MOST_OF_TIME_LEFT * runner.seconds_left()))

    def _stop_if_stalled(self, runner: Runner, done: int) -> None:
        stalled = self.fitness.stalled_for(runner.history)
        if self.patience and done < runner.schedule.length and stalled >= _epochs(self.patience, runner):
            runner.is_stopping = True
            log.info(
                f"Stopping early, after {place(runner, done)}: {self.fitness.key} has not risen for {stalled:g} "
                "epochs. To train on, resume with a higher evaluation.patience, or None."
            )


def _epochs(span: Span, runner: Runner) -> int:
    return max(1, round(span * runner.max_epochs if span < 1 else span))
