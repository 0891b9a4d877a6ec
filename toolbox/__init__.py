"""Train, evaluate and ship object detectors."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

from toolbox.errors import UserError

if TYPE_CHECKING:
    from toolbox.apis.evaluation import evaluate
    from toolbox.apis.exporting import export
    from toolbox.apis.training import train
    from toolbox.inference.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["Predictor", "UserError", "evaluate", "export", "train"]

# Imported on first use, so that `detbox --help` does not wait for torch.
_HOMES = {
    "train": "toolbox.apis.training",
    "evaluate": "toolbox.apis.evaluation",
    "export": "toolbox.apis.exporting",
    "Predictor": "toolbox.inference.predictor",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'toolbox' has no attribute {name!r}")
    from toolbox.console import working

    was_collecting = gc.isenabled()
    gc.disable()  # torch's import leaves no garbage, and looking for it again and again takes a tenth of the time
    try:
        with working("Starting"):
            return globals().setdefault(name, getattr(importlib.import_module(_HOMES[name]), name))
    finally:
        if was_collecting:
            gc.enable()
