"""LabelMe and AnyLabeling: a JSON file for each image."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from toolbox.data.formats import per_image
from toolbox.data.formats.builder import IndexBuilder, Readers
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.pairing import pair
from toolbox.data.formats.parsing import MAX_LIST_BYTES, read_json
from toolbox.registry import FORMATS
from toolbox.structures.problems import Problem

_IGNORE = "__ignore__"
_OPEN_SHAPES = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | None = None
    difficult: bool | None = None
    flags: dict[str, bool] | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


@FORMATS.register_module("labelme")
@dataclass(frozen=True)
class LabelMe:
    """Each shape becomes its bounding box. Shapes with the same label and group id are one object."""

    unlabelled: per_image.Unlabelled = "skip"

    def splits(self, folder: Folder) -> Readers:
        files = per_image.recognised(folder.describing(".json"), lambda ends: b'"shapes"' in ends, folder)
        if not files:
            return {}
        pairs, problems = pair(folder, files, lambda file: read_json(file, _File, MAX_LIST_BYTES).image_path)
        read = partial(per_image.read_split, pairs=pairs, add=_add, expected=_expected, unlabelled=self.unlabelled)
        return {
            name: partial(read, own)
            for name, own in per_image.by_folders(folder, pairs, problems, self.unlabelled).items()
        }


def _expected(image: str) -> str:
    return str(Path(image).with_suffix(".json"))


def _add(builder: IndexBuilder, image: str, file: str) -> None:
    content = read_json(file, _File, MAX_LIST_BYTES)
    position = builder.add_image(image, file, (content.image_width or 0, content.image_height or 0))
    objects: dict[tuple[str, object], list[_Shape]] = defaultdict(list)
    for number, shape in enumerate(content.shapes, start=1):
        name = str(shape.label).strip()
        if shape.shape_type in _OPEN_SHAPES or len(shape.points) < 2:
            builder.skip_shape(file, None, f"shape {number}, the {shape.shape_type} {name!r}")
        elif not name:
            builder.refuse(file, None, f"shape {number} has no label")
        else:
            # Rectangles share a group to tie them to key points, not to each other.
            is_part = shape.group_id is not None and shape.shape_type != "rectangle"
            objects[name, shape.group_id if is_part else f"shape {number}"].append(shape)
    # A region to ignore has no class of its own, and any will do to carry it.
    carrier = next((name for name, _ in objects if name != _IGNORE), None)
    for (name, _), shapes in objects.items():
        outline = [value for shape in shapes for value in _outline(shape)]
        difficult = any(shape.difficult or (shape.flags or {}).get("difficult") for shape in shapes)
        if name != _IGNORE:
            builder.add_outline(position, name, outline, difficult=difficult)
        elif carrier:
            builder.add_outline(position, carrier, outline, crowd=True)
        else:
            builder.problems.append(Problem("regions to ignore in images without objects, left out", file))


def _outline(shape: _Shape) -> list[float]:
    if shape.shape_type != "circle":
        return [value for point in shape.points for value in point]
    (x, y), radius = shape.points[0], math.dist(*shape.points[:2])
    return [x - radius, y - radius, x + radius, y + radius]
