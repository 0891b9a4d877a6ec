"""Matching annotation files to the images that they are named after."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from toolbox.data.formats.folder import Folder, kinship
from toolbox.data.formats.roles import role_of
from toolbox.data.formats.walking import folder_of, same_content, stem_of
from toolbox.errors import FileError
from toolbox.structures.problems import Problem

ORPHAN = "annotation files without an image, left out"
_SECOND = "annotation files for an image that has a nearer one, left out"


def pair(
    folder: Folder, annotations: Iterable[str], named_in: Callable[[str], str | None] | None = None
) -> tuple[dict[str, str], list[Problem]]:
    """The annotation file of each image that has one, and the files left over.

    Stems decide, since renaming leaves the name inside a file stale. `named_in` reads that name where none matches.
    """
    claims: dict[str, list[str]] = defaultdict(list)
    orphans: list[str] = []
    for file in annotations:
        place, stem = folder_of(file), stem_of(file)
        # Also a.jpg.xml, and Label Studio's 0123abcd-a.txt.
        found = folder.by_stem.get(stem) or folder.by_stem.get(re.sub(r"^[0-9a-f]{8}-|\.[a-z]{3,4}$", "", stem), [])
        image = folder.closest(found, folder.parts(place), role_of(folder.split_of_folder(place)), file)
        (claims[image] if image else orphans).append(file)

    pairs, problems = {}, []
    for image, files in claims.items():
        if len(files) > 1:
            problems += _choose(folder, image, files)
        pairs[image] = files[0]
    for file in orphans:
        with suppress(FileError):
            image = named_in and (name := named_in(file)) and folder.find_image(name, file)
            if image and pairs.setdefault(image, file) == file:
                continue
        problems.append(Problem(ORPHAN, file))
    return pairs, problems


def _choose(folder: Folder, image: str, files: list[str]) -> list[Problem]:
    """Put first the file that lies nearest to the image."""
    ranks = {file: kinship(folder.parts(folder_of(file)), folder.parts(folder_of(image))) for file in files}
    files.sort(key=ranks.__getitem__, reverse=True)
    if ranks[files[0]] == ranks[files[1]] and not same_content(files[0], files[1]):
        remedy = "Give the folder of the annotations to use as the data set, and set data.images"
        return [Problem("two annotations of one image", files[0], f"and {files[1]}. {remedy}", None, "error")]
    return [Problem(_SECOND, file, f"{files[0]} is used") for file in files[1:]]
