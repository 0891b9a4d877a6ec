"""`data.classes` and `data.single_class`: selecting, renaming and merging classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolbox.console import log
from toolbox.errors import UserError, listing, suggest
from toolbox.files import absolute
from toolbox.structures.index import Index, merged_classes

ClassChoice = str | int | tuple[str | int, ...] | dict[Any, str | int | None] | None
"""A name or a list of names selects. A dict renames, and drops what it maps to None."""
Renames = dict[str, str | None]
LabelledClasses = str | int | tuple[str | int, ...] | dict[str, str | int | tuple[str | int, ...]] | None
"""The classes that the data labels, or a dict that gives them for some of several data sets, by path."""


def choose_classes(
    parts: Mapping[str, Index], choice: ClassChoice, single: bool | str, strict: bool
) -> tuple[dict[str, Index], Renames]:
    """`parts` with one list of classes, and what became of each name. If `strict`, an unknown one is an error."""
    found = merged_classes(list(parts.values()))
    renames: Renames
    if isinstance(choice, Mapping):
        asked = {str(old): None if new is None else str(new) for old, new in choice.items()}
        renames = {name: name for name in found} | asked
    else:
        names: Sequence[object] = (
            list(found) if choice is None else [choice] if isinstance(choice, str | int) else choice
        )
        renames = {str(name): str(name) for name in names}
    if strict and (unknown := [name for name in renames if name not in found]):
        remedy = "Write several as [a,b]." if "," in unknown[0] else suggest(unknown[0], found)
        raise UserError(f"data.classes names {unknown}, but the data set has {listing(map(repr, found), 40)}. {remedy}")
    if single:
        renames = {old: new and ("object" if single is True else single) for old, new in renames.items()}

    classes: dict[str, int | str] = {}
    for old, new in renames.items():
        if new and old in found:
            classes.setdefault(new, found[old])
    if left_out := [name for name in found if not renames.get(name)]:
        log.info(f"data.classes leaves out {listing(left_out)}, whose objects become background.")
    return {
        key: part.with_classes(classes, [renames.get(name) for name in part.classes]) for key, part in parts.items()
    }, renames


def labelled_classes(
    declared: Mapping[str, Sequence[str]], choice: LabelledClasses, renames: Renames, classes: Sequence[str]
) -> np.ndarray:
    """(data sets, C) whether each labels each of the final `classes`. `declared` has their own lists, by path."""
    chosen = choice if isinstance(choice, Mapping) else {} if choice is None else dict.fromkeys(declared, choice)
    by_path = {absolute(path): names for path, names in chosen.items()}
    if unknown := [path for path in chosen if absolute(path) not in map(absolute, declared)]:
        raise UserError(f"data.labelled_classes names {unknown[0]}, but the data sets are {listing(declared)}.")
    rows = []
    for path, own in declared.items():
        names = by_path.get(absolute(path), own or classes)  # a set that lists no class is one of backgrounds
        names = [str(name) for name in ([names] if isinstance(names, str | int) else names)]
        if strange := [name for name in names if name not in own and name not in renames and name not in classes]:
            raise UserError(f"data.labelled_classes: the data has no class {strange[0]!r}. {suggest(strange[0], own)}")
        kept = {renames.get(name, name) for name in names}
        rows.append([name in kept for name in classes])
    return np.array(rows, bool)
