"""Libraries that only some features need."""

import importlib
import importlib.util
from typing import Any

from toolbox.errors import UserError


def require_extra(module: str) -> None:
    """Refuse at once, without taking the time to import it."""
    if not importlib.util.find_spec(module):
        raise UserError(f"This needs {module}, which is not installed. Run: pip install {module}")


def import_extra(module: str) -> Any:
    require_extra(module)
    return importlib.import_module(module)
