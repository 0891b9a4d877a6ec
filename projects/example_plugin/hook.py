"""A hook watches the run. What `state_dict` returns is saved with each checkpoint."""

from typing import Any

from toolbox.engine.hooks import Hook, Runner
from toolbox.registry import HOOKS
from toolbox.structures.batch import Batch


@HOOKS.register_module()
class BoxCountHook(Hook):
    """Logs how many boxes this process has learnt from."""

    def __init__(self) -> None:
        self.boxes = 0

    def after_train_iter(self, runner: Runner, data_batch: Batch, **_: Any) -> None:
        self.boxes += int(data_batch.targets.valid.sum())

    def after_train_epoch(self, runner: Runner) -> None:
        runner.logger.info(f"BoxCountHook: {self.boxes} boxes so far")

    def state_dict(self) -> dict[str, int]:
        return {"boxes": self.boxes}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.boxes = state["boxes"]
