"""COCO: a JSON file for each split."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from toolbox.data.formats.builder import IndexBuilder, Readers, class_name
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.parsing import MAX_WHOLE_BYTES, peek, read_json
from toolbox.data.formats.roles import UNSPLIT, role_of
from toolbox.data.formats.walking import folder_of, stem_of
from toolbox.registry import FORMATS
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, ...] | None = None
    area: float | list[float] | None = None
    iscrowd: bool | int | None = None
    ignore: bool | int | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")
    """Left undecoded, so polygons cost no memory."""


class _Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: str | int | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] | None = None


@FORMATS.register_module("coco")
@dataclass(frozen=True)
class COCO:
    """A split is named by its file, as in `instances_val2017.json`, or else by the folder that the file is in."""

    def splits(self, folder: Folder) -> Readers:
        files = folder.describing(".json")
        if len(files) > 100:  # then most are one image's each
            files = [file for file in files if stem_of(file) not in folder.by_stem]
        files = list(filter(_is_coco, files))
        files = [file for file in files if not Path(file).name.startswith(_OTHER_TASKS)] or files
        readers: dict[str, Callable[[], Index]] = {}
        for file in sorted(files, key=lambda file: Path(file).name.startswith("image_info_")):
            stem = Path(file).stem.removeprefix("instances_").removeprefix("image_info_")
            name = stem if role_of(stem) or folder.split_of(file) == UNSPLIT else folder.split_of(file)
            name = f"{name} ({os.path.relpath(file, folder.base)})" if name in readers else name
            readers[name] = partial(_read, folder, file, name)
        if len(readers) == 1 and not role_of(name) and len(folder.image_roles - {None}) > 1:
            return _by_image_folder(folder, readers[name]()) or readers
        return readers


def _is_coco(file: str) -> bool:
    ends = peek(file, 2**16).lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    is_marked = re.search(rb'"(images|annotations)"\s*:\s*\[|"category_id"', ends) is not None
    return is_marked and not ends.startswith(b"[") and b'"shapes"' not in ends


def _by_image_folder(folder: Folder, index: Index) -> Readers:
    splits = np.array([folder.split_of(file) for file in index.files.tolist()])
    return {str(split): partial(index.keep_images, splits == split) for split in np.unique(splits)}


def _read(folder: Folder, file: str, split: str) -> Index:
    content = read_json(file, _File, MAX_WHOLE_BYTES)
    objects = content.annotations or []
    categories = _real_categories(content.categories, objects)
    builder = IndexBuilder((str(category.name), category.id) for category in categories)
    # Keyed by text, since exporters mix 1 and "1".
    names: dict[str, str] = {}
    for category in categories:
        name = class_name(category.name)
        if not name:
            builder.refuse(file, None, f"category id {category.id} has no name")
        if names.setdefault(str(category.id), name) != name:
            builder.refuse(file, None, f"category id {category.id} is both {names[str(category.id)]!r} and {name!r}")
        elif builder.classes[name] != category.id:
            builder.problems.append(Problem("categories that share a name, merged", file, name))

    positions: dict[str, int] = {}
    for position, image in enumerate(content.images):
        written = image.file_name or image.coco_url or ""
        path = folder.find_image(written, file, split) or os.path.join(folder_of(file), written)
        builder.add_image(path, file, (image.width or 0, image.height or 0), image.id)
        if (first := positions.setdefault(str(image.id), position)) != position:
            builder.refuse(file, None, f"image id {image.id} is both {content.images[first].file_name} and {written}")

    for number, item in enumerate(objects, start=1):
        at, label = positions.get(str(item.image_id)), names.get(str(item.category_id))
        if at is None:
            reason = f"annotation {number} is for image id {item.image_id}"
            builder.problems.append(Problem("boxes of an image that is not listed, left out", file, reason))
        elif label is None:
            builder.refuse(file, None, f"annotation {number} has category id {item.category_id}, which is not listed")
        elif item.bbox and len(item.bbox) == 4:
            x, y, width, height = item.bbox
            area = item.area if isinstance(item.area, float) else abs(width * height)
            builder.add_box(at, label, (x, y, x + width, y + height), 0, area, bool(item.iscrowd), bool(item.ignore))
        elif not item.bbox and (outline := _polygon(item.segmentation)):
            builder.add_outline(at, label, outline, crowd=bool(item.iscrowd), difficult=bool(item.ignore))
        else:
            builder.refuse(file, None, f"annotation {number} needs a bbox of [x, y, width, height], or a polygon")
    return builder.build(labelled=bool(objects))


def _real_categories(categories: list[_Category], objects: list[_Object]) -> list[_Category]:
    """By ascending id, without the unused parent that Roboflow adds or the background that others do."""
    used = {str(category_id) for category_id in {item.category_id for item in objects}}

    def is_placeholder(category: _Category) -> bool:
        children = (other for other in categories if other is not category and other.supercategory == category.name)
        is_parent = category.supercategory == "none" and any(children)
        return str(category.id) not in used and (is_parent or str(category.name).strip("_").lower() == "background")

    kept = [category for category in categories if not is_placeholder(category)]
    return sorted(kept, key=lambda category: (isinstance(category.id, str), category.id))


def _polygon(segmentation: msgspec.Raw) -> Sequence[float]:
    try:
        parts = msgspec.json.decode(segmentation, type=list[list[float]])
    except msgspec.ValidationError:
        return ()
    return [value for part in parts if len(part) % 2 == 0 for value in part]
