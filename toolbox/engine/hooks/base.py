"""The base of every hook."""

import mmengine.hooks

from toolbox.engine.runner import EpochBasedRunner

Runner = EpochBasedRunner


class Hook(mmengine.hooks.Hook):
    """mmengine's stages and priorities, with three additions.

    A hook that has `state_dict()` and `load_state_dict(state)` is saved and resumed with the run.
    """

    def describe(self, runner: Runner) -> str | None:
        """One line on what this hook will do, for the plan that is logged before training."""
        return None

    def close(self, runner: Runner) -> None:
        """Release what the hook holds. Called however the run ends."""


def ends_epoch(runner: Runner, batch_idx: int) -> bool:
    return batch_idx + 1 == runner.schedule.iters_per_epoch
