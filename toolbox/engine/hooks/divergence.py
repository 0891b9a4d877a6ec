"""Reporting skipped updates, and stopping a run that has diverged."""

from torch import Tensor

from toolbox.console import log
from toolbox.engine.hooks.base import Hook, Runner, ends_epoch
from toolbox.errors import DetboxError, listing
from toolbox.structures.batch import Batch

_CHECK_EVERY = 10
_PATIENCE = 10
_FP16_PATIENCE = 30
"""The loss scale starts high, and skips an update for each halving that it needs."""


class DivergenceHook(Hook):
    priority = "HIGHEST"

    def __init__(self) -> None:
        self.reported = 0

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Batch, outputs: dict[str, Tensor]) -> None:
        if (runner.iter + 1) % _CHECK_EVERY and not ends_epoch(runner, batch_idx):
            return
        step = runner.step
        scaled = step.scaler.is_enabled()
        skipped, in_a_row = int(step.skipped), int(step.skipped_in_a_row)
        # A short run must not end, or save a whole epoch, as if nothing were wrong.
        patience = 2 if runner.iter + 1 == runner.max_iters else min(_PATIENCE, max(2, runner.updates_per_epoch))
        if in_a_row >= (_FP16_PATIENCE if scaled else patience):
            terms = listing(name for name, value in outputs.items() if not value.isfinite()) or "the gradient"
            raise DetboxError(
                f"Training diverged at iteration {runner.iter + 1}: {in_a_row} updates in a row were not finite "
                f"({terms}) at a rate of {runner.optimizer.param_groups[0]['lr']:g}, last on "
                f"{listing((meta.file for meta in data_batch.meta), 4)}. Earlier checkpoints "
                "are intact. Lower optimizer.lr, or set optimizer_config.grad_clip.max_norm or precision=fp32."
            )
        if skipped > self.reported:
            report = log.info if scaled else log.warning
            report(f"Skipped {skipped - self.reported} updates whose gradients were not finite.")
            self.reported = skipped
