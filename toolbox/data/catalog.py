"""A data set on disk: its format, its splits and their annotations."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from toolbox.data.images import read_size
from toolbox.data.splits import default_splits
from toolbox.errors import UserError, listing, suggest
from toolbox.registry import FORMATS, Spec
from toolbox.structures.geometry import Size
from toolbox.structures.index import Index


class Catalog:
    def __init__(self, root: str | None, format: Spec | None = None) -> None:
        if root is None:
            raise UserError("This config names no data set. Give yours with --data PATH.")
        self.root = Path(root).expanduser().resolve()
        if not self.root.exists():
            raise UserError(f"There is no data set at {root}. Put it there, or give yours with --data PATH.")
        specs = [format] if format else [{"type": name} for name in FORMATS.components()]
        readings = {spec.get("type"): FORMATS.build(spec, "format").splits(self.root) for spec in specs}
        found = [name for name, splits in readings.items() if splits]
        if not found:
            raise UserError(
                f"{root} holds no data set in the {' or '.join(map(str, readings))} layout. VOC needs Annotations, "
                "JPEGImages and ImageSets/Main; COCO needs annotations/instances_SPLIT.json."
            )
        if len(found) > 1:
            raise UserError(f"{root} can be read as {listing(found)}. Choose one with data.format.type={found[0]}.")
        self.format = found[0]
        self.readers: Mapping[str, Callable[[], Index]] = readings[self.format]
        self.defaults = default_splits(self.readers)

    def read(self, names: Sequence[str]) -> Index:
        """The named splits, joined."""
        for name in names:
            if name not in self.readers:
                raise UserError(f"{self.root} has no split {name!r}. {suggest(name, self.readers)}")
        parts = [self.readers[name]() for name in names]
        classes = merged_classes(parts)
        return Index.join([part.with_classes(list(classes), list(classes.values())) for part in parts])


def merged_classes(parts: Sequence[Index]) -> dict[str, int | str]:
    """Each class of any part, with its id. The first part's order holds, unless the format gives none."""
    if not parts[0].own_ids:
        names = sorted({name for part in parts for name in part.classes})
        return {name: number for number, name in enumerate(names, start=1)}
    classes: dict[str, int | str] = {}
    for part in parts:
        for name, class_id in zip(part.classes, part.class_ids, strict=True):
            spare = max((i for i in classes.values() if isinstance(i, int)), default=0) + 1
            classes.setdefault(name, spare if class_id in classes.values() else class_id)
    return classes


def measured(index: Index) -> Index:
    """`index` with each image's real size. Stops on every image that is missing or unlike its annotation."""

    def measure(image: int) -> Size | str:
        try:
            size = read_size(index.files[image])
        except UserError as error:
            return str(error)
        if all(stated := index.size(image)) and stated != size:
            return f"{index.files[image]} is {size}, but its annotation says {stated}."
        return size

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(measure, range(len(index))))
    if faults := [result for result in results if isinstance(result, str)]:
        raise UserError(f"Mend or remove these {len(faults)} images:\n  " + listing(faults, 10, "\n  "))
    return replace(index, sizes=np.array(results, np.int64))
