"""Listing a data set's files.

Paths are strings here: a Path object for each of a million files would cost more than reading them.
"""

import ast
import filecmp
import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from toolbox.errors import UserError
from toolbox.files import signature

MAX_FILES = 5_000_000
_NOT_DATA = {"__macosx", "__pycache__", "lost+found", "work_dirs"}
_MASK_FOLDERS = {"segmentationclass", "segmentationobject", "masks"}
_OUR_OUTPUT = ({"train.log", "config.py"}, {"detections.json", "ground_truth.json"})
PICTURES, MODEL_LABELLED = ".detbox-pictures", "model_labelled"
"""What prediction leaves in its folder: a list of its pictures, each with its signature, and its data sets."""


def list_files(top: str) -> dict[str, list[str]]:
    """The files under `top`, by lower-case suffix."""

    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

    listing, count, drawn = defaultdict(list), 0, dict[str, set[tuple[str, int]]]()
    for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
        if folder != top and _is_no_data(folder, names):
            inner.clear()
            continue
        if folder != top and PICTURES in names:
            drawn[folder] = _pictures(folder)
            inner[:] = [name for name in inner if not name.startswith(MODEL_LABELLED)]
        for ours in (pictures for root, pictures in drawn.items() if is_within(folder, root)):
            names = [name for name in names if (name, signature(os.path.join(folder, name))[0]) not in ours]
        inner[:] = sorted(name for name in inner if name[0] != "." and name.lower() not in _NOT_DATA)
        inner[:] = [name for name in inner if not _leads_back(os.path.join(folder, name))]
        if (count := count + len(names)) > MAX_FILES:
            raise UserError(f"{top} holds more than {MAX_FILES:,} files. Give the data set's own folder.")
        prefix = os.path.join(folder, "")
        for name in sorted(names):
            if name[0] != ".":
                listing[suffix_of(name)].append(prefix + name)
    return listing


def _pictures(folder: str) -> set[tuple[str, int]]:
    """The name and size of each picture that prediction drew, which still hold when the folder has moved."""
    entries = map(ast.literal_eval, Path(folder, PICTURES).read_text(encoding="utf-8").splitlines())
    return {(os.path.basename(file), facts[0]) for file, facts in entries if MODEL_LABELLED not in file}


def _is_no_data(folder: str, names: list[str]) -> bool:
    if os.path.basename(folder).lower() in _MASK_FOLDERS and names:
        return all(name[0] == "." or suffix_of(name) == ".png" for name in names)
    return any(marks.issubset(names) for marks in _OUR_OUTPUT)


def _leads_back(folder: str) -> bool:
    return os.path.islink(folder) and Path(folder).resolve() in {parent.resolve() for parent in Path(folder).parents}


def is_within(folder: str, top: str) -> bool:
    return os.path.join(folder, "").startswith(os.path.join(top, ""))


def same_content(first: str, second: str) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and filecmp.cmp(first, second, shallow=False)


def folder_of(file: str) -> str:
    return file.rpartition(os.sep)[0]


def suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower() if "." in file else ""


def stem_of(file: str) -> str:
    name = file.rpartition(os.sep)[2]
    return folded(name.rpartition(".")[0] or name)


def folded(name: str) -> str:
    """Without regard to letter case, or to how an accent is encoded."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()
