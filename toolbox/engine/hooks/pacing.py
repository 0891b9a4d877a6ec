"""Fitting a whole schedule into `runner.max_minutes`."""

import time
from typing import Any

from mmengine import dist

from toolbox.console import log
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.errors import UserError
from toolbox.hardware import wait_for
from toolbox.structures.schedule import TimedSchedule

_WINDOW = 0.02
"""The share of the run's time after which its pace is measured again."""
_EXIT_SECONDS = 0.5
_FEW_ITERS = 30


class PaceHook(Hook):
    """Measures the pace, and moves the end of the run to where the time will be up.

    What follows the last step is set aside: each hook's `closing_seconds`.
    """

    priority = "HIGHEST"

    def __init__(self, runner: Runner, schedule: TimedSchedule, minutes: float) -> None:
        self.runner, self.schedule, self.minutes = runner, schedule, minutes
        self.first_iter, self.first_fraction = 0, 0.0
        """Where this command took the run up."""
        self.due = 0
        """The iteration before which the pace is next measured."""
        self.latest = self.pace = 0.0
        """Seconds an iteration: in the last window, and as the plan assumes."""
        self.window, self.opened, self.paused = 0, 0.0, 0.0
        self.ended_within = 0.0
        """The minutes that a resumed run was given, if it had reached its end."""

    def describe(self, runner: Runner) -> str:
        return f"The run ends {self.minutes:g} minutes after its start, and its phases are shares of that time."

    def after_load_checkpoint(self, runner: Runner, **_: Any) -> None:
        done = min(0.99, runner.seconds_before / (self.minutes * 60))
        self.first_iter = self.window = runner.iter
        self.first_fraction, has_ended = done, self.ended_within >= self.minutes
        if has_ended or done == 0.99:
            log.info("The run has used up its time. To train on, raise runner.max_minutes.")
        self.schedule.replan(runner.iter, 0 if has_ended else max(2, round(runner.iter * (1 - done) / done)), done)

    def prepare(self, runner: Runner) -> None:
        if not runner.iter and (left := self._seconds_left(runner)) <= 0:
            raise UserError(
                f"runner.max_minutes={self.minutes:g} leaves no time to train: starting and one validation take "
                f"about {self.minutes * 60 - left:.0f} s. Give more minutes, or pass --no-validate."
            )

    def before_train_epoch(self, runner: Runner) -> None:
        self.opened += time.perf_counter() - self.paused

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        now = runner.iter + 1
        if now < self.due or not runner.step.updated:
            return
        wait_for(runner.process.device)
        latest = (time.perf_counter() - self.opened) / (now - self.window)
        # A step that had to warm up or compile says nothing about those to come, so the faster window counts.
        pace = max(dist.all_gather_object(min(latest, self.latest)))
        self.latest = latest
        left = self._seconds_left(runner)
        if pace or left <= 0:
            self._replan(now, round(left / pace) if left > 0 else 0, was_misled=pace < self.pace / 4)
        window = _WINDOW * self.minutes * 60 / pace if pace else 1
        self.due = now + max(1, int(min(window, (self.schedule.iters - now) / 3, now - self.first_iter)))
        self.pace, self.window, self.opened = pace, now, time.perf_counter()

    def after_train_epoch(self, runner: Runner) -> None:
        wait_for(runner.process.device)
        self.paused = time.perf_counter()

    def after_train(self, runner: Runner) -> None:
        if runner.iter < _FEW_ITERS:
            log.warning(f"Only {runner.iter} iterations fitted the time, too few to learn. Raise runner.max_minutes.")

    def state_dict(self) -> dict[str, float]:
        return {"ended_within": self.minutes * (self.runner.iter >= self.schedule.iters)}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.ended_within = state["ended_within"]

    def _replan(self, now: int, left: int, was_misled: bool) -> None:
        if left:  # up to a whole update
            left += -((now + left) % self.schedule.iters_per_epoch) % self.runner.step.cumulative_iters
        fraction = self.schedule.fraction(min(now, self.schedule.iters - 1))
        if was_misled:  # slow steps made the run seem short, and took it too far along its schedule
            done = now - self.first_iter
            fraction = min(fraction, self.first_fraction + (1 - self.first_fraction) * done / (done + left))
        self.schedule.replan(now, left, fraction)

    def _seconds_left(self, runner: Runner) -> float:
        """For training steps. The same on every rank."""
        closing = sum(hook.closing_seconds(runner) for hook in runner.hooks if hasattr(hook, "closing_seconds"))
        if runner.cfg.has_val_epochs:
            closing += runner.val_seconds or len(runner.val_dataloader) * self.pace / 3  # a step without backward
        return min(dist.all_gather_object(runner.seconds_left() - closing - _EXIT_SECONDS))
