"""The parts of the `data` section for images that have keys of their own: sizes and roles."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from toolbox.console import log
from toolbox.data.framing import Framing
from toolbox.data.pipeline import PipelineSpec
from toolbox.structures.geometry import Size

Side = Annotated[int, msgspec.Meta(gt=0, le=16384)]


@dataclass(frozen=True)
class Sides:
    """A `width` and a `height`; or the `short` side, and the most that the `long` one may be."""

    width: Side | None = None
    height: Side | None = None
    short: Side | None = None
    long: Side | None = None

    def __post_init__(self) -> None:
        if {key for key, side in vars(self).items() if side} not in ({"width", "height"}, {"short", "long"}):
            raise ValueError("Give either width and height, or short and long.")
        if (self.short or 0) > (self.long or 0):
            raise ValueError("short must not exceed long.")


@dataclass(frozen=True)
class Role:
    """`data.val` and `data.test`."""

    split: str | int | tuple[str | int, ...] | None = None
    """One split or several. By default it follows from the names of the data set's splits."""
    pipeline: PipelineSpec = None
    """By default a letterbox; `data.test` follows `data.val`."""


@dataclass(frozen=True)
class TrainRole(Role):
    """`data.train`."""

    crowd: Literal["ignore", "drop"] = "ignore"
    difficult: Literal["ignore", "learn"] = "ignore"
    empty: Literal["keep", "drop"] = "keep"


def framing_of(size: int | Sides, divisor: int, key: str) -> Framing:
    if isinstance(size, Sides) and size.short and size.long:
        return Framing(Size(size.long, size.short), True, divisor, turns=True)
    asked = Size(size, size) if isinstance(size, int) else Size(size.width or 0, size.height or 0)
    used = Size(*(-(-side // divisor) * divisor for side in asked))
    if used != asked:
        log.warning(f"data.{key} {asked} is rounded up to {used}, a multiple of data.size_divisor ({divisor}).")
    return Framing(used, False, divisor)
