"""Decoded, resized images in one memory-mapped file that every rank and worker shares."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any
from weakref import WeakSet

import numpy as np
from filelock import FileLock, Timeout

from toolbox.allowance import total_memory
from toolbox.console import log, track
from toolbox.data.images import read_image, resize
from toolbox.data.threads import map_in_threads
from toolbox.errors import UserError
from toolbox.files import cache_dir, replacing, signature
from toolbox.structures.geometry import Size

Fit = Callable[[Size], Size]
KEEP_BYTES = 20 * 2**30
"""Older cache files are deleted while all of them together exceed this."""
_in_use: WeakSet["ImageCache"] = WeakSet()
"""This process's own, which are never deleted."""


class ImageCache:
    def __init__(self, files: np.ndarray, sizes: np.ndarray, fit: Fit, intensity_range: Sequence[float] | None) -> None:
        """Holds the `files`, each shrunk to what `fit` makes of its size. Smaller ones keep theirs."""
        self.sizes = np.array([min(Size(*size), fit(Size(*size))) for size in sizes.tolist()], np.int64)
        self.offsets = np.concatenate([[0], np.cumsum(self.sizes.prod(axis=1) * 3)])
        self.bytes = int(self.offsets[-1])
        self.files, self.intensity_range = files, intensity_range
        digest = hashlib.sha256(self.sizes.tobytes())
        digest.update(repr([intensity_range, *((file, signature(file)) for file in files.tolist())]).encode())
        self.path = cache_dir("images") / f"{digest.hexdigest()[:24]}.bin"
        self._pixels: np.ndarray | None = None

    def fits(self) -> bool:
        """Whether the file is sure to stay in memory and leaves room on its disk."""
        room = self.path.exists() or self.bytes < shutil.disk_usage(self.path.parent).free / 2
        return room and self.bytes < total_memory() / 2

    def fill(self) -> None:
        """Write the file unless it exists. Other ranks and runs wait for the one that writes."""
        with FileLock(self.path.with_suffix(".lock")):
            try:
                if self.path.exists() and self.path.stat().st_size == self.bytes:
                    self.path.touch()
                else:
                    self._prune()
                    self._write()
            except OSError as error:
                raise UserError(
                    f"Cannot write the image cache {self.path}: {error.strerror}. Set DETBOX_CACHE to a folder "
                    "with more room, or data.cache=False."
                ) from None
            _in_use.add(self)
            self[0]  # once it is mapped, another run may delete it

    def __getitem__(self, image: int) -> np.ndarray:
        if self._pixels is None:
            self._pixels = np.asarray(np.memmap(self.path, np.uint8, "r"))
        width, height = self.sizes[image]
        return self._pixels[self.offsets[image] : self.offsets[image + 1]].reshape(height, width, 3)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pixels": None}  # a spawned worker maps the file itself

    def _write(self) -> None:
        def decode(image: int) -> np.ndarray:
            return resize(read_image(self.files[image], self.intensity_range), Size(*self.sizes[image].tolist()))

        count = len(self.files)
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            for pixels in track(map_in_threads(decode, range(count)), "Caching images", count):
                file.write(np.ascontiguousarray(pixels).data)

    def _prune(self) -> None:
        """Make room for this file, and delete what killed runs had half written."""
        folder, total = self.path.parent, self.bytes
        for half in folder.glob(".*.tmp"):
            lock = FileLock(folder / f"{half.name.split('.')[1]}.lock", 0)
            with suppress(Timeout), nullcontext() if self.path.name in half.name else lock:
                half.unlink(missing_ok=True)
        # A file that another run holds open cannot be deleted on Windows, and stays readable elsewhere.
        with suppress(OSError):
            for file in sorted(folder.glob("*.bin"), key=lambda file: -file.stat().st_mtime):
                if (total := total + file.stat().st_size) > KEEP_BYTES and all(own.path != file for own in _in_use):
                    file.unlink()


def open_cache(
    files: np.ndarray, sizes: np.ndarray, fit: Fit, intensity_range: Sequence[float] | None, wanted: bool | str
) -> ImageCache | None:
    """The filled cache, or None if it is not `wanted`, or is "auto" and would not fit."""
    if not wanted:
        return None
    cache = ImageCache(files, sizes, fit, intensity_range)
    if wanted == "auto" and not cache.fits():
        log.info(f"Image cache: off, since its {cache.bytes / 2**30:.1f} GB would not fit (data.cache=True forces it)")
        return None
    cache.fill()
    log.info(f"Image cache: {cache.bytes / 2**20:,.0f} MB in {cache.path}")
    return cache
