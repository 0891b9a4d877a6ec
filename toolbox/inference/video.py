"""Frames from a video file, a stream or a camera."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from toolbox.console import log
from toolbox.errors import FileError

EXTENSIONS = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"})
_USUAL_RATE, _LEAST_SHARE = 30, 0.9
"""Frames a second; and of the frames that a header promises, since with a changing rate that is an estimate."""


@dataclass
class Video:
    source: str | int
    """A path or URL, or a camera's number."""
    rate: float = _USUAL_RATE

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, int) or "://" in self.source

    @property
    def name(self) -> str:
        """Without the password or token that a camera's URL may hold."""
        if isinstance(self.source, int):
            return f"camera {self.source}"
        return re.sub(r"(?<=//).*@|\?.*", "", self.source) if self.is_live else self.source

    def length(self) -> int | None:
        if self.is_live:
            return None
        if self._is_garbled:
            return 1
        capture = self._open()
        count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        capture.release()
        return max(1, int(count))

    def __iter__(self) -> Iterator[np.ndarray]:
        """BGR pixels, upright. A file that ends early gives the frames that it has, and then raises."""
        if self._is_garbled:  # OpenCV crashes on a name that is not Unicode
            raise FileError(ascii(self.name), "its name cannot be passed to the video decoder. Rename it")
        capture, count = self._open(), 0
        try:
            self.rate = rate if 0 < (rate := capture.get(cv2.CAP_PROP_FPS)) <= 1000 else _USUAL_RATE
            promised = 0 if self.is_live else capture.get(cv2.CAP_PROP_FRAME_COUNT)
            while (pixels := capture.read()[1]) is not None:
                count += 1
                yield pixels
        finally:
            capture.release()
        if isinstance(self.source, int):
            raise FileError(self.name, f"it gave {count} frames. Is it connected, and not in use?")
        if not count:
            raise FileError(self.name, "it is damaged, cannot be reached, or is no video")
        if count < _LEAST_SHARE * promised - 2:
            raise FileError(self.source, f"it is damaged or cut short, after {count} of its {promised:.0f} frames")
        if count < promised - 2:
            log.warning(f"{self.name} has {count} frames, but its header says {promised:.0f}. It may be cut short.")

    @property
    def _is_garbled(self) -> bool:
        return bool(
            re.search("[\ud800-\udfff]", str(self.source if self.is_live else Path(str(self.source)).resolve()))
        )

    def _open(self) -> cv2.VideoCapture:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # type: ignore[attr-defined]
        # FFmpeg would take a relative name with a colon for a protocol.
        return cv2.VideoCapture(self.source if self.is_live else str(Path(str(self.source)).resolve()))
