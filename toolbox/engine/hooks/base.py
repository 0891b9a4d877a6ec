"""The base of every hook."""

import mmengine.hooks

from toolbox.engine.runner import EpochBasedRunner
from toolbox.structures.schedule import UNITS

Runner = EpochBasedRunner


class Hook(mmengine.hooks.Hook):
    """mmengine's stages and priorities, with a few additions.

    A hook that has `state_dict()` and `load_state_dict(state)` is saved and resumed with the run.
    """

    is_behind = False
    """Whether the hook has left out work for the last epoch that it would do at the end of the run."""

    def describe(self, runner: Runner) -> str | None:
        """One line on what this hook will do, for the plan that is logged before training."""
        return None

    def prepare(self, runner: Runner) -> None:
        """The last chance to refuse a run before it takes a work directory."""

    def between_iters(self, runner: Runner) -> None:
        """Every hook has seen the iteration, and `runner.iter` has been raised. A run may be saved here."""

    def settle(self, runner: Runner) -> None:
        """Wait for whatever the hook does in the background. Called before `after_train`."""

    def closing_seconds(self, runner: Runner) -> float:
        """How long this hook will take after the last step, for `runner.max_minutes` to set aside."""
        return 0

    def close(self, runner: Runner) -> None:
        """Release what the hook holds. Called however the run ends."""


def ends_epoch(runner: Runner, batch_idx: int) -> bool:
    return batch_idx + 1 == runner.epoch_length


def place(runner: Runner, count: int | None = None) -> str:
    """Such as "epoch 3" or "iteration 500": by default, where this epoch ends."""
    return f"{UNITS[runner.schedule.unit]} {runner.reached if count is None else count}"
