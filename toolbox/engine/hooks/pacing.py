"""Fitting a whole schedule into `runner.max_minutes`."""

import time
from typing import Any

from mmengine import dist

from toolbox.engine.hooks.base import Hook, Runner
from toolbox.errors import UserError
from toolbox.hardware import wait_for
from toolbox.structures.schedule import TimedSchedule

_WINDOW = 0.02
"""The share of the run's time after which its pace is measured again."""
_EXIT_SECONDS = 0.5


class PaceHook(Hook):
    """Measures the pace, and moves the end of the run to where the time will be up.

    What follows the last step is set aside: each hook's `closing_seconds`.
    """

    priority = "HIGHEST"

    def __init__(self, runner: Runner, schedule: TimedSchedule, minutes: float) -> None:
        self.schedule, self.minutes = schedule, minutes
        self.due = 0
        """The iteration of the next measurement."""
        self.pace = 0.0
        """Seconds an iteration, in the window before."""
        self.window, self.opened, self.paused = 0, 0.0, 0.0
        self.ended_within = 0.0
        """The minutes that a resumed run was given, if it had reached its end."""
        self.runner = runner

    def describe(self, runner: Runner) -> str:
        return f"The run ends {self.minutes:g} minutes after its start, and its phases are shares of that time."

    def prepare(self, runner: Runner) -> None:
        schedule, budget = self.schedule, self.minutes * 60
        if self.ended_within >= self.minutes:
            schedule.replan(runner.iter, 0)
            return
        left = self._seconds_left(runner)
        if runner.iter:
            schedule.replan(runner.iter, schedule.most_iters, min(0.99, runner.history[-1]["seconds"] / budget))
            if schedule.fraction(runner.iter) >= 1 - schedule.last_phase > 0:
                schedule.last_phase_iter = runner.iter
        elif left <= 0:
            raise UserError(
                f"runner.max_minutes={self.minutes:g} leaves no time to train: starting and one validation take "
                f"about {budget - left:.0f} s. Give more minutes, or pass --no-validate."
            )
        self.first = self.window = runner.iter
        self.due = runner.iter + 1

    def before_train_epoch(self, runner: Runner) -> None:
        self.opened += time.perf_counter() - self.paused
        if runner.iter > self.first:
            self.due = runner.iter

    def before_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if runner.iter < self.due or batch_idx % runner.step.cumulative_iters:
            return
        wait_for(runner.process.device)
        latest = (time.perf_counter() - self.opened) / (runner.iter - self.window)
        left = self._seconds_left(runner)
        # A step that had to warm up or compile says nothing about those to come, so the faster window counts.
        pace, self.pace = max(dist.all_gather_object(min(latest, self.pace))), latest
        iters = max(1, round(left / pace)) if pace else self.schedule.most_iters
        self.schedule.replan(runner.iter, iters if left > 0 else 1)
        window = _WINDOW * self.minutes * 60 / pace if pace else 1
        self.due = runner.iter + max(1, int(min(window, iters / 3, runner.iter - self.first)))
        self.window, self.opened = runner.iter, time.perf_counter()

    def after_train_epoch(self, runner: Runner) -> None:
        wait_for(runner.process.device)
        self.paused = time.perf_counter()

    def state_dict(self) -> dict[str, float]:
        return {"ended_within": self.minutes * (self.runner.iter >= self.schedule.iters)}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.ended_within = state["ended_within"]

    def _seconds_left(self, runner: Runner) -> float:
        """For training steps. The same on every rank."""
        closing = sum(hook.closing_seconds(runner) for hook in runner.hooks if hasattr(hook, "closing_seconds"))
        if any(mode == "val" for mode, _ in runner.cfg.workflow):
            closing += runner.val_seconds or len(runner.val_dataloader) * self.pace / 3  # a step without backward
        return min(dist.all_gather_object(self.minutes * 60 - runner.seconds() - closing - _EXIT_SECONDS))
