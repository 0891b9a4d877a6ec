"""Keeping the index of a large split, so that it is read only once."""

import hashlib
import json
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import toolbox
from toolbox.files import cache_dir, replacing
from toolbox.structures.index import PER_IMAGE, PER_OBJECT, Index
from toolbox.structures.problems import Problem

SLOW_SECONDS = 0.5
"""A split that is read faster than this is not worth keeping."""


def remembered(name: object, fingerprint: Callable[[], str], read: Callable[[], Index]) -> Index:
    """`read()`, or what it gave for `name` last time if `fingerprint()` has not changed since."""
    path = cache_path("indexes", name)
    stamp = fingerprint()  # taken first, so that an edit made while reading is noticed next time
    if (arrays := load_arrays(path)) and (rest := json.loads(arrays.pop("rest").tobytes())).pop("stamp") == stamp:
        rest |= {key: tuple(rest[key]) for key in ("classes", "class_ids")}
        return Index(**arrays | rest | {"problems": tuple(Problem(*row) for row in rest["problems"])})
    began = time.perf_counter()
    index = read()
    if time.perf_counter() - began >= SLOW_SECONDS:
        rest = dict(vars(index), stamp=stamp)
        arrays = {key: rest.pop(key) for key in PER_IMAGE + PER_OBJECT}
        save_arrays(path, arrays | {"rest": np.frombuffer(json.dumps(rest).encode(), np.uint8)})
    return index


def cache_path(kind: str, name: object) -> Path:
    return cache_dir(kind) / f"{hashlib.sha256(repr((toolbox.__version__, name)).encode()).hexdigest()[:24]}.npz"


def load_arrays(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged, since it can be made again."""
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as file:
        return dict(file)
    return {}


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    # A full cache disk costs time next run, and nothing else.
    with suppress(OSError), replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
