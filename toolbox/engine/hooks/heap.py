"""Keeping freed memory for the next step, and the pages that loader workers inherit shared."""

import gc
from typing import Any

from toolbox.engine.hooks.base import Hook, Runner
from toolbox.heap import keep_freed_memory, release_freed_memory
from toolbox.structures.batch import Batch


class HeapHook(Hook):
    def __init__(self) -> None:
        self.on_cpu, self.pixels = False, 0

    def before_run(self, runner: Runner) -> None:
        gc.freeze()  # as each worker does
        self.on_cpu = runner.process.device == "cpu"
        if self.on_cpu:
            keep_freed_memory(all_of_it=True)

    def before_train_iter(self, runner: Runner, data_batch: Batch, **_: Any) -> None:
        pixels = sum(tensor.numel() for tensor in data_batch.inputs.values())
        if self.on_cpu and pixels != self.pixels:  # what was freed no longer fits what is asked for
            self.pixels = pixels
            release_freed_memory()

    def close(self, runner: Runner) -> None:
        gc.unfreeze()
        if self.on_cpu:
            keep_freed_memory(all_of_it=False)
            release_freed_memory()
