"""YOLO: a text file for each image, with a row of fractions for each object."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from toolbox.data.formats import per_image
from toolbox.data.formats.builder import IndexBuilder, Readers
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.pairing import ORPHAN, pair
from toolbox.data.formats.parsing import number, peek, read_text
from toolbox.data.formats.roles import role_of
from toolbox.data.formats.walking import folder_of, is_within
from toolbox.data.formats.yolo_layout import NAME_FILES, Layout, read_layout
from toolbox.data.images import KNOWN_EXTENSIONS
from toolbox.registry import FORMATS
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

_ROW = re.compile(rb"^\W*\d[\d.,eE+]*([ \t,;]+[-+\d.,eE]+){4}", re.MULTILINE)
_LARGEST_FRACTION = 2.0
"""A larger value is no overshoot, but pixels."""
_MOSTLY_MISSING = 20


@FORMATS.register_module("yolo")
@dataclass(frozen=True)
class YOLO:
    """A row is `class x y width height`, or a class and a polygon.

    By YOLO's convention an image without a label file is background. If most have none, `unlabelled` must say so.
    """

    unlabelled: per_image.Unlabelled | None = None

    def splits(self, folder: Folder) -> Readers:
        if folder.file and not folder.describing(".yaml", ".yml", ".data", ".names", ".txt"):
            return {}
        layout = read_layout(folder)
        labels = _label_files(folder, layout)
        if not (layout.names and layout.entries) and not _hold_rows(labels):
            return {}
        folder.assume_images(labels)
        pairs, problems = pair(folder, labels)
        problems = [problem for problem in problems if problem.kind != ORPHAN or _ROW.search(peek(problem.file))]
        problems += [*layout.problems, *_borrowed_names(layout, set(map(folder_of, pairs.values())))]
        if not layout.names:
            problems.append(
                Problem("class names not found, so classes are numbered", folder.base, "add classes.txt or data.yaml")
            )
        listings = per_image.by_folders(folder, pairs, problems, self.unlabelled)
        layout.entries = layout.entries or per_image.split_lists(folder)
        if any(layout.entries.values()):
            listings = _described(folder, layout, listings)
            listings = per_image.share_out(listings, [*problems, *per_image.unlisted(listings, pairs)])
        return {name: partial(self._read, layout, listing, pairs) for name, listing in listings.items()}

    def _read(self, layout: Layout, listing: per_image.Listing, pairs: dict[str, str]) -> Index:
        names_for = cache(layout.names_for if layout.names else lambda _: ("", {}))
        first = next((pairs[image] for image in listing.images if image in pairs), next(iter(layout.names), ""))
        classes = [(name, class_id) for class_id, name in names_for(folder_of(first))[1].items()]

        def add(builder: IndexBuilder, image: str, file: str) -> None:
            _add_rows(builder, image, file, *names_for(folder_of(file)), layout.has_key_points)

        index = per_image.read_split(listing, pairs, add, _expected, self.unlabelled or "background", classes, True)
        missing = sum(image not in pairs for image in listing.images)
        if self.unlabelled is None and index.labelled and missing >= max(_MOSTLY_MISSING, len(listing.images) / 2):
            reason = (
                f"{missing} of {len(listing.images)} images have no label file. Set "
                "data.format.unlabelled=background if they show nothing, or =skip if they are not labelled yet"
            )
            return index.with_problems(
                [Problem("splits mostly without labels", folder_of(first), reason, None, "error")]
            )
        return index


def _label_files(folder: Folder, layout: Layout) -> list[str]:
    """Every text file that may hold labels. Splits that lie outside the data set's folder are taken in."""
    for path in (path for paths in layout.entries.values() for path in paths if os.path.isdir(path)):
        folder.include(path, folder_of(_expected(os.path.join(path, "a"))))
    lists = {path for paths in layout.entries.values() for path in paths}
    return [f for f in folder.files(".txt") if f not in lists and f.rpartition(os.sep)[2].lower() not in NAME_FILES]


def _hold_rows(files: list[str]) -> bool:
    """Judged on a few files of each folder. VOC's ImageSets hold text files too, but no such rows."""
    seen: Counter[str] = Counter()
    for file in files:
        seen[folder := folder_of(file)] += 1
        if seen[folder] <= 200 and _ROW.search(peek(file)):
            return True
    return False


def _described(folder: Folder, layout: Layout, found: dict[str, per_image.Listing]) -> dict[str, per_image.Listing]:
    """The splits that the description names. One whose path leads nowhere is looked for by its role."""
    listings = {}
    for role, paths in layout.entries.items():
        parts = [
            per_image.Listing(folder.files(*KNOWN_EXTENSIONS, under=path))
            if os.path.isdir(path)
            else per_image.from_list(folder, path, role)
            for path in paths
        ]
        if not any(part.images for part in parts):
            parts = [per_image.Listing(own.images) for name, own in found.items() if role_of(name) == role] or parts
        if parts:
            listings[role] = per_image.Listing.join(parts)
    return listings


def _borrowed_names(layout: Layout, label_folders: set[str]) -> Iterator[Problem]:
    for place in sorted(label_folders) if layout.names else ():
        home = folder_of(file := layout.names_for(place)[0])
        if not is_within(place, home) and any(is_within(other, home) for other in label_folders):
            yield Problem("labels without class names of their own, given another folder's", place, file)


def _expected(image: str) -> str:
    head, found, tail = image.rpartition(f"{os.sep}images{os.sep}")
    return str(Path(os.path.join(head, "labels", tail) if found else image).with_suffix(".txt"))


def _add_rows(
    builder: IndexBuilder, image: str, file: str, names_file: str, names: dict[int, str], has_key_points: bool
) -> None:
    rows = read_text(file).splitlines()
    position = builder.add_image(image, file)
    for line, row in enumerate(rows, start=1):
        try:
            if not (values := _numbers(row)):
                continue
            label, *values = values[:5] if has_key_points else values
            if label < 0 or label % 1 or (names and label not in names):
                known = f"one of the {len(names)} classes of {names_file}, which count from 0" if names else "a class"
                raise ValueError(f"{label:g} is not {known}")
            if len(values) != 4 and (len(values) < 6 or len(values) % 2):
                raise ValueError(f"a row has {len(values) + 1} values, not `class x y width height` or a polygon")
            if max(values) > _LARGEST_FRACTION:
                raise ValueError(f"{max(values):g} looks like pixels. Divide by the image's width and height")
        except ValueError as error:
            builder.refuse(file, line, error)
            continue
        name = names[int(label)] if names else str(int(label))
        if len(values) == 4:
            x, y, width, height = values
            builder.add_box(position, name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), line)
        else:
            builder.add_outline(position, name, values, line)


def _numbers(row: str) -> list[float]:
    try:
        values = list(map(float, row.split()))
        if sum(values) * 0 == 0:  # all finite
            return values
    except ValueError:
        pass
    row = row.partition("#")[0].replace(";", " ").replace('"', "")
    # A comma separates values where the row has decimal points, or nothing else to separate them.
    words = row.replace(",", " ").split() if "." in row or len(row.split()) < 5 else row.split()
    return [number(word.strip(",").replace(",", "."), "a value") for word in words]
