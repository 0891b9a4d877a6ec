"""What a name says that a split is for."""

import os
import re
from functools import lru_cache
from pathlib import Path

_ROLES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
UNSPLIT = "unsplit"
"""The name of the images that nothing puts in a split."""


@lru_cache(maxsize=4096)
def role_of(name: str) -> str | None:
    """`train`, `trainval`, `val` or `test`, for a name such as `2007/trainval`, `Valid` or `test-dev2017`.

    The last word that is one of them decides.
    """
    if name.lower() in ("eval", "evaluation", "dev"):
        return "val"
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall("[a-z]+", re.sub("train.?val(id)?(?![a-z])", "trainval", spaced))
    roles = (_ROLES.get(re.sub("(set|data|images|imgs|labels)$", "", word)) for word in reversed(words))
    return next(filter(None, roles), None)


def split_of(root: Path, folder: Path) -> str:
    """The split that a folder under `root` belongs to. Its name keeps an edition's year.

    The outermost name with a rival beside it decides, since a class may be called `train` or `test_tube` too.
    """
    named = [path for path in (folder, *folder.parents) if root in path.parents and role_of(path.name)]
    if not named:
        return UNSPLIT
    name = next(filter(_has_rival, reversed(named)), named[0]).name if len(named) > 1 else named[0].name
    return name if re.search(r"\d{4}$", name) else str(role_of(name))


def _has_rival(folder: Path) -> bool:
    roles = (role_of(entry.name) for entry in os.scandir(folder.parent) if entry.is_dir())
    return not set(roles) <= {None, role_of(folder.name)}
