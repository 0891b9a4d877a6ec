"""What a format's reader is, and the helper that it fills."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from toolbox.data.formats.folder import Folder
from toolbox.errors import FileError, RefusedFile
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

Readers = Mapping[str, Callable[[], Index]]

UNREADABLE = "files that cannot be read, whose images are left out"
"""A split may lose a few images so. More are an error."""


class Format(Protocol):
    def splits(self, folder: Folder) -> Readers:
        """A function that reads each split, by name. Empty if the folder is not in this format."""


@lru_cache(maxsize=2**16)
def class_name(written: object) -> str:
    """One line of text that is safe to print, with accents in one encoding."""
    text = re.sub(r"\x1b\[[\d;]*m", "", unicodedata.normalize("NFC", str(written)))
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def file_problem(error: FileError) -> Problem:
    if isinstance(error, RefusedFile):
        return Problem("files that are refused", error.file, error.reason, error.line, "error")
    return Problem(UNREADABLE, error.file, error.reason, error.line)


class IndexBuilder:
    def __init__(self, classes: Iterable[tuple[str, int | str]] = (), problems: Iterable[Problem] = ()) -> None:
        """`classes` are the (name, id) pairs that the format declares, if it does."""
        self.classes: dict[str, int | str] = {}
        for name, class_id in classes:
            self.classes.setdefault(class_name(name), class_id)
        self.problems = list(problems)
        self._labels = {name: label for label, name in enumerate(self.classes)}
        self._images: list[tuple[str, str, int | str | None, float, float]] = []
        self._numbers = array("d")

    def add_image(
        self, file: str | Path, origin: str | Path, size: Sequence[float] = (0, 0), image_id: int | str | None = None
    ) -> int:
        """`origin` is the file that annotates the image, and `size` what it says of it. Returns its position."""
        self._images.append((str(file), str(origin), image_id, size[0], size[1]))
        return len(self._images) - 1

    def add_box(
        self,
        image: int,
        name: str,
        box: Sequence[float],
        line: int = 0,
        area: float | None = None,
        crowd: bool = False,
        difficult: bool = False,
    ) -> None:
        """`box` is xyxy. `area` is for objects that do not fill their box."""
        label = self._labels.setdefault(class_name(name), len(self._labels))
        self._numbers.extend((image, label, line, crowd, difficult, np.nan if area is None else area, *box))

    def add_outline(self, image: int, name: str, coordinates: Sequence[float], line: int = 0, **flags: bool) -> None:
        """Add the box round x, y, x, y, ..."""
        xs, ys = coordinates[::2], coordinates[1::2]
        self.add_box(image, name, (min(xs), min(ys), max(xs), max(ys)), line, None, **flags)

    def refuse(self, file: str, line: int | None, reason: object) -> None:
        """Record a label that cannot be understood. Training stops, once all of them have been listed."""
        self.problems.append(Problem("labels that cannot be understood", file, str(reason), line, "error"))

    def skip_shape(self, file: str, line: int | None, shape: str) -> None:
        self.problems.append(Problem("shapes that enclose nothing, left out", file, shape, line))

    @contextmanager
    def whole_file(self) -> Iterator[None]:
        """If reading fails, record why and take back what was added: half of an image's labels would mislead."""
        images, numbers = len(self._images), len(self._numbers)
        try:
            yield
        except FileError as error:
            del self._images[images:], self._numbers[numbers:]
            self.problems.append(file_problem(error))

    def build(self, labelled: bool = True, normalised: bool = False) -> Index:
        numbers = np.frombuffer(self._numbers).reshape(-1, 10)
        numbers = numbers[np.argsort(numbers[:, 0], kind="stable")]
        images, labels, lines = numbers[:, :3].T.astype(np.int64)
        files, origins, ids, *sizes = zip(*self._images, strict=True) if self._images else [()] * 5
        own_ids = None not in ids
        return Index(
            classes=tuple(self._labels),
            class_ids=tuple(self.classes.values()),
            files=np.array(files, str),
            origins=np.array(origins, str),
            image_ids=np.array(ids) if own_ids and ids else np.arange(1, len(ids) + 1),
            sizes=np.array(sizes, np.float64).T.clip(0, 2**31).round().astype(np.int64),
            images=images,
            boxes=numbers[:, 6:].copy(),
            labels=labels,
            areas=numbers[:, 5].copy(),
            crowd=numbers[:, 3] > 0,
            difficult=numbers[:, 4] > 0,
            lines=lines,
            labelled=labelled,
            own_ids=own_ids,
            normalised=normalised,
            problems=tuple(self.problems),
        )
