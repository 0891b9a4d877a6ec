"""What describes a YOLO data set: `data.yaml`, Darknet's `obj.data` and lists, or just a file of class names."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolbox.data.formats.folder import Folder
from toolbox.data.formats.parsing import MAX_YAML_BYTES, peek, read_lines, read_text, read_yaml
from toolbox.data.formats.roles import role_of
from toolbox.data.formats.walking import folder_of
from toolbox.errors import FileError, UserError, listing
from toolbox.structures.problems import Problem

NAME_FILES = ("classes.txt", "labels.txt", "obj_names.txt", "names.txt", "class_names.txt")


@dataclass
class Layout:
    names: dict[str, dict[int, str]] = field(default_factory=dict)
    """The classes, by each file that lists them."""
    entries: dict[str, list[str]] = field(default_factory=dict)
    """For each split, its folders of images and its lists. Empty where the description names none that exists."""
    has_key_points: bool = False
    problems: list[Problem] = field(default_factory=list)

    def names_for(self, label_folder: str) -> tuple[str, dict[int, str]]:
        """The list of classes nearest to a folder of labels, and its file. LabelImg leaves one in each folder."""
        if not (nearest := [file for file in self.names if folder_of(file) == label_folder]):
            nearness = {file: len(os.path.commonpath([folder_of(file), label_folder])) for file in self.names}
            most = max(nearness.values())
            nearest = [file for file in self.names if nearness[file] == most]
        _require_agreement({file: self.names[file] for file in nearest})
        return max(((file, self.names[file]) for file in nearest), key=lambda pair: len(pair[1]))


def read_layout(folder: Folder) -> Layout:
    described = [file for file in folder.describing(".yaml", ".yml") if b"names" in peek(file, MAX_YAML_BYTES)]
    layouts = {file: layout for file in described if (layout := _from_yaml(file))}
    name_files = [
        *folder.files(".names", ".labels"),
        *(file for file in folder.files(".txt") if file.rpartition(os.sep)[2].lower() in NAME_FILES),
    ]
    if folder.file in name_files:
        name_files = [folder.file]
    if not layouts:
        return _from_darknet(folder, name_files)
    (first, layout), *others = sorted(layouts.items(), key=lambda pair: pair[0].count(os.sep))
    for file, other in others:
        if [*other.names.values()] != [*layout.names.values()] or other.entries not in ({}, layout.entries):
            raise UserError(f"{first} and {file} describe different data. Give the one to use as the data set.")
    if folder.file is None:
        for file in name_files:
            _require_agreement(layout.names | {file: _read_names(file)})
    return layout


def _require_agreement(lists: dict[str, dict[int, str]]) -> None:
    (first, names), *others = lists.items()
    for file, other in others:
        if differing := [number for number in names.keys() & other.keys() if names[number] != other[number]]:
            number = min(differing)
            raise UserError(
                f"Class {number} is {names[number]!r} in {first}, but {other[number]!r} in {file}. Give the right "
                "one of the two files as the data set, or remove the other."
            )


def _read_names(file: str) -> dict[int, str]:
    if not (names := read_lines(file)):
        raise FileError(file, "it names no class. Write one name on each line")
    return dict(enumerate(names))


def _from_yaml(file: str) -> Layout | None:
    content = read_yaml(file)
    content = {str(key).lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    if "names" not in content:
        return None
    names = content["names"]
    numbered = names if isinstance(names, dict) else dict(enumerate(names if isinstance(names, list) else [names]))
    if not all(str(key).isdecimal() and isinstance(name, str) and name.strip() for key, name in numbered.items()):
        raise FileError(file, "`names` must be a list of names, or map each class's number to its name")
    if content.get("nc") not in (None, "", str(len(numbered))):
        raise FileError(file, f"`nc` does not match the {len(numbered)} names: {listing(numbered.values())}. Mend one")
    root = content.get("path") if isinstance(content.get("path"), str) else ""
    written = {str(role_of(key)): _texts(value) for key, value in content.items() if key.isalpha() and role_of(key)}
    found = {item: next(_locate(item, Path(file).parent, root), None) for items in written.values() for item in items}
    # Two paths of another machine that end alike are not one folder here.
    meanings = Counter({(os.path.normpath(item), path): path for item, path in found.items()}.values())
    found = {item: path for item, path in found.items() if meanings[path] == 1}
    entries = {role: list(filter(None, map(found.get, items))) for role, items in written.items() if items}
    kind = "paths that lead nowhere (a split with none left is looked for by its name)"
    lost = [Problem(kind, file, item) for items in written.values() for item in items if not found.get(item)]
    classes = dict(sorted((int(key), name.strip()) for key, name in numbered.items()))
    return Layout({file: classes}, entries, "kpt_shape" in content, lost)


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and item.lower() not in ("", "null", "none", "~")]


def _from_darknet(folder: Folder, name_files: list[str]) -> Layout:
    entries: dict[str, list[str]] = {}
    for file in folder.describing(".data"):
        settings = {k.strip().lower(): v.strip() for k, _, v in (line.partition("=") for line in read_lines(file))}
        found = {key: list(_locate(value, Path(file).parent)) for key, value in settings.items() if value}
        entries |= {
            str(role_of(key)): paths for key, paths in found.items() if key.isalpha() and role_of(key) and paths
        }
        name_files = found.get("names") or name_files
    # Blank lines between all the names are just spacing. Between some, they may stand for a number.
    gaps = {file: re.findall(r"\n\s*\n", "\n".join(read_text(file).strip().splitlines())) for file in name_files}
    names = {file: _read_names(file) for file in name_files}
    kind = "blank lines among class names, which are not counted as classes"
    return Layout(names, entries, False, [Problem(kind, f) for f in names if 0 < len(gaps[f]) < len(names[f]) - 1])


def _locate(written: str, home: Path, root: Any = "") -> Iterator[str]:
    """Where a path from a description is on this machine, if anywhere. `home` is the description's folder."""
    path = Path(root.replace("\\", "/")) / written.replace("\\", "/")
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    # Another machine's path, or Roboflow's stray "../", still ends as ours does, from the split's name on.
    last = max((i for i, part in enumerate(parts) if role_of(part)), default=len(parts) - 1)
    endings = [home.joinpath(*parts[start:]) for start in range(last + 1)]
    is_roboflow = written.startswith("..") and not root
    places = [*endings, home / path] if is_roboflow else [home / path.expanduser(), *endings]
    if home.name.lower() in ("cfg", "config", "configs"):
        places += [home.parent / ending.relative_to(home) for ending in endings]
    if found := next((place for place in places if os.path.exists(place)), None):
        yield os.path.normpath(found)
