"""What a format's reader is, and the helper that it fills."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from toolbox.structures.index import Index


class Format(Protocol):
    def splits(self, root: Path) -> Mapping[str, Callable[[], Index]]:
        """A function that reads each split under `root`, by name. Empty if `root` is not in this format."""


class IndexBuilder:
    def __init__(self, classes: Mapping[str, int | str] | None = None) -> None:
        """`classes` maps names to the format's ids. Without it, the names met are sorted and numbered from 1."""
        self.classes = classes
        self._images: list[tuple[str, int | str | None, int, int]] = []
        self._names: list[str] = []
        self._numbers: list[tuple[float, ...]] = []

    def add_image(self, file: Path | str, size: Sequence[int] = (0, 0), image_id: int | str | None = None) -> int:
        """Returns the image's position."""
        self._images.append((str(file), image_id, size[0], size[1]))
        return len(self._images) - 1

    def add_box(
        self,
        image: int,
        name: str,
        box: Sequence[float],
        area: float | None = None,
        crowd: bool = False,
        difficult: bool = False,
    ) -> None:
        """`box` is xyxy in pixels."""
        area = (box[2] - box[0]) * (box[3] - box[1]) if area is None else area
        self._names.append(name)
        self._numbers.append((image, *box, area, crowd, difficult))

    def build(self, labelled: bool = True) -> Index:
        classes = self.classes or {name: i for i, name in enumerate(sorted(set(self._names)), start=1)}
        positions = {name: position for position, name in enumerate(classes)}
        numbers = np.array(self._numbers, np.float64).reshape(-1, 8)
        order = np.argsort(numbers[:, 0], kind="stable")
        numbers = numbers[order]
        ids = [image[1] for image in self._images]
        own_ids = None not in ids
        return Index(
            classes=tuple(classes),
            class_ids=tuple(classes.values()),
            files=np.array([image[0] for image in self._images], str),
            image_ids=np.array(ids) if own_ids else np.arange(1, len(ids) + 1),
            sizes=np.array([image[2:] for image in self._images], np.int64).reshape(-1, 2),
            images=numbers[:, 0].astype(np.int64),
            boxes=numbers[:, 1:5].copy(),
            labels=np.array([positions[name] for name in self._names], np.int64)[order],
            areas=numbers[:, 5].copy(),
            crowd=numbers[:, 6] > 0,
            difficult=numbers[:, 7] > 0,
            labelled=labelled,
            own_ids=own_ids,
        )
