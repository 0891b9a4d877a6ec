"""The input size at which an image is evaluated or predicted. It never depends on the other images of a batch."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from toolbox.structures.geometry import Size


@dataclass(frozen=True)
class Framing:
    """The picture is fitted inside `size`. With `rect`, it is padded only by `margin`, and up to whole `divisor`s.

    If it `turns`, the size stands upright for a tall image, and so gives the long and the short side.
    """

    size: Size
    rect: bool = False
    divisor: int = 32
    margin: int = 0
    turns: bool = False

    def __str__(self) -> str:
        return f"{self.size}{', cut to the shape of each image' * self.rect}"

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Framing":
        return cls(
            Size(*record["size"]),
            **{key: record[key] for key in ("rect", "divisor", "margin", "turns") if key in record},
        )

    def record(self) -> dict[str, Any]:
        return vars(self) | {"size": list(self.size)}

    def scaled(self, ratio: float) -> "Framing":
        step = 1 if self.turns else self.divisor
        return replace(self, size=Size(*(step * max(1, round(side * ratio / step)) for side in self.size)))

    def frame(self, source: Size) -> Size:
        return Size(*self.size[::-1]) if self.turns and source.height > source.width else self.size

    def canvas(self, source: Size) -> Size:
        if not self.rect:
            return self.size
        ratio = source.ratio_to_fit(self.frame(source))
        return Size(*(self.divisor * math.ceil((side * ratio + self.margin) / self.divisor - 1e-6) for side in source))

    def groups(self, sources: Iterable[Size]) -> dict[Size, list[int]]:
        """The positions of the images that share each canvas."""
        groups = defaultdict(list)
        for position, source in enumerate(sources):
            groups[self.canvas(source)].append(position)
        return groups
