"""Libraries that only some features need."""

import importlib
import importlib.util
import os
import sys
from typing import Any

from toolbox.errors import UserError, listing


def require_extra(*modules: str) -> None:
    """Refuse at once, without taking the time to import them."""
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise UserError(f"This needs {listing(missing)}, which is not installed. Run: pip install {' '.join(missing)}")


def import_extra(module: str) -> Any:
    require_extra(module)
    # Left alone, OpenVINO, NNCF and ONNX Runtime report their use to their makers as soon as they are imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module(module)
