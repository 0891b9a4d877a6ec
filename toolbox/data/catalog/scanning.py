"""Decoding every image once, as training will, and remembering what was found."""

import hashlib
import math
from collections.abc import Sequence

import cv2
import numpy as np
from filelock import FileLock

from toolbox.console import track
from toolbox.data.catalog.remembering import cache_path, load_arrays, save_arrays
from toolbox.data.formats.builder import file_problem
from toolbox.data.images import decode, read_encoded
from toolbox.data.threads import map_in_threads
from toolbox.errors import FileError
from toolbox.files import signature
from toolbox.structures.problems import Problem

_MOST_SAMPLED = 2**23
THUMBNAIL = (8, 8)
FACTS = np.dtype(
    [
        ("key", np.uint64),  # of the path and the file's signature
        ("size", np.int64, 2),  # upright; 0 for an image that cannot be read
        ("orientation", np.uint8),
        ("span", np.float64, 2),  # the darkest and brightest values of an image deeper than 8 bits; else NaN
        ("digest", np.uint64),  # of the file's bytes
        ("thumbnail", np.uint8, THUMBNAIL[0] * THUMBNAIL[1] * 3),
    ]
)


def scan(files: Sequence[str], name: object) -> tuple[np.ndarray, list[Problem]]:
    """The `FACTS` of each file, and the faults. Only files that changed since the scan called `name` are decoded."""
    path = cache_path("scans", name)
    with FileLock(path.with_suffix(".lock")):  # ranks wait for the first, then find its results
        known = load_arrays(path).get("facts", np.zeros(0, FACTS))
        rows = {key: row for row, key in enumerate(known["key"].tolist())}
        keys = [_digest(repr((file, signature(file))).encode()) for file in files]
        found = np.array([rows.get(key, -1) for key in keys], np.int64)
        facts = np.zeros(len(files), FACTS)
        facts[found >= 0] = known[found[found >= 0]]
        new, problems = np.flatnonzero(found < 0).tolist(), []
        results = map_in_threads(_examine, [files[position] for position in new])
        for position, result in zip(new, track(results, "Checking images", len(new)), strict=True):
            if isinstance(result, Problem):
                problems.append(result)
            else:
                facts[position] = (keys[position], *result)
        if len(new) > len(problems):
            save_arrays(path, {"facts": facts[facts["size"].all(axis=1)]})
    return facts, problems


def _examine(file: str) -> tuple[object, ...] | Problem:
    try:
        decoded = decode(encoded := read_encoded(file), file)
    except FileError as error:
        return file_problem(error)
    pixels, span = decoded.pixels, (np.nan, np.nan)
    if pixels.dtype != np.uint8:
        step = math.ceil(math.sqrt(pixels[..., 0].size / _MOST_SAMPLED))
        sampled = np.nan_to_num(pixels[::step, ::step].astype(np.float32), posinf=0, neginf=0)
        steady = cv2.medianBlur(sampled, 3)  # a sensor's dead and hot pixels must not set the range
        span = (steady.min(), steady.max())
        pixels = cv2.normalize(steady, steady, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    # Area averaging is fast only by whole factors, so first sample a fixed grid.
    thumbnail = cv2.resize(cv2.resize(pixels, (128, 128)), THUMBNAIL, interpolation=cv2.INTER_AREA)
    return decoded.pixels.shape[1::-1], decoded.orientation, span, _digest(encoded), thumbnail.ravel()


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big")
