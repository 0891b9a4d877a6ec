"""What the formats with one annotation file for each image share."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from toolbox.console import track
from toolbox.data.formats.builder import UNREADABLE, IndexBuilder
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.parsing import MAX_LIST_BYTES, peek, read_text
from toolbox.data.formats.roles import role_of
from toolbox.data.formats.walking import folder_of, stem_of
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

Unlabelled = Literal["background", "skip"]
"""What an image without an annotation file is."""

MISSING = {
    "background": "images without an annotation file, used as background (data.format.unlabelled=skip omits them)",
    "skip": "images without an annotation file, left out (data.format.unlabelled=background keeps them)",
}
_STRAYS = "folders without annotations, left out (data.format.unlabelled=background keeps them)"


@dataclass
class Listing:
    """The images of one split, and what went wrong in gathering them."""

    images: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @staticmethod
    def join(parts: Sequence["Listing"]) -> "Listing":
        images = [image for part in parts for image in part.images]
        return Listing(images, [problem for part in parts for problem in part.problems])


def recognised(files: Iterable[str], is_ours: Callable[[bytes], bool], folder: Folder) -> list[str]:
    """The files that look right, and in the same folders the broken ones that are named after an image."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[folder_of(file)].append(file)
    found = []
    for siblings in by_folder.values():
        if any(is_ours(peek(file)) for file in siblings[:: max(1, len(siblings) // 20)]):
            found += [file for file in siblings if stem_of(file) in folder.by_stem or is_ours(peek(file))]
    if found:
        folder.assume_images(found)
    return found


def by_folders(
    folder: Folder, pairs: Mapping[str, str], problems: Iterable[Problem], unlabelled: Unlabelled | None
) -> dict[str, Listing]:
    """Splits as the names of folders give them. A folder of pictures that nothing annotates is in none, unless told."""
    annotated = set(map(folder_of, pairs))
    listings: dict[str, Listing] = defaultdict(Listing)
    strays: dict[str, int] = defaultdict(int)
    for place, group in itertools.groupby(folder.images, folder_of):
        images, split = list(group), folder.split_of_folder(place)
        if role_of(split) or not pairs:
            listings[split].images += images
        elif place in annotated or unlabelled == "background":
            for image in images:
                listings[folder.split_of(pairs.get(image, image))].images.append(image)
        else:
            strays[place] += len(images)
    unused = (Problem(_STRAYS, k, f"{n} images") for k, n in strays.items())
    return share_out(listings, [*problems, *unused])


def is_class_list(path: str) -> bool:
    """Lists such as VOC's cat_train.txt mark each image with 1, 0 or -1, for the classification task."""
    rows = [row for row in peek(path, 200)[:200].splitlines()[:3] if row.strip()]
    return bool(rows) and all(re.fullmatch(rb"\S+\s+(-?1|0)\s*", row) for row in rows)


def split_lists(folder: Folder) -> dict[str, list[str]]:
    """By role, the text files that are named after one and whose rows name images."""
    lists = defaultdict(list)
    for file in folder.files(".txt"):
        if (stem := stem_of(file)) not in folder.by_stem and (role := role_of(stem)) and not is_class_list(file):
            rows = [row.strip() for row in peek(file).decode("utf-8-sig", "replace").splitlines()[:20]]
            names = {name for row in rows if 0 < len(row.split()) < 5 for name in (row, row.split()[0])}
            if any(folder.find_image(name, file, role) for name in names):
                lists[role].append(file)
    return lists


def from_lists(folder: Folder, paths: Iterable[str], split: str) -> Listing:
    return Listing.join([from_list(folder, path, split) for path in paths])


def from_list(folder: Folder, path: str, split: str) -> Listing:
    """A text file that names one image on each line."""
    listing, seen = Listing(), set()
    for line, text in enumerate(read_text(path, MAX_LIST_BYTES).splitlines(), start=1):
        if not (name := text.strip().strip('"')) or name.startswith("#"):
            continue
        # PaddleDetection adds the annotation's path to the row.
        if (image := folder.find_image(name, path, split) or folder.find_image(name.split()[0], path, split)) is None:
            listing.problems.append(Problem(UNREADABLE, path, f"there is no image {name!r}", line))
        elif image in seen:
            listing.problems.append(Problem("images listed twice, used once", path, name, line))
        else:
            seen.add(image)
            listing.images.append(image)
    return listing


def share_out(listings: dict[str, Listing], problems: Iterable[Problem]) -> dict[str, Listing]:
    """Give every split the problems of the whole data set, which are then reported whichever is read."""
    problems = list(problems)
    return {name: Listing(own.images, [*own.problems, *problems]) for name, own in listings.items()}


def unlisted(listings: Mapping[str, Listing], pairs: Mapping[str, str]) -> Iterator[Problem]:
    listed = {image for listing in listings.values() for image in listing.images}
    return (Problem("labelled images that no split lists, left out", image) for image in pairs if image not in listed)


def read_split(
    listing: Listing,
    pairs: Mapping[str, str],
    add: Callable[[IndexBuilder, str, str], None],
    expected: Callable[[str], str],
    unlabelled: Unlabelled,
    classes: Sequence[tuple[str, int]] = (),
    normalised: bool = False,
) -> Index:
    """`add(builder, image, file)` reads one file. `expected(image)` is where a missing one was looked for."""
    builder = IndexBuilder(classes, listing.problems)
    labelled = any(image in pairs for image in listing.images)
    for image in track(listing.images, "Reading labels", len(listing.images)):
        if image in pairs:
            with builder.whole_file():
                add(builder, image, pairs[image])
            continue
        if labelled:
            builder.problems.append(Problem(MISSING[unlabelled], image, f"there is no {expected(image)}"))
        if unlabelled == "background" or not labelled:
            builder.add_image(image, expected(image))
    return builder.build(labelled, normalised)
