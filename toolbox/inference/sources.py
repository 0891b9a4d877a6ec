"""What a name stands for in prediction: a file, a folder, a pattern, a stream or a camera."""

import glob
import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from toolbox.errors import UserError, listing

_WILDCARD = re.compile(r"[*?[]")


class Found(NamedTuple):
    file: str
    """As the user would name it."""
    name: Path
    """Of its picture, within a folder of results."""
    item: Any
    """What the input's `read` takes, or a `Video`."""


def root_of(path: Path) -> Path:
    """The path itself, or of a pattern the folder above its first wildcard."""
    return path if path.exists() else Path(*takewhile(lambda part: not _WILDCARD.search(part), path.parts))


def find_files(source: str | Path, suffixes: Collection[str], what: str) -> list[Found]:
    """The file, or those with one of the `suffixes` in the folder, or that match the pattern."""
    if (path := Path(source).expanduser()).is_file():
        return [Found(str(source), Path(path.name), path)]
    if path.is_dir():
        root, files = path, sorted(path.rglob("*"))
    elif _WILDCARD.search(str(path)):
        root = root_of(path)
        files = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 (Path takes no absolute pattern)
    else:
        raise UserError(f"There is no file or folder {source}. Check the path.")
    files = [file for file in files if file.suffix.lower() in suffixes and file.name[0] != "." and not file.is_dir()]
    if not files:
        raise UserError(f"{source} holds no {what}. These are read: {listing(sorted(suffixes), 30)}.")
    return [Found(str(file), Path(*(p for p in file.relative_to(root).parts if p != "..")), file) for file in files]
