"""PASCAL VOC and LabelImg: an XML file for each image."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from toolbox.data.formats import per_image
from toolbox.data.formats.builder import IndexBuilder, Readers
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.pairing import pair
from toolbox.data.formats.parsing import MAX_SMALL_BYTES, number, xml_children
from toolbox.data.formats.walking import folder_of
from toolbox.registry import FORMATS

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
        folder.include(os.path.join(folder_of(folder.base), "ImageSets") if folder_of(files[0]) == folder.base else "")
        folder.assume_images(files)
        pairs, problems = pair(folder, files, _image_name)
        if lists := _image_sets(folder) or per_image.split_lists(folder):
            listings = {name: per_image.from_lists(folder, paths, "") for name, paths in lists.items()}
            listings = per_image.share_out(listings, [*problems, *per_image.unlisted(listings, pairs)])
        else:
            listings = per_image.by_folders(folder, pairs, problems, self.unlabelled)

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


def _image_name(file: str) -> str | None:
    names = [child.text for child in xml_children(file, MAX_SMALL_BYTES) if child.tag == "filename" and child.text]
    return names[0].strip() if names else None


def _image_sets(folder: Folder) -> dict[str, list[str]]:
    lists = {}
    for file in folder.describing(".txt"):
        parts = folder.parts(folder_of(file))
        if (parts[-2:] == ("imagesets", "main") or parts[-1:] == ("imagesets",)) and not per_image.is_class_list(file):
            above = parts[: parts.index("imagesets")]
            lists[(above[-1].removeprefix("voc") + "/" if above else "") + Path(file).stem] = [file]
    return lists
