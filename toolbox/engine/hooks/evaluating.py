"""Scoring the published weights on the val split."""

from typing import Any

from toolbox.console import FILE_ONLY, log
from toolbox.engine.detection import detect_split
from toolbox.engine.distributed import on_main
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.errors import UserError, suggest
from toolbox.evaluation.coco import Backend
from toolbox.evaluation.scoring import Scorer, figure
from toolbox.registry import HOOKS
from toolbox.structures.schedule import Span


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
        self.interval = max(1, round(interval * runner.max_epochs if interval < 1 else interval))
        self.scorer = Scorer(runner.data.indexes["val"], runner.data.default_metrics, metric, backend)
        self.loader = runner.data.eval_loader("val", runner.process)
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
        when = "every epoch" if self.interval == 1 else f"every {self.interval} epochs and throughout the last phase"
        return f"Evaluation runs {when}; the highest {self.key} becomes best.pt."

    def after_train_epoch(self, runner: Runner) -> None:
        done = runner.epoch + 1
        is_last = done == runner.max_epochs
        if done % self.interval and done <= runner.schedule.last_phase_epoch and not is_last:
            return
        device, precision = runner.process.device, runner.step.precision
        found = detect_split(runner.eval_model, self.loader, runner.cfg.test_cfg, device, precision)
        scores = on_main(lambda: self.scorer.score(found))
        runner.metrics = scores.summary
        shown = {key: scores.summary[key] for key in (*self.scorer.headline_keys, self.key)}
        runner.history[-1].update(shown)
        log.info(f"Epoch {done} val: " + "  ".join(f"{key} {figure(value)}" for key, value in shown.items()))
        log.info(self.scorer.describe(scores), extra=None if is_last else FILE_ONLY)
