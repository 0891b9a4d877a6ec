"""The files of a data set, listed once for every reader, and the ways to find an annotation's image among them.

Paths are strings here: a Path object for each of a million files would cost more than reading them.
"""

import hashlib
import os
import re
import unicodedata
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path

from toolbox.data.formats.roles import role_of, split_of
from toolbox.data.images import KNOWN_EXTENSIONS
from toolbox.errors import UserError
from toolbox.files import signature
from toolbox.structures.problems import Problem

MAX_FILES = 5_000_000
_NOT_DATA = {"__macosx", "__pycache__", "segmentationclass", "segmentationobject", "masks"}
_OUR_OUTPUT = {"train.log", "predictions.json", "detections.json"}
_IMAGE_FOLDERS = {"images", "jpegimages", "image", "imgs", "img"}


class Folder:
    def __init__(self, root: Path, images: Path | None = None) -> None:
        """`root` is a folder, or the file that describes the data. `images` says where the images are."""
        self.file = str(root) if root.is_file() else None
        self.base = str(root.parent if self.file else root)
        self.image_root = str(images) if images else None
        self._roots = [self.base]
        self._included: list[str] = []
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._relative: dict[str, str] = {}

    def again(self) -> "Folder":
        """A view for another reader, which shares the listing but not what this one has been told."""
        view = Folder(Path(self.file or self.base), Path(self.image_root) if self.image_root else None)
        view._listings = self._listings
        return view

    def assume_images(self, annotations: Iterable[str]) -> None:
        """Where there are no images at all, suppose one beside each file. Scoring detections needs no more."""
        if not self.images:
            self.images = [f"{file.rpartition('.')[0]}.jpg" for file in annotations]

    def files(self, *suffixes: str, under: str | None = None) -> list[str]:
        """The files that end in one of the lower-case `suffixes`: all of the data set's, or those `under` a folder."""
        tops = [self.base, *self._included]
        if under is None or any(_is_within(under, top) for top in tops):
            files = sorted(file for top in tops for suffix in suffixes for file in self._list(top).get(suffix, ()))
            return files if under is None else [file for file in files if file.startswith(under + os.sep)]
        return sorted(file for suffix in suffixes for file in self._list(under).get(suffix, ()))

    def include(self, *folders: str) -> None:
        """Count more folders as part of the data set, as its description says."""
        for folder in folders:
            if os.path.isdir(folder) and not any(_is_within(folder, top) for top in [self.base, *self._included]):
                self._included.append(folder)
                for stale in ("images", "_by_stem", "_image_roles"):
                    vars(self).pop(stale, None)

    def describing(self, *suffixes: str) -> list[str]:
        """As `files`, but if the data set was given as one file, that alone."""
        if self.file is None:
            return self.files(*suffixes)
        return [self.file] if self.file.lower().endswith(suffixes) else []

    @cached_property
    def images(self) -> list[str]:
        """Those in the data set's folder; if it has none, those in image folders beside it."""
        if self.image_root is None and (own := self.files(*KNOWN_EXTENSIONS)):
            return own
        parent = Path(self.base).parent
        named = [self.image_root] if self.image_root else []
        beside = (str(path) for path in parent.glob("*/") if path.name.lower() in _IMAGE_FOLDERS or self._is_ours(path))
        folders = named or sorted(beside)
        self._roots = [*named, *self._roots] if named else [str(parent)]
        self._relative.clear()
        return [file for folder in folders for file in self.files(*KNOWN_EXTENSIONS, under=folder)]

    def relative(self, folder: str) -> str:
        """`folder` without the part above the data set, whose names say nothing about splits."""
        if folder not in self._relative:
            root = next((root for root in self._roots if _is_within(folder, root)), None)
            self._relative[folder] = folder[len(root) + 1 :] if root else "/".join(Path(folder).parts[-2:])
        return self._relative[folder]

    def split_of(self, file: str) -> str:
        """The split that the folders above `file` put it in."""
        return _split_of(self.relative(folder_of(file)))

    def find_image(self, written: str, near: str, split: str = "", anywhere: bool = False) -> str | None:
        """The image that the file `near` calls `written`, which may be a path on another machine or a bare stem.

        With `anywhere`, a split that has no folder of its own may take an image from another split's.
        """
        for name in dict.fromkeys([written, urllib.parse.unquote(written)]):
            *folders, leaf = name.replace("\\", "/").split("/")
            found = self._by_stem.get(stem_of(leaf)) if suffix_of(leaf) in KNOWN_EXTENSIONS else None
            if found := found or self._by_stem.get(_key(leaf)):
                hint = "/".join([self.relative(folder_of(near)), split, *folders])
                is_free = anywhere and len(found) == 1 and role_of(hint) not in self._image_roles
                return found[0] if is_free else self._closest(found, hint, leaf, folders)
            path = os.path.join(folder_of(near), name)
            if suffix_of(leaf) in KNOWN_EXTENSIONS and not self.image_root and os.path.isfile(path):
                return os.path.abspath(path)
        return None

    def pair(self, annotations: Iterable[str]) -> tuple[dict[str, str], list[Problem]]:
        """The annotation file of each image that has one, matched by stem, and the files left over."""
        claims: dict[str, list[str]] = defaultdict(list)
        problems = []
        for file in annotations:
            folder, found = folder_of(file), self._by_stem.get(stem := stem_of(file))
            if found is None and suffix_of(stem) in KNOWN_EXTENSIONS:  # a.jpg.xml
                found = self._by_stem.get(stem_of(stem))
            if found and (len(found) > 1 or folder_of(found[0]) != folder):
                found = [image for image in found if folder_of(image) == folder] or found
            if found and (image := self._closest(found, self.relative(folder), file, [])):
                claims[image].append(file)
            else:
                problems.append(Problem(ORPHAN, file))
        pairs = {}
        for image, files in claims.items():
            if len(files) > 1:
                place = self.relative(folder_of(image))
                ranks = {file: _kinship(self.relative(folder_of(file)), place) for file in files}
                files.sort(key=ranks.__getitem__, reverse=True)
                if ranks[files[0]] == ranks[files[1]] and len({Path(file).read_bytes() for file in files[:2]}) > 1:
                    remedy = "Give the folder of the annotations to use as the data set, and set data.images"
                    problems.append(
                        Problem("two annotations of one image", files[0], f"and {files[1]}. {remedy}", None, "error")
                    )
                else:
                    problems += [Problem(SECOND, file, f"{files[0]} is used") for file in files[1:]]
            pairs[image] = files[0]
        return pairs, problems

    def fingerprint(self) -> str:
        """Changes when a listed image is renamed, or any other listed file is touched."""
        digest = hashlib.sha256(repr((self.file, self.base, self.image_root)).encode())
        for listing in self._listings.values():
            for suffix, files in sorted(listing.items()):
                facts = files if suffix in KNOWN_EXTENSIONS else [(file, *signature(file)) for file in files]
                digest.update(repr(facts).encode())
        return digest.hexdigest()

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for image in self.images:
            by_stem[stem_of(image)].append(image)
        return dict(by_stem)

    def _is_ours(self, folder: Path) -> bool:
        """Whether `folder` is a split beside the `annotations` folder that was given."""
        return Path(self.base).name.lower().startswith("annotation") and role_of(folder.name) is not None

    @cached_property
    def _image_roles(self) -> set[str | None]:
        return {role_of(self.relative(folder)) for folder in set(map(folder_of, self.images))}

    def _closest(self, images: list[str], hint: str, name: str, folders: list[str]) -> str | None:
        """Of images that share a stem, the one whose folder is most like `hint`, and not of another split."""
        images = [image for image in images if _may_share(self.relative(folder_of(image)), hint)]
        if len(images) < 2:
            return images[0] if images else None

        def rank(image: str) -> tuple[object, ...]:
            pairs = zip(reversed(folder_of(image).split(os.sep)), reversed(folders), strict=False)
            ending = sum(1 for _ in takewhile(lambda pair: _key(pair[0]) == _key(pair[1]), pairs))
            return ending, _key(os.path.basename(image)) == _key(name), _kinship(hint, self.relative(folder_of(image)))

        images.sort(key=rank, reverse=True)
        first, second = images[:2]
        if rank(first) == rank(second) and Path(first).read_bytes() != Path(second).read_bytes():
            raise UserError(
                f"The labels of {name} could be for {first} or {second}. Rename or remove one, or name the folder of "
                "images with data.images."
            )
        return first

    def _list(self, top: str) -> dict[str, list[str]]:
        if top not in self._listings:
            listing = self._listings[top] = defaultdict(list)
            for count, file in enumerate(_walk(top)):
                if count == MAX_FILES:
                    raise UserError(f"{top} holds more than {MAX_FILES:,} files. Give the data set's own folder.")
                listing[suffix_of(file)].append(file)
        return self._listings[top]


ORPHAN = "annotation files without an image, left out"
SECOND = "annotation files for an image that has a nearer one, left out"


def _walk(top: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        if not (isinstance(error, PermissionError) and os.path.basename(error.filename) == "lost+found"):
            raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

    for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
        if folder != top and not _OUR_OUTPUT.isdisjoint(names):
            inner.clear()
            continue
        inner[:] = sorted(name for name in inner if name[0] != "." and name.lower() not in _NOT_DATA)
        inner[:] = [name for name in inner if not _leads_back(os.path.join(folder, name))]
        prefix = os.path.join(folder, "")
        yield from (prefix + name for name in sorted(names) if name[0] != ".")


def _is_within(folder: str, top: str) -> bool:
    return os.path.join(folder, "").startswith(os.path.join(top, ""))


def _leads_back(folder: str) -> bool:
    return os.path.islink(folder) and Path(folder).resolve() in {parent.resolve() for parent in Path(folder).parents}


def folder_of(file: str) -> str:
    return file.rpartition(os.sep)[0]


def suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower() if "." in file else ""


def stem_of(file: str) -> str:
    """Without regard to letter case, or to how an accent is encoded."""
    name = file.rpartition(os.sep)[2]
    return _key(name.rpartition(".")[0] or name)


def _key(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=4096)
def _may_share(first: str, second: str) -> bool:
    """Whether two relative folders could be of one split."""
    roles = {role_of(first), role_of(second)}
    return len(roles) == 1 or None in roles or "trainval" in roles


_split_of = lru_cache(maxsize=4096)(split_of)


@lru_cache(maxsize=4096)
def _kinship(first: str, second: str) -> tuple[bool, int]:
    """Whether two relative folders are one, and how many names they share."""
    names = [{role_of(part) or _key(part) for part in re.split(r"[\\/]", path)} for path in (first, second)]
    exact = set(re.split(r"[\\/]", first)) & set(re.split(r"[\\/]", second))
    return first == second, len(names[0] & names[1]) + len(exact - {""})
