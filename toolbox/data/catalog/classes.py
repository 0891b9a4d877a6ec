"""`data.classes` and `data.single_class`: selecting, renaming and merging classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolbox.console import log
from toolbox.errors import UserError, listing, suggest
from toolbox.structures.index import Index, merged_classes

ClassChoice = str | int | tuple[str | int, ...] | dict[Any, str | int | None] | None
"""A name or a list of names selects. A dict renames, and drops what it maps to None."""


def choose_classes(
    parts: Mapping[str, Index], choice: ClassChoice, single: bool | str, strict: bool
) -> dict[str, Index]:
    """`parts` with one list of classes. If `strict`, a chosen name that no part has is an error."""
    found = merged_classes(list(parts.values()))
    renames: dict[str, str | None]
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
    }
