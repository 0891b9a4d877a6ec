"""Reading what one of this project's checkpoints says about its run, without its tensors and so without torch."""

import pickle
import zipfile
from pathlib import Path
from typing import Any


class _Plain(pickle.Unpickler):
    """Whatever the file names is never imported, and makes nothing."""

    def find_class(self, module: str, name: str) -> Any:
        return lambda *_: None

    def persistent_load(self, _: Any) -> None:
        return None


def read_meta(path: Path) -> dict[str, Any] | None:
    """Its `meta`, or None if the file is damaged. torch does not check the sums that its files carry."""
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            return None if archive.testzip() else dict(_Plain(archive.open(name)).load()["meta"])
    except Exception:  # a damaged file fails in as many ways as it has bytes
        return None
