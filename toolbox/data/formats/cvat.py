"""CVAT's own XML, for images and for video."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbox.data.formats.builder import IndexBuilder, Readers
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.parsing import MAX_WHOLE_BYTES, number, peek, xml_children
from toolbox.data.formats.roles import UNSPLIT, role_of
from toolbox.registry import FORMATS
from toolbox.structures.index import Index


@FORMATS.register_module("cvat")
@dataclass(frozen=True)
class CVAT:
    """Boxes, polygons, ellipses and masks become bounding boxes. Subsets are splits."""

    def splits(self, folder: Folder) -> Readers:
        files = folder.describing(".xml")
        # Thousands of XML files are one for each image, and not worth a look each.
        files = [file for file in files if len(files) < 1000 or "annotations" in Path(file).name.lower()]
        readers: dict[str, Callable[[], Index]] = {}
        for file in files:
            if b"<annotations" in (ends := peek(file)) and any(tag in ends for tag in (b"<meta", b"<image", b"<track")):
                for split, builder in _Task(folder, file).read().items():
                    readers[f"{split} ({file})" if split in readers else split] = builder.build
        return readers


class _Task:
    def __init__(self, folder: Folder, file: str) -> None:
        self.folder, self.file = folder, file
        self.split = Path(file).stem if role_of(Path(file).stem) else folder.split_of(file)
        self.builders: dict[str, IndexBuilder] = {}
        self.classes: list[str] = []
        self.frame_size = ("0", "0")
        self.positions: dict[tuple[str, str], int] = {}

    def read(self) -> dict[str, IndexBuilder]:
        for element in xml_children(self.file, MAX_WHOLE_BYTES):
            if element.tag == "meta":
                labels = (label for label in element.iter("label") if label.findtext("type") != "tag")
                self.classes = [(label.findtext("name") or "").strip() for label in labels]
                self.frame_size = tuple(element.findtext(f".//original_size/{s}", "0") for s in ("width", "height"))
            elif element.tag == "image":
                size = (element.get("width", "0"), element.get("height", "0"))
                self._add(element, element.get("name", ""), size, list(element))
            elif element.tag == "track":
                for shape in element.iterfind("*[@frame]"):
                    if shape.get("outside") != "1":
                        self._add(element, f"frame_{shape.get('frame'):0>6}", self.frame_size, [shape])
        return self.builders or {self.split: IndexBuilder()}

    def _add(self, holder: Any, name: str, size: tuple[str, ...], shapes: list[Any]) -> None:
        subset = holder.get("subset", "")
        split = subset if role_of(subset) else self.split
        image = self.folder.find_image(name, self.file, subset or split) or str(Path(self.file).parent / name)
        split = self.folder.split_of(image) if split == UNSPLIT else split
        if split not in self.builders:
            self.builders[split] = IndexBuilder((label, i) for i, label in enumerate(self.classes, start=1))
        builder, shape = self.builders[split], holder
        try:
            if holder.tag == "image" or (split, image) not in self.positions:
                self.positions[split, image] = builder.add_image(image, self.file, [number(v, "a size") for v in size])
            for shape in shapes:
                label = (shape.get("label") or holder.get("label") or "").strip()
                if shape.tag in ("points", "polyline", "cuboid", "skeleton"):
                    builder.skip_shape(self.file, shape.sourceline, f"the {shape.tag} {label!r}")
                elif shape.tag in ("box", "polygon", "ellipse", "mask"):
                    if not label:
                        raise ValueError(f"a {shape.tag} has no label")
                    flags = {a.get("name", "").lower(): (a.text or "").strip().lower() in ("1", "true") for a in shape}
                    marks = {"difficult": flags.get("difficult", False), "crowd": flags.get("iscrowd", False)}
                    builder.add_outline(self.positions[split, image], label, _outline(shape), shape.sourceline, **marks)
        except ValueError as error:
            builder.refuse(self.file, shape.sourceline, error)


def _outline(shape: Any) -> list[float]:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name), name) for name in names]

    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.get("points", "").strip("; ").split(";")]
        if any(len(point) != 2 for point in points):
            raise ValueError("a polygon's points must be written x,y;x,y with decimal points")
        return [number(value, "a point") for point in points for value in point]
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    angle = math.radians(number(shape.get("rotation", "0"), "rotation"))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = values("cx", "cy", "rx", "ry")
        half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        x0, y0, x1, y1 = values("xtl", "ytl", "xbr", "ybr")
        x, y, a, b = (x0 + x1) / 2, (y0 + y1) / 2, abs(x1 - x0) / 2, abs(y1 - y0) / 2
        half_width, half_height = a * cos + b * sin, a * sin + b * cos
    return [x - half_width, y - half_height, x + half_width, y + half_height]
