"""Scoring the published weights on the val split."""

import itertools
import math
import time
from collections.abc import Iterable
from typing import Any

from mmengine import dist

from toolbox.console import FILE_ONLY, log
from toolbox.engine.detection import detect_split
from toolbox.engine.distributed import on_main
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.errors import UserError, suggest
from toolbox.evaluation.coco import Backend
from toolbox.evaluation.scoring import Scorer, figure
from toolbox.registry import HOOKS
from toolbox.structures.schedule import Span

_SAMPLE_BATCHES, _GUESSING_SHARE = 8, 0.02
"""The most batches, and the most of the time, that go into guessing how long an evaluation takes."""
_MOST_OF_TIME_LEFT = 0.1
"""With `runner.max_minutes`, an evaluation before the end is left out if it would take more."""


@HOOKS.register_module()
class EvalHook(Hook):
    """Evaluates every `interval` (epochs, or a fraction of the run), throughout the last phase, and at the end.

    `save_best` names the figure that picks `best.pt`.
    """

    priority = "ABOVE_NORMAL"

    def __init__(
        self,
        runner: Runner,
        interval: Span = 1,
        metric: Any = None,
        backend: Backend = "hotcoco",
        save_best: str | None = None,
    ) -> None:
        self.interval = interval
        self.seconds = 0.0
        """How long an evaluation takes: as last measured, or else guessed."""
        self.next_guess = 0.0
        """The fraction of the run at which to guess."""
        self.scorer = Scorer(runner.data.indexes["val"], runner.data.default_metrics, metric, backend)
        self.loader = runner.data.eval_loader("val", runner.process, cached=True)
        self.key = runner.meta["best_key"] = save_best or self.scorer.main_key
        # Scoring nothing now finds any fault that would otherwise wait for the first epoch to end.
        trial = self.scorer.score({}).summary
        if self.key not in trial:
            raise UserError(f"evaluation.save_best: no metric gives {self.key!r}. {suggest(self.key, trial)}")
        if trial[self.key] is None:
            raise UserError(
                f"The val split has no objects that {self.key} could be measured on. Label some, name another "
                "split with data.val.split, or pass --no-validate."
            )

    def describe(self, runner: Runner) -> str:
        epochs = self._epochs_between(runner)
        often = f"{self.interval:.0%} of the time" if runner.max_minutes and self.interval < 1 else f"{epochs} epochs"
        when = "every epoch" if epochs == 1 else f"every {often} and throughout the last phase"
        when += ", where time allows" if runner.max_minutes else ""
        return f"Evaluation runs {when}; the highest {self.key} becomes best.pt."

    def closing_seconds(self, runner: Runner) -> float:
        if runner.max_minutes and runner.schedule.fraction(runner.iter) >= self.next_guess:
            began, allowance = time.perf_counter(), _GUESSING_SHARE * runner.max_minutes * 60
            self.seconds = self._guess_seconds(runner, began + allowance / 2)
            # Training changes the number of detections, and with it the time, so guess again if that is cheap.
            is_cheap = all(dist.all_gather_object(time.perf_counter() - began < allowance))
            self.next_guess = self.next_guess + 0.7 if is_cheap else math.inf
        return self.seconds

    def after_train_epoch(self, runner: Runner) -> None:
        done = runner.epoch + 1
        is_last = done == runner.max_epochs
        if not is_last and not self._is_due(runner):
            return
        began = time.perf_counter()
        found = self._detect(runner, self.loader, len(self.loader))
        scores = on_main(lambda: self.scorer.score(found))
        self.seconds, self.next_guess = time.perf_counter() - began, math.inf
        runner.metrics = scores.summary
        shown = {key: scores.summary[key] for key in (*self.scorer.headline_keys, self.key)}
        runner.history[-1].update(shown)
        log.info(f"Epoch {done} val: " + "  ".join(f"{key} {figure(value)}" for key, value in shown.items()))
        log.info(self.scorer.describe(scores), extra=None if is_last else FILE_ONLY)

    def _epochs_between(self, runner: Runner) -> int:
        return max(1, round(self.interval * runner.max_epochs if self.interval < 1 else self.interval))

    def _is_due(self, runner: Runner) -> bool:
        schedule, done = runner.schedule, runner.epoch + 1
        is_due = done > schedule.last_phase_epoch or done % self._epochs_between(runner) == 0
        if not runner.max_minutes:
            return is_due
        return is_due and all(dist.all_gather_object(self.seconds < _MOST_OF_TIME_LEFT * runner.seconds_left()))

    def _detect(self, runner: Runner, batches: Iterable[Any], count: int) -> dict[int, Any]:
        device, precision = runner.process.device, runner.step.precision
        return detect_split(runner.eval_model, batches, count, runner.cfg.test_cfg, device, precision)

    def _guess_seconds(self, runner: Runner, deadline: float) -> float:
        """From the first batches, of which the very first only warms up."""
        marks: list[float] = []

        def sample() -> Iterable[Any]:
            for batch in itertools.islice(self.loader, _SAMPLE_BATCHES):
                yield batch
                marks.append(time.perf_counter())
                if len(marks) > 1 and marks[-1] > deadline:
                    return

        began = time.perf_counter()
        found = self._detect(runner, sample(), _SAMPLE_BATCHES)
        if not marks:
            return 0
        batch_seconds = (marks[-1] - marks[0]) / (len(marks) - 1) if len(marks) > 1 else 0
        scoring = time.perf_counter()
        if runner.process.is_main:
            self.scorer.score(dict(zip(range(len(self.scorer.index)), itertools.cycle(found.values()))))
        return marks[0] - began + batch_seconds * (len(self.loader) - 1) + time.perf_counter() - scoring
