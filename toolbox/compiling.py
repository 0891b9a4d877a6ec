"""torch.compile, where it pays and for as long as it works."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from toolbox.console import FILE_ONLY, log
from toolbox.structures.process import Process

_REPAYING_SECONDS = 600
"""Compiling takes minutes, and saves about a third of what follows."""
_LEAST_STEP_SECONDS, _IMAGES_A_SECOND = 0.04, 400
"""A rough pace for a small detector on a GPU, uncompiled."""


def repays_tuning(iters: int, batch: int, minutes: float | None) -> bool:
    """Whether a run on a GPU is long enough."""
    seconds = minutes * 60 if minutes else iters * max(_LEAST_STEP_SECONDS, batch / _IMAGES_A_SECOND)
    return seconds >= _REPAYING_SECONDS


def should_compile(setting: bool | str, process: Process, is_long: bool) -> bool:
    """`auto` compiles long runs on a GPU. On a CPU, compiled steps are slower."""
    if setting != "auto" or not process.on_gpu:
        return setting is True
    if not is_long:
        log.info("The run is too short to repay compiling. compile=True forces it.")
        return False
    if not importlib.util.find_spec("triton"):
        log.warning("The run is not compiled, which would make it faster, because the triton package is missing.")
        return False
    return True


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps `function` out of a compiled graph, but not out of an exported one."""
    outside = torch.compiler.disable(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (function if torch.onnx.is_in_onnx_export() else outside)(*arguments)

    return call


class Compiled:
    """`function`, compiled. If that fails, now or for a later shape, it goes on uncompiled and says why."""

    def __init__(self, function: Callable[..., Any], name: str, **options: Any) -> None:
        from torch._functorch import config
        from torch.fx.experimental import _config as shapes

        shapes.use_duck_shape = False  # or a square first input would be taken to mean that all are square
        if hasattr(config, "force_non_lazy_backward_lowering"):  # a failure inside backward() cannot be undone
            config.force_non_lazy_backward_lowering = True
        self.function, self.name, self.options = function, name, options
        self.compiled: Callable[..., Any] | None = None
        self.has_failed = False

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.has_failed:
            return self.function(*arguments, **keywords)
        try:
            if self.compiled is None:
                log.info(f"Compiling {self.name}, which can take minutes.")
                self.compiled = torch.compile(self.function, **self.options)
            return self.compiled(*arguments, **keywords)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            cause = error
        result = self.function(*arguments, **keywords)  # a fault of the function's own is raised here
        self.has_failed = True
        reason = str(cause).strip().partition("\n\n")[0][:400]
        log.warning(f"Compiling {self.name} failed, so it goes on uncompiled. {type(cause).__name__}: {reason}")
        log.info("The compiler's error in full:", exc_info=cause, extra=FILE_ONLY)
        return result
