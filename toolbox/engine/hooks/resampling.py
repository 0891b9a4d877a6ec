"""`data.image_weights`: drawing images with rare or badly learnt classes more often."""

import numpy as np

from toolbox.engine.hooks.base import Hook, Runner
from toolbox.structures.index import Index

_LEAST_NEED = 0.01
"""So that a class that is learnt perfectly is not forgotten."""


class ImageWeightsHook(Hook):
    """The loader starts afresh at each epoch, so what it had fetched ahead does not depend on its workers."""

    def __init__(self) -> None:
        self.precisions: list[float] | None = None
        """Each class's AP in the last evaluation."""

    def describe(self, runner: Runner) -> str:
        return "Images are drawn more often the rarer their classes are, and the lower their last AP."

    def before_train_epoch(self, runner: Runner) -> None:
        runner.train_dataloader.draws.reweigh(image_chances(runner.data.indexes["train"], self.precisions), runner.iter)
        runner.batches = iter(runner.train_dataloader)

    def after_train_epoch(self, runner: Runner) -> None:
        if runner.scores:
            self.precisions = np.nan_to_num(runner.scores.per_class["AP"]).tolist()

    def state_dict(self) -> dict[str, list[float] | None]:
        return {"precisions": self.precisions}

    def load_state_dict(self, state: dict[str, list[float] | None]) -> None:
        self.precisions = state["precisions"]


def image_chances(index: Index, precisions: list[float] | None) -> np.ndarray:
    """(N,) each object weighs (1 - AP)² over the number in its class. An image without any keeps its even chance."""
    index = index.keep_objects(~index.crowd)
    needs = np.maximum((1 - np.array(precisions or 0.0)) ** 2, _LEAST_NEED)
    class_weights = needs / np.bincount(index.labels, minlength=len(index.classes)).clip(min=1)
    weights = np.bincount(index.images, class_weights[index.labels], len(index))
    weights[weights == 0] = weights[weights > 0].mean()
    return weights / weights.sum()
