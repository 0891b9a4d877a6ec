"""Where the project keeps files, and how it writes them without ever leaving half of one."""

import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from toolbox.errors import UserError

_PACKAGE = Path(__file__).resolve().parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
"""The folder that holds the shipped `configs/` and `projects/`, in a checkout or an installed wheel."""


def locate(name: str | Path, *folders: Path) -> Path | None:
    """Look for a relative name in `folders`, then the current directory, then among the shipped files."""
    places = (folder / Path(name).expanduser() for folder in (*folders, Path.cwd(), SHIPPED))
    return next((place.resolve() for place in places if place.exists()), None)


def cache_dir(kind: str) -> Path:
    """A folder for files that can be made again. `DETBOX_CACHE` moves it."""
    root = Path(os.environ.get("DETBOX_CACHE") or platformdirs.user_cache_dir("detbox"))
    return make_dir(root / kind, "Set DETBOX_CACHE to a folder that can be written.")


def make_dir(folder: Path, remedy: str = "Name another.") -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create the folder {folder}: {error.strerror}. {remedy}") from None
    return folder


def claim_numbered(folder: Path) -> Path:
    """Create `folder`, or else `folder_2`, `folder_3`, ... Two processes never get the same one."""
    make_dir(folder.parent)
    for number in itertools.count(1):
        candidate = folder.with_name(f"{folder.name}_{number}") if number > 1 else folder
        try:
            candidate.mkdir()
        except FileExistsError:
            continue
        break
    return candidate


@contextmanager
def replacing(path: Path, previous: Path | None = None) -> Iterator[Path]:
    """Give a temporary path to write. It is synced and takes the place of `path` only if all went well."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if previous and path.exists():
            path.replace(previous)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def copy_whole(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)


def write_json(path: Path, value: Any, indent: int = 0) -> None:
    encoded = msgspec.json.encode(value)
    with replacing(path) as temporary:
        temporary.write_bytes((msgspec.json.format(encoded, indent=indent) if indent else encoded) + b"\n")


class JsonList:
    """A file that grows by one item at a time, and is a whole JSON list after each."""

    def __init__(self, path: Path) -> None:
        self.path, self.count, self.file = path, 0, path.open("wb", buffering=0)
        self.file.write(b"[]\n")

    def __enter__(self) -> "JsonList":
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def add(self, item: Any) -> None:
        self.file.seek(-2, os.SEEK_END)
        self.file.write(b",\n" * bool(self.count) + json.dumps(item).encode() + b"]\n")
        self.count += 1


def signature(file: str) -> tuple[int, int, int]:
    """What changes when a file does. The change time catches an edit that keeps size and modification time."""
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
    except OSError:
        return -1, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def absolute(name: str | Path) -> Path:
    """With links to folders resolved. A linked file keeps its name and place, which say what it is."""
    path = Path(name).expanduser()
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()
