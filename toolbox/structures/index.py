"""The annotations of one split, as flat arrays: forked workers share them without copying."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolbox.structures.geometry import Size

_PER_IMAGE = ("files", "image_ids", "sizes")
_PER_OBJECT = ("images", "boxes", "labels", "areas", "crowd", "difficult")


@dataclass(frozen=True)
class Index:
    """N images and their M objects, in source pixels. Objects are ordered by image."""

    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]
    """What the data set's own files call each class."""
    files: np.ndarray
    """(N,) paths."""
    image_ids: np.ndarray
    """(N,) integers or strings."""
    sizes: np.ndarray
    """(N, 2) width and height; 0 where the annotations do not say."""
    images: np.ndarray
    """(M,) the position of each object's image."""
    boxes: np.ndarray
    """(M, 4) float64 xyxy, as annotated: not clipped, and perhaps without area."""
    labels: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray
    labelled: bool = True
    """False for a split that is published without its labels, such as COCO's test-dev."""
    own_ids: bool = True
    """False where the format has no ids and they were numbered on reading."""

    def __len__(self) -> int:
        return len(self.files)

    def size(self, image: int) -> Size:
        return Size(*self.sizes[image].tolist())

    def rows(self, image: int) -> slice:
        """Where the objects of one image are."""
        return slice(*np.searchsorted(self.images, [image, image + 1]).tolist())

    def keep_objects(self, mask: np.ndarray) -> "Index":
        return replace(self, **{name: getattr(self, name)[mask] for name in _PER_OBJECT})

    def with_classes(self, classes: Sequence[str], class_ids: Sequence[int | str]) -> "Index":
        """Matched by name to another list of classes. Objects of any other class are dropped."""
        labels = label_table(self.classes, classes)[self.labels]
        renamed = replace(self, classes=tuple(classes), class_ids=tuple(class_ids), labels=labels)
        return renamed.keep_objects(labels >= 0)

    @staticmethod
    def join(parts: Sequence["Index"]) -> "Index":
        """One index from several that have the same classes. Image ids are renumbered if they collide."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *map(len, parts)])
        parts = [replace(part, images=part.images + starts[i]) for i, part in enumerate(parts)]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_IMAGE + _PER_OBJECT
        }
        joined = replace(parts[0], labelled=all(part.labelled for part in parts), **columns)
        if len(np.unique(joined.image_ids)) == len(joined):
            return joined
        return replace(joined, image_ids=np.arange(1, len(joined) + 1), own_ids=False)


def label_table(source: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """For each name in `source`, its position in `target`, or -1."""
    positions = {name: position for position, name in enumerate(target)}
    return np.array([positions.get(name, -1) for name in source], dtype=np.int64)
