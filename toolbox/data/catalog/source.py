"""One data set on disk: its format, and each of its splits read and held to its images."""

import inspect
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from toolbox.console import log, working
from toolbox.data.catalog.archives import unpacked
from toolbox.data.catalog.cleaning import WRONG_SIZE, Exif, WrongSize, clean_boxes, find_repeats, fit_to_images
from toolbox.data.catalog.remembering import remembered
from toolbox.data.catalog.scanning import FACTS, scan
from toolbox.data.catalog.splitting import default_splits
from toolbox.data.formats.builder import UNREADABLE, Readers
from toolbox.data.formats.folder import Folder
from toolbox.errors import UserError, listing, suggest
from toolbox.files import absolute, signature
from toolbox.registry import FORMATS, Spec
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

_DOWNLOADS = {"vocdevkit": "voc", "coco": "coco"}


@dataclass(frozen=True)
class Split:
    """An index, with what scanning found out about each of its images."""

    index: Index
    facts: np.ndarray

    def keep(self, mask: np.ndarray) -> "Split":
        return Split(self.index.keep_images(mask), self.facts[mask])

    @staticmethod
    def join(parts: Sequence["Split"]) -> "Split":
        index, facts = Index.join([part.index for part in parts]), np.concatenate([part.facts for part in parts])
        index, kept = find_repeats(index)
        return Split(index, facts).keep(kept)


class Reading:
    """A data set as one format sees it."""

    def __init__(self, spec: Spec, folder: Folder, exif: Exif, wrong_size: WrongSize) -> None:
        self.spec, self.folder, self.exif, self.wrong_size = spec, folder, exif, wrong_size
        self.format = str(spec.get("type"))
        self.root = folder.file or folder.base
        reader = FORMATS.build(spec, "format")
        self.readers: Readers = reader.splits(folder)
        self.defaults = default_splits(self.readers)
        # A plugin's reader may be edited between runs, as the data may.
        self._fingerprint = cache(lambda: f"{folder.fingerprint()} {signature(inspect.getfile(type(reader)))}")
        self._splits: dict[tuple[str, bool], Split] = {}

    def annotations(self, name: str) -> Index:
        """A split as its files have it, before any image is opened."""
        if name not in self.readers:
            raise UserError(f"{self.root} has no split {name!r}. {suggest(name, self.readers)}")
        key = (self.root, self.folder.image_root, dict(self.spec), name)
        with working("Reading annotations"):
            return remembered(key, self._fingerprint, self.readers[name])

    def read(self, names: Sequence[str], images: bool = True) -> Split:
        """The named splits, checked and joined. Without `images`, none is opened unless the boxes need its size."""
        for name in names:
            if (name, images) not in self._splits:
                self._splits[name, images] = self._checked(name, images)
        return Split.join([self._splits[name, images] for name in names])

    def _checked(self, name: str, images: bool) -> Split:
        index = self.annotations(name)
        if not images and not index.normalised:
            return Split(clean_boxes(index), np.zeros(len(index), FACTS))
        files = index.files.tolist()
        if files and not any(map(os.path.exists, files)):
            raise UserError(
                f"None of the {len(files)} images that {index.origins[0]} and its like annotate was found, such as "
                f"{Path(files[0]).name}. Name their folder with --cfg-options data.images=FOLDER."
            )
        facts, faults = scan(files, (self.root, name))
        index, usable = fit_to_images(index.with_problems(faults), facts, self.exif, self.wrong_size)
        index = clean_boxes(index.keep_images(usable))
        lost = sum(problem.kind in (UNREADABLE, WRONG_SIZE) for problem in index.problems)
        if lost > (most := max(3, len(files) // 50)):
            reason = f"{lost} images of {name} cannot be used, and at most {most} may be left out. Mend or remove them"
            index = index.with_problems([Problem("splits that lose too many images", self.root, reason, None, "error")])
        return Split(index, facts[usable])


@working("Listing files")
def open_source(root: str, format: Spec | None, images: str | None, exif: Exif, wrong_size: WrongSize) -> Reading:
    """The one reading of a folder, a ZIP, or the file that describes a data set."""
    path = absolute(root)
    if not path.exists():
        name = _DOWNLOADS.get(path.name.lower())
        fetch = f"Fetch it with `detbox download-data {name}` (tools/download_data.py), or give" if name else "Give"
        raise UserError(f"There is no data set at {root}. {fetch} yours with --data PATH.")
    image_root = Path(images).expanduser().resolve() if images else None
    if image_root and not image_root.is_dir():
        raise UserError(f"data.images: there is no folder {images}. Check the path.")
    folder = Folder(unpacked(path) if path.is_file() and path.suffix.lower() == ".zip" else path, image_root)

    readings, failures = [], []
    for spec in [format] if format and "type" in format else [{"type": name} for name in FORMATS.components()]:
        try:
            readings += [reading] if (reading := Reading(spec, folder.again(), exif, wrong_size)).readers else []
        except UserError as error:
            failures.append(error)
    if failures and not readings:
        raise failures[0]
    if failures:
        raise UserError(f"{failures[0]} Or, to read only its {readings[0].format} files, {_choice(readings[0])}.")
    if not readings and (inner := folder.describing(".zip", ".tar", ".gz", ".rar", ".7z")):
        raise UserError(f"{root} holds archives but no annotations. Unpack them first: {listing(inner, 3)}.")
    if not readings:
        kinds = f"the {format['type']} format" if format and "type" in format else listing(FORMATS.components())
        raise UserError(
            f"{root} holds no annotations that detbox reads ({kinds}). Give the folder that has the labels, a ZIP "
            "of it, or the file that describes it. docs/datasets.md shows the layouts."
        )
    chosen = readings[0] if len(readings) == 1 else _agreed(readings)
    if format and "type" not in format:  # options for whichever format it is
        chosen = Reading({**format, "type": chosen.format}, folder.again(), exif, wrong_size)
    return chosen


def _choice(reading: Reading) -> str:
    return f"pass --cfg-options data.format={reading.format}"


def _agreed(readings: list[Reading]) -> Reading:
    """Where formats hold the same boxes, the one that says most about splits."""
    readings.sort(key=lambda reading: -len({name for names in reading.defaults.values() for name in names}))
    contents = [(reading, *_contents(reading)) for reading in readings]
    (first, counts, sums, val), *others = [item for item in contents if item[1]] or contents[:1]
    for other, other_counts, other_sums, other_val in others:
        same_boxes = counts == other_counts and all(abs(sums[k] - other_sums[k]).max() <= 1.5 * counts[k] for k in sums)
        if not same_boxes or (val and other_val and val != other_val):
            raise UserError(
                f"{first.root} holds two readings that differ{' in their splits' * same_boxes}: {first.format} with "
                f"{counts.total()} boxes, and {other.format} with {other_counts.total()}. To choose, "
                f"{_choice(first)} or data.format={other.format}, or give the annotations' own folder or file."
            )
        log.info(f"The {other.format} files of {first.root} hold the same boxes as its {first.format} files.")
    return first


def _contents(reading: Reading) -> tuple[Counter[tuple[str, str]], dict[tuple[str, str], np.ndarray], set[str]]:
    """For each image and class, the number of boxes and the sum of their corners; and the validation images."""
    index = reading.read(list(reading.readers), images=False).index
    keys = list(zip(index.files[index.images].tolist(), np.array(index.classes)[index.labels].tolist(), strict=True))
    sums: dict[tuple[str, str], np.ndarray] = {}
    for key, box in zip(keys, index.boxes, strict=True):
        sums[key] = sums.get(key, 0) + box
    val = [name for name in reading.defaults["val"] if name not in reading.defaults["train"]]
    return Counter(keys), sums, set(reading.read(val, images=False).index.files.tolist()) if val else set()
