"""The checks that look at whole splits, and the counts that go with them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from toolbox.console import table
from toolbox.data.catalog.cleaning import has_area
from toolbox.data.catalog.source import Split
from toolbox.data.catalog.splitting import photo_groups
from toolbox.errors import listing
from toolbox.structures.geometry import Size, box_sides
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

TINY_SIDE = 4
"""Pixels at the input size: half of the finest stride."""


def check_labelled(role: str, split: Split, root: str) -> Iterator[Problem]:
    """Training and validation both need boxes."""
    index = split.index
    if not len(index):
        reason = f"{role} has none. Add labelled images, or name another split with data.{role}.split"
        yield Problem(
            "splits without images", root, reason + ", or pass --no-validate" * (role == "val"), None, "error"
        )
    elif not index.labelled:
        reason = f"{role} has none. Those of {index.files[0]} were looked for in {index.origins[0]}"
        yield Problem("splits without labels", root, reason, None, "error")


def check_training(splits: Mapping[str, Split], input_size: Size, seen: np.ndarray, root: str) -> Iterator[Problem]:
    """`seen` is the size of what is fitted to the input, for each training image."""
    train = splits["train"].index
    counts = {role: box_counts(split.index) for role, split in splits.items()}
    for role in counts.keys() & {"train", "val"}:
        if len(index := splits[role].index) and index.labelled and not counts[role].any():
            yield Problem("splits without boxes", str(index.origins[0]), f"{role} has none to use", None, "error")
    if "val" in counts and counts["train"].any() and (unseen := (counts["val"] > 0) & (counts["train"] == 0)).any():
        names = listing(np.array(train.classes)[unseen])
        is_hopeless = not counts["val"][~unseen].any()
        kind = "classes that are in val but not in train (data.classes renames)"
        yield Problem(kind, root, names, None, "error" if is_hopeless else "warning")
    spellings = defaultdict(list)
    for name in train.classes:
        spellings["".join(filter(str.isalnum, name.casefold())) or name].append(name)
    for names_alike in (names for names in spellings.values() if len(names) > 1):
        kind = "classes whose names differ only in case or spacing (data.classes merges them)"
        yield Problem(kind, root, listing(map(repr, names_alike)))
    yield from _tiny_boxes(train, input_size, seen, root)
    yield from _copies(splits)


def _tiny_boxes(index: Index, size: Size, seen: np.ndarray, root: str) -> Iterator[Problem]:
    ratios = (np.array(size) / np.maximum(seen, 1)).min(axis=1)[index.images]
    tiny = has_area(index) & (box_sides(index.boxes).min(axis=1) * ratios < TINY_SIDE)
    if tiny.any():
        row = int(tiny.argmax())
        reason = f"{tiny.sum()} of {len(tiny)} training boxes, like this one, are under {TINY_SIDE} px at {size}"
        kind = "boxes too small for the input size (raise data.input_size, or set data.tile)"
        yield Problem(kind, str(index.origins[index.images[row]]), reason, int(index.lines[row]) or None)


def _copies(splits: Mapping[str, Split]) -> Iterator[Problem]:
    files = [file for split in splits.values() for file in split.index.files.tolist()]
    roles = [role for role, split in splits.items() for _ in range(len(split.index))]
    if not files:
        return
    facts = np.concatenate([split.facts for split in splits.values()])
    same_photo: dict[int, int] = {}
    same_file: dict[tuple[str, int], int] = {}
    for image, (photo, digest) in enumerate(
        zip(photo_groups(files, facts).tolist(), facts["digest"].tolist(), strict=True)
    ):
        first, twin = same_photo.setdefault(photo, image), same_file.setdefault((roles[image], digest), image)
        if roles[first] != roles[image]:
            kind = f"images in both {roles[first]} and {roles[image]}, which flatter the score"
            yield Problem(kind, files[image], f"the same photo as {files[first]}")
        elif twin != image:
            yield Problem("duplicate files, all kept", files[image], f"the same as {files[twin]}")


def box_counts(index: Index) -> np.ndarray:
    """The boxes that are kept, for each class."""
    return np.bincount(index.labels[has_area(index)], minlength=len(index.classes))


def count_table(indexes: Mapping[str, Index]) -> str:
    """Images and boxes, by class and split."""
    classes = next(iter(indexes.values())).classes
    columns: list[list[object]] = [["class", *classes, "(all)", "(no boxes)", "(crowd or difficult)"]]
    for role, index in indexes.items():
        index = index.keep_objects(has_area(index))
        pairs = np.sort(index.images * len(classes) + index.labels)
        images = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % max(1, len(classes)), minlength=len(classes))
        marked = index.crowd | index.difficult
        empty, with_marks = (~index.has_objects()).sum(), len(np.unique(index.images[marked]))
        columns.append([f"{role} images", *images, len(index), empty, with_marks])
        columns.append([f"{role} boxes", *box_counts(index), len(index.boxes), "", marked.sum()])
    return table(list(zip(*columns, strict=True)))
