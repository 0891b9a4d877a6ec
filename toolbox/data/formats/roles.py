"""What a name says that a split is for."""

import re
from functools import lru_cache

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
    words = re.findall("[a-z]+", re.sub("train.?val(id)?\\b", "trainval", name.lower()))
    roles = (_ROLES.get(re.sub("(set|data|images)$", "", word)) for word in reversed(words))
    return next(filter(None, roles), None)


def split_of(folder: str) -> str:
    """The split that a folder, given relative to the data set, belongs to. Its name keeps an edition's year."""
    part = next((part for part in reversed(re.split(r"[\\/]", folder)) if role_of(part)), None)
    return UNSPLIT if part is None else part if re.search(r"\d{4}$", part) else str(role_of(part))
