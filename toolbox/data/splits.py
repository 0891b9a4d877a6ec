"""Working out which of a data set's splits to train, validate and test on."""

import re
from collections.abc import Collection

_WORDS = {
    "trainval": "trainval",
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def role_of(name: str) -> str | None:
    """What a name such as `2007/trainval`, `Valid` or `test-dev2017` says that the split is for."""
    return next((_WORDS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in _WORDS), None)


def default_splits(names: Collection[str]) -> dict[str, list[str]]:
    """The splits for each of `train`, `val` and `test`. A role that nothing fits is left out."""
    found = {role: sorted(name for name in names if role_of(name) == role) for role in _WORDS.values()}
    if "2007/test" in names and found["trainval"]:  # the PASCAL VOC convention
        return {"train": found["trainval"], "val": ["2007/test"], "test": ["2007/test"]}
    if not found["val"]:
        found["train"], found["val"] = found["trainval"] or found["train"], found["test"]
    # COCO's editions share their images, so joining them would put validation images in training.
    newest = {role: max(found[role], key=_edition) for role in ("train", "val", "test") if found[role]}
    return {role: [name] for role, name in newest.items()}


def _edition(name: str) -> tuple[list[str], bool, int]:
    return re.findall(r"\d{4}", name), "dev" in name, -len(name)
