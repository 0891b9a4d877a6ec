"""PASCAL VOC and LabelImg: an XML file for each image."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from toolbox.data.formats import per_image
from toolbox.data.formats.builder import IndexBuilder, Readers
from toolbox.data.formats.folder import ORPHAN, Folder, folder_of
from toolbox.data.formats.parsing import MAX_SMALL_BYTES, number, xml_children
from toolbox.data.formats.roles import role_of
from toolbox.errors import FileError
from toolbox.registry import FORMATS
from toolbox.structures.problems import Problem

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@FORMATS.register_module("voc")
@dataclass(frozen=True)
class VOC:
    """XML beside the images or in any other folder. Splits come from `ImageSets/Main`, or else from folder names.

    A devkit's splits are named like `2007/trainval`. `one_based` says that the first pixel is 1, not 0.
    """

    one_based: bool = False
    unlabelled: per_image.Unlabelled = "skip"

    def splits(self, folder: Folder) -> Readers:
        files = per_image.recognised(folder.describing(".xml"), _is_voc, folder)
        if not files:
            return {}
        pairs, problems = _pair(folder, files)
        if lists := _image_sets(folder):
            listings = {name: per_image.from_list(folder, file, "") for name, file in lists.items()}
            listings = per_image.share_out(listings, [*problems, *per_image.unlisted(listings, pairs)])
        else:
            listings = per_image.by_folders(folder, pairs, problems)

        def expected(image: str) -> str:
            return os.path.join(folder_of(files[0]), f"{Path(image).stem}.xml")

        read = partial(per_image.read_split, pairs=pairs, add=self._add, expected=expected, unlabelled=self.unlabelled)
        return {name: partial(read, listing) for name, listing in listings.items()}

    def _add(self, builder: IndexBuilder, image: str, file: str) -> None:
        size, objects = [0.0, 0.0], []
        for element in xml_children(file, MAX_SMALL_BYTES):
            try:
                if element.tag == "size":
                    size = [number((element.findtext(s) or "").strip() or "0", s) for s in ("width", "height")]
                for item in element.iter("object"):
                    objects.append(self._read_object(element := item))
            except ValueError as error:
                builder.refuse(file, element.sourceline, error)
        position = builder.add_image(image, file, size)
        for name, box, line, difficult in objects:
            builder.add_box(position, name, box, line, difficult=difficult)

    def _read_object(self, item: Any) -> tuple[str, list[float], int, bool]:
        name, box = (item.findtext("name") or "").strip(), item.find("bndbox")
        if not name or box is None:
            raise ValueError(f"an object has no {'<bndbox>' if name else '<name>'}")
        corners = [number(box.findtext(corner), corner) - self.one_based for corner in _CORNERS]
        difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes")
        return name, corners, box.sourceline, difficult


def _is_voc(ends: bytes) -> bool:
    return re.search(rb"<(\w+:)?annotation[\s>/]", ends.lower()) is not None and b"<annotations" not in ends


def _pair(folder: Folder, files: list[str]) -> tuple[dict[str, str], list[Problem]]:
    """By stem, since renaming files leaves `<filename>` stale; and by `<filename>` where no stem matches."""
    pairs, problems = folder.pair(files)
    left = []
    for problem in problems:
        image = _named_image(folder, problem.file) if problem.kind == ORPHAN else None
        if image and image not in pairs:
            pairs[image] = problem.file
        else:
            left.append(problem)
    return pairs, left


def _named_image(folder: Folder, file: str) -> str | None:
    try:
        names = [child.text for child in xml_children(file, MAX_SMALL_BYTES) if child.tag == "filename"]
    except FileError:
        return None
    return folder.find_image(names[0].strip(), file) if names and names[0] else None


def _image_sets(folder: Folder) -> dict[str, str]:
    lists = {}
    for file in folder.describing(".txt"):
        parts = Path(folder.relative(folder_of(file))).parts if "imagesets" in file.lower() else ()
        lower, name = [part.lower() for part in parts], Path(file).stem
        # Lists such as cat_train.txt serve the classification task.
        if (lower[-2:] == ["imagesets", "main"] or lower[-1:] == ["imagesets"]) and not ("_" in name and role_of(name)):
            above = parts[: lower.index("imagesets")]
            prefix = above[-1].removeprefix("VOC") + "/" if above else ""
            lists[prefix + name] = file
    return lists
