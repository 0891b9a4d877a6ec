"""Opening a torch file through an allow-list, so that none of its author's code runs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolbox.errors import UserError

_scalar: Any = np.float64(0).__reduce__()[0]
_allowed: list[Any] = [
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType, np.dtypes.Int64DType),
]
"""Beyond torch's own list. Other projects store their best score as a NumPy number."""


class Inert:
    """Stands for an object in a pickle. It keeps the object's attributes and has none of its behaviour."""

    def __init__(self, *_: Any) -> None:
        self.attributes: dict[str, Any] = {}

    def __setstate__(self, state: Any) -> None:
        self.attributes = state if isinstance(state, dict) else {}


def allow_as_inert(*names: str) -> None:
    """Let pickles use these dotted names. Each is read as an `Inert` class of that name, and is never imported."""
    _allowed.extend((type(name.rpartition(".")[2], (Inert,), {}), name) for name in names)


def unpickle(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals(_allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in as many ways as it has bytes
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} is refused: it names {named[1][:200]}, which is not on the allow-list, and a checkpoint's "
                "code is never run. Give a file of tensors and plain values, or a model that docs/models.md lists."
            ) from None
        raise UserError(
            f"Cannot open {path} as a checkpoint ({type(error).__name__}). It is damaged, or holds objects other "
            "than tensors and plain values, which are never loaded. Copy or download it again."
        ) from None
