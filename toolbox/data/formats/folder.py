"""The files of a data set, listed once for every reader, and how to find an annotation's image among them."""

import hashlib
import os
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from toolbox.data.formats.roles import role_of, split_of
from toolbox.data.formats.walking import folded, folder_of, is_within, list_files, same_content, stem_of, suffix_of
from toolbox.data.images import KNOWN_EXTENSIONS
from toolbox.errors import UserError
from toolbox.files import signature

Parts = tuple[str, ...]
"""A folder below the data set's own, as folded names."""

_IMAGE_FOLDERS = {"images", "jpegimages", "image", "imgs", "img"}
_LABEL_FOLDERS = {"annotations", "annotation", "labels", "label", "xml", "xmls", "json"}
_FEW = 8


class Folder:
    def __init__(self, root: Path, images: Path | None = None) -> None:
        """`root` is a folder, or the file that describes the data. `images` says where the images are."""
        self.file = str(root) if root.is_file() else None
        self.base = str(root.parent if self.file else root)
        self.image_root = str(images) if images else None
        self._tops = [self.base]
        self._listings: dict[str, dict[str, list[str]]] = {}
        self.parts, self.split_of_folder = cache(self._parts), cache(self._split_of_folder)
        self._may_hold = cache(self._could_hold)

    def again(self) -> "Folder":
        """A view for another reader, which shares the listing but not what this one has been told."""
        view = Folder(Path(self.file or self.base), Path(self.image_root) if self.image_root else None)
        view._listings = self._listings
        return view

    def files(self, *suffixes: str, under: str | None = None) -> list[str]:
        """The files that end in one of the lower-case `suffixes`: all of the data set's, or those `under` a folder."""
        tops = self._tops if under is None or any(is_within(under, top) for top in self._tops) else [under]
        self._listings.update({top: list_files(top) for top in tops if top not in self._listings})
        files = sorted(file for top in tops for suffix in suffixes for file in self._listings[top].get(suffix, ()))
        return files if under is None else [file for file in files if file.startswith(under + os.sep)]

    def describing(self, *suffixes: str) -> list[str]:
        """As `files`, but if the data set was given as one file, that alone."""
        if self.file is None:
            return self.files(*suffixes)
        return [self.file] if self.file.lower().endswith(suffixes) else []

    def include(self, *folders: str) -> None:
        """Count more folders as part of the data set, as its description says."""
        for folder in folders:
            if os.path.isdir(folder) and not any(is_within(folder, top) for top in self._tops):
                self._tops = [*(top for top in self._tops if not is_within(top, folder)), folder]
                self._forget_images()

    def assume_images(self, annotations: Iterable[str]) -> None:
        """Where there are no images at all, suppose one beside each file. Scoring detections needs no more."""
        if not self.images:
            self._forget_images()
            self.images = [f"{file.rpartition('.')[0]}.jpg" for file in annotations]

    @cached_property
    def images(self) -> list[str]:
        """Those in the data set's folder; if it has none, those in image folders beside it."""
        if self.image_root:
            return self.files(*KNOWN_EXTENSIONS, under=self.image_root)
        if own := self.files(*KNOWN_EXTENSIONS):
            return own
        has_splits_beside = Path(self.base).name.lower() in _LABEL_FOLDERS
        beside = [path for path in sorted(Path(self.base).parent.glob("*")) if os.path.isdir(path)]
        beside = [p for p in beside if p.name.lower() in _IMAGE_FOLDERS or (has_splits_beside and role_of(p.name))]
        return [file for path in beside for file in self.files(*KNOWN_EXTENSIONS, under=str(path))]

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for image in self.images:
            by_stem[stem_of(image)].append(image)
        return dict(by_stem)

    @cached_property
    def image_roles(self) -> set[str | None]:
        return {role_of(self.split_of_folder(folder)) for folder in set(map(folder_of, self.images))}

    def split_of(self, file: str) -> str:
        """The split that the folders above `file` put it in."""
        return self.split_of_folder(folder_of(file))

    def find_image(self, written: str, near: str, split: str = "") -> str | None:
        """The image that the file `near`, of `split`, calls `written`: a path, perhaps another machine's, or a stem."""
        role = role_of(split) or role_of(self.split_of(near))
        for name in dict.fromkeys([written, urllib.parse.unquote(written)]):
            *folders, leaf = map(folded, name.replace("\\", "/").split("/"))
            has_suffix = suffix_of(leaf) in KNOWN_EXTENSIONS
            if found := (has_suffix and self.by_stem.get(stem_of(leaf))) or self.by_stem.get(leaf):
                # A split without a folder of its own was cut from another, and a path says where to look.
                is_bound = role in self.image_roles and not any(map(role_of, folders))
                hint = (*self.parts(folder_of(near)), *filter(None, [folded(split)]), *folders)
                return self.closest(found, hint, role if is_bound else None, leaf, folders)
            if has_suffix and not self.image_root and os.path.isfile(path := os.path.join(folder_of(near), name)):
                return os.path.abspath(path)
        return None

    def closest(
        self, images: list[str], hint: Parts, role: str | None, name: str, folders: Sequence[str] = ()
    ) -> str | None:
        """Of images that share a stem, the one whose folder is most like `hint`, and not of another split."""
        if len(images) > _FEW:  # with 001.jpg in each of a thousand folders, ranking them all would take too long
            keys = [_telling(hint), *[_telling(folders)] * bool(folders and not role)]
            images = next(filter(None, (self._by_place.get((stem_of(images[0]), key)) for key in keys)), images)
        images = [image for image in images if self._may_hold(folder_of(image), hint, role)]
        if len(images) < 2:
            return images[0] if images else None

        def rank(image: str) -> tuple[object, ...]:
            place = self.parts(folder_of(image))
            pairs = zip(reversed(place), reversed(folders), strict=False)
            ending = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            is_usual = not _IMAGE_FOLDERS.isdisjoint(place)
            return ending, folded(os.path.basename(image)) == name, kinship(hint, place), is_usual

        first, second = sorted(images, key=rank, reverse=True)[:2]
        if rank(first) == rank(second) and not same_content(first, second):
            raise UserError(
                f"The labels of {name} could be for {first} or {second}. Rename or remove one, or name the folder of "
                "images with data.images."
            )
        return first

    def fingerprint(self) -> str:
        """Changes when a listed image is renamed, or any other listed file is touched."""
        digest = hashlib.sha256(repr((self.file, self.base, self.image_root)).encode())
        for listing in self._listings.values():
            for suffix, files in sorted(listing.items()):
                facts = files if suffix in KNOWN_EXTENSIONS else [(file, *signature(file)) for file in files]
                digest.update(repr(facts).encode())
        return digest.hexdigest()

    def _forget_images(self) -> None:
        for name in ("images", "by_stem", "image_roles", "_by_place", "_image_places"):
            vars(self).pop(name, None)

    def _root_of(self, folder: str) -> str:
        """The names above this folder say nothing about the data."""
        roots = filter(None, (self.image_root, self.base, folder_of(self.base)))
        return next((root for root in roots if is_within(folder, root)), None) or folder_of(folder_of(folder))

    def _parts(self, folder: str) -> Parts:
        return tuple(filter(None, folded(folder[len(self._root_of(folder)) :]).split(os.sep)))

    def _split_of_folder(self, folder: str) -> str:
        return split_of(Path(self._root_of(folder)), Path(folder))

    @cached_property
    def _by_place(self) -> dict[tuple[str, Parts], list[str]]:
        by_place = defaultdict(list)
        for image in self.images:
            by_place[stem_of(image), _telling(self.parts(folder_of(image)))].append(image)
        return by_place

    @cached_property
    def _image_places(self) -> set[Parts]:
        return set(map(self.parts, set(map(folder_of, self.images))))

    def _could_hold(self, folder: str, hint: Parts, role: str | None) -> bool:
        roles = {role, role_of(self.split_of_folder(folder))}
        if len(roles) > 1 and roles.isdisjoint([None, "trainval"]):
            return False
        # labels/dog/3.txt is not for images/cat/3.jpg, if there is an images/dog.
        place = self.parts(folder)
        others = [name for name in hint if name not in place and name not in _LABEL_FOLDERS]
        rivals = (
            (*place[:i], name, *place[i + 1 :]) for i, own in enumerate(place) if own not in hint for name in others
        )
        return self._image_places.isdisjoint(rivals)


def _telling(parts: Sequence[str]) -> Parts:
    return tuple(dict.fromkeys(part for part in parts if part not in _IMAGE_FOLDERS and part not in _LABEL_FOLDERS))


def kinship(first: Parts, second: Parts) -> tuple[bool, int]:
    """Whether two folders are one, and how many names and roles they share."""
    roles = [set(filter(None, map(role_of, parts))) for parts in (first, second)]
    return first == second, len(set(first) & set(second)) + len(roles[0] & roles[1])
