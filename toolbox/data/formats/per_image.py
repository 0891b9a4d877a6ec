"""What the formats with one annotation file for each image share."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from toolbox.console import track
from toolbox.data.formats.builder import UNREADABLE, IndexBuilder
from toolbox.data.formats.folder import Folder, folder_of, stem_of
from toolbox.data.formats.parsing import MAX_LIST_BYTES, peek, read_text
from toolbox.data.formats.roles import role_of
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

Unlabelled = Literal["background", "skip"]
"""What an image without an annotation file is."""

MISSING = {
    "background": "images without an annotation file, used as background (data.format.unlabelled=skip omits them)",
    "skip": "images without an annotation file, left out (data.format.unlabelled=background keeps them)",
}


@dataclass
class Listing:
    """The images of one split, and what went wrong in gathering them."""

    images: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def recognised(files: Iterable[str], is_ours: Callable[[bytes], bool], folder: Folder) -> list[str]:
    """The files that look right, and in the same folders the broken ones that are named after an image."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[folder_of(file)].append(file)
    stems, found = None, []
    for siblings in by_folder.values():
        if any(is_ours(peek(file)) for file in siblings[:: max(1, len(siblings) // 20)]):
            stems = stems or set(map(stem_of, folder.images))
            found += [file for file in siblings if stem_of(file) in stems or is_ours(peek(file))]
    if found:
        folder.assume_images(found)
    return found


def by_folders(folder: Folder, pairs: Mapping[str, str], problems: Iterable[Problem]) -> dict[str, Listing]:
    """Splits as the names of folders give them. A folder of pictures that nothing annotates is in none."""
    annotated = set(map(folder_of, pairs))
    listings: dict[str, Listing] = defaultdict(Listing)
    strays: dict[str, int] = defaultdict(int)
    for place, group in itertools.groupby(folder.images, folder_of):
        images, split = list(group), folder.split_of(place + os.sep)
        if role_of(split) or not pairs:
            listings[split].images += images
        elif place in annotated:
            for image in images:
                listings[folder.split_of(pairs.get(image, image))].images.append(image)
        else:
            strays[place] += len(images)
    unused = (
        Problem("folders whose images have no annotations, left out", k, f"{n} images") for k, n in strays.items()
    )
    return share_out(listings, [*problems, *unused])


def from_list(folder: Folder, path: str, split: str) -> Listing:
    """A text file that names one image on each line."""
    listing, seen = Listing(), set()
    for line, text in enumerate(read_text(path, MAX_LIST_BYTES).splitlines(), start=1):
        if not (name := text.strip().strip('"')) or name.startswith("#"):
            continue
        if (image := folder.find_image(name, path, split, anywhere=True)) is None:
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
