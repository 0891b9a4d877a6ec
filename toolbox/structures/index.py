"""The annotations of one split, as flat arrays: forked workers share them without copying."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolbox.structures.geometry import Size
from toolbox.structures.problems import Problem

PER_IMAGE = ("files", "origins", "image_ids", "sizes")
PER_OBJECT = ("images", "boxes", "labels", "areas", "crowd", "difficult", "lines")


@dataclass(frozen=True)
class Index:
    """N images and their M objects, in source pixels. Objects are ordered by image."""

    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]
    """What the data set's own files call each class. Empty if they give only names."""
    files: np.ndarray
    """(N,) paths."""
    origins: np.ndarray
    """(N,) the file that annotates each image."""
    image_ids: np.ndarray
    """(N,) integers or strings."""
    sizes: np.ndarray
    """(N, 2) width and height; 0 where the annotations do not say."""
    images: np.ndarray
    """(M,) the position of each object's image."""
    boxes: np.ndarray
    """(M, 4) float64 xyxy."""
    labels: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray
    lines: np.ndarray
    """(M,) where each object stands in its file, or 0."""
    labelled: bool = True
    """False for a split that is published without its labels, such as COCO's test-dev."""
    own_ids: bool = True
    """False where the format has no image ids and they were numbered on reading."""
    normalised: bool = False
    """Boxes are still fractions of their images, which have not been measured yet."""
    problems: tuple[Problem, ...] = ()
    unlabelled: np.ndarray | None = None
    """(N, C) the classes that each image's data set does not label, if any. Set once images and classes are final."""

    def __len__(self) -> int:
        return len(self.files)

    def size(self, image: int) -> Size:
        return Size(*self.sizes[image].tolist())

    def rows(self, image: int) -> slice:
        """Where the objects of one image are."""
        return slice(*np.searchsorted(self.images, [image, image + 1]).tolist())

    def has_objects(self) -> np.ndarray:
        """(N,) whether each image has any."""
        return np.bincount(self.images, minlength=len(self)) > 0

    def keep_objects(self, mask: np.ndarray) -> "Index":
        return self if mask.all() else replace(self, **{name: getattr(self, name)[mask] for name in PER_OBJECT})

    def keep_images(self, mask: np.ndarray) -> "Index":
        if mask.all():
            return self
        kept = self.keep_objects(mask[self.images])
        columns = {name: getattr(self, name)[mask] for name in PER_IMAGE}
        columns["unlabelled"] = None if self.unlabelled is None else self.unlabelled[mask]
        return replace(kept, images=(np.cumsum(mask) - 1)[kept.images], **columns)

    def with_problems(self, problems: Sequence[Problem]) -> "Index":
        return replace(self, problems=(*self.problems, *problems))

    def with_classes(self, classes: Mapping[str, int | str], names: Sequence[str | None] | None = None) -> "Index":
        """Matched by name to `classes`, which maps names to ids. Objects of any other class are dropped.

        `names`, if given, first renames each of this index's classes.
        """
        labels = label_table(self.classes if names is None else names, list(classes))[self.labels]
        renamed = replace(self, classes=tuple(classes), class_ids=tuple(classes.values()), labels=labels)
        return renamed.keep_objects(labels >= 0)

    @staticmethod
    def join(parts: Sequence["Index"]) -> "Index":
        """One index from several, with classes matched by name. Image ids are renumbered if they collide."""
        if len(parts) == 1:
            return parts[0]
        classes, starts = merged_classes(parts), np.cumsum([0, *map(len, parts)])
        declares_ids = any(part.class_ids for part in parts)
        parts = [replace(part, images=part.images + starts[i]).with_classes(classes) for i, part in enumerate(parts)]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in PER_IMAGE + PER_OBJECT
        }
        own_ids = all(part.own_ids for part in parts) and len(np.unique(columns["image_ids"])) == starts[-1]
        if not own_ids:
            columns["image_ids"] = np.arange(1, starts[-1] + 1)
        return replace(
            parts[0],
            class_ids=parts[0].class_ids if declares_ids else (),
            labelled=all(part.labelled for part in parts),
            own_ids=bool(own_ids),
            problems=tuple(problem for part in parts for problem in part.problems),
            **columns,
        )


def merged_classes(parts: Sequence[Index]) -> dict[str, int | str]:
    """Each class of any part, with its id. Declared classes keep their order; the rest are sorted and numbered."""
    declared = [pair for part in parts for pair in zip(part.classes, part.class_ids, strict=False)]
    others = sorted({name for part in parts for name in part.classes})
    classes: dict[str, int | str] = {}
    taken: set[int | str] = set()
    highest = 0
    for name, class_id in [*declared, *((name, None) for name in others)]:
        if name not in classes:
            classes[name] = chosen = highest + 1 if class_id is None or class_id in taken else class_id
            taken.add(chosen)
            highest = max(highest, chosen) if isinstance(chosen, int) else highest
    return classes


def label_table(source: Sequence[str | None], target: Sequence[str]) -> np.ndarray:
    """For each name in `source`, its position in `target`, or -1."""
    positions: dict[str | None, int] = {name: position for position, name in enumerate(target)}
    return np.array([positions.get(name, -1) for name in source], dtype=np.int64)
