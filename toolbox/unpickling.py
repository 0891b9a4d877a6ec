"""Opening a torch file or a plain pickle through an allow-list, so that none of its author's code runs."""

import codecs
import pickle
import re
from collections import OrderedDict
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
_OF_ARRAYS: dict[str, Any] = {
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.multiarray._reconstruct": np.zeros(1).__reduce__()[0],
    "numpy.core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
}
_TORCH_FILES = (b"PK", pickle.dumps(torch.serialization.MAGIC_NUMBER, 2))


class Inert:
    """Stands for an object in a pickle. It keeps the object's attributes and has none of its behaviour."""

    def __init__(self, *_: Any) -> None:
        self.attributes: dict[str, Any] = {}

    def __setstate__(self, state: Any) -> None:
        self.attributes = state if isinstance(state, dict) else {}


def allow_as_inert(*names: str) -> None:
    """Let pickles use these dotted names. Each is read as an `Inert` class of that name, and is never imported."""
    _allowed.extend((type(name.rpartition(".")[2], (Inert,), {}), name) for name in names)


class _Arrays(pickle.Unpickler):
    """For a plain pickle of NumPy arrays, as Detectron2 and Caffe2 publish."""

    def find_class(self, module: str, name: str) -> Any:
        if (found := _OF_ARRAYS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))) is None:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return found


def unpickle(path: Path) -> Any:
    try:
        with path.open("rb") as file, torch.serialization.safe_globals(_allowed):
            is_torchs = file.peek(16).startswith(_TORCH_FILES)
            return torch.load(file, "cpu", weights_only=True) if is_torchs else _Arrays(file, encoding="latin1").load()
    except Exception as error:  # a damaged file fails in as many ways as it has bytes
        if named := re.search(r"GLOBAL ([\w.]+\.\w+)", str(error), re.ASCII):
            raise UserError(
                f"{path} is refused: it names {named[1][:200]}, which is not on the allow-list, and a checkpoint's "
                "code is never run. Give a file of tensors and plain values, or a model that docs/models.md lists."
            ) from None
        raise UserError(
            f"Cannot open {path} as a checkpoint ({type(error).__name__}). It is damaged, or holds objects other "
            "than tensors and plain values, which are never loaded. Copy or download it again."
        ) from None
