"""Keeping freed memory for the next step, and the pages that loader workers inherit shared."""

import ctypes
import gc
import platform
from typing import Any

from toolbox.engine.hooks.base import Hook, Runner
from toolbox.structures.batch import Batch

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_DEFAULT_MMAP_MAX = 65536


class HeapHook(Hook):
    """By default glibc hands each large tensor back to the system, and the next step pays to have it zeroed again."""

    def __init__(self) -> None:
        self.libc: Any = None
        self.pixels = 0

    def before_run(self, runner: Runner) -> None:
        gc.freeze()  # as each worker does
        if runner.process.device == "cpu" and platform.libc_ver()[0] == "glibc":
            self.libc = ctypes.CDLL(None)
            self.libc.mallopt(_MMAP_MAX, 0)
            self.libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)

    def before_train_iter(self, runner: Runner, data_batch: Batch, **_: Any) -> None:
        pixels = sum(tensor.numel() for tensor in data_batch.inputs.values())
        if self.libc and pixels != self.pixels:  # what was freed no longer fits what is asked for
            self.pixels = pixels
            self.libc.malloc_trim(0)

    def close(self, runner: Runner) -> None:
        gc.unfreeze()
        if self.libc:
            self.libc.mallopt(_MMAP_MAX, _DEFAULT_MMAP_MAX)
            self.libc.mallopt(_TRIM_THRESHOLD, 2**26)
            self.libc.malloc_trim(0)
