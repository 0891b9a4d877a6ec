"""Making any name drawable: in the bundled font, in one that is installed, or else in Latin letters."""

import importlib.util
import itertools
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from anyascii import anyascii

_spec = importlib.util.find_spec("matplotlib")  # importing it is slow
assert _spec
assert _spec.origin
BUNDLED = str(Path(_spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
"""It has Latin, Greek, Cyrillic, Hebrew and Arabic. No font is ever downloaded."""


@lru_cache(maxsize=4096)
def legible(name: str, widest: int = 28) -> str:
    """`name` on one line, with a glyph for every character, and its middle left out if it is too wide."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    name = "".join(filter(str.isprintable, name))
    if not all(map(font_of, name)):
        name = anyascii(name) or "?"
    widths = list(itertools.accumulate(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in name))
    # Marks of left-to-right keep the numbers beside an Arabic or Hebrew name in their places.
    fence = "\u200e" * any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in name)
    if not widths or widths[-1] <= widest:
        return fence + name + fence
    head = sum(width <= widest * 0.6 for width in widths)
    tail = sum(widths[-1] - width < widest * 0.4 - 1 for width in widths)
    return f"{fence}{name[:head]}…{name[len(name) - tail :]}{fence}"


def runs(text: str) -> list[tuple[str, str]]:
    """The stretches of a legible `text`, each with its font file."""
    return [(font or BUNDLED, "".join(letters)) for font, letters in itertools.groupby(text, font_of)]


@cache
def font_of(letter: str) -> str | None:
    if letter.isascii() or letter == "…" or ord(letter) in _code_points(BUNDLED):
        return BUNDLED
    return next((file for file in _installed() if ord(letter) in _code_points(file)), None)


@cache
def _installed() -> list[str]:
    """Plain sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts

    def oddness(file: str) -> tuple[int, str]:
        name = Path(file).stem.lower()
        return sum(word in name for word in ("serif", "bold", "italic", "light", "thin", "black", "mono")), name

    return sorted((file for file in findSystemFonts() if "lastresort" not in file.lower()), key=oddness)


@cache
def _code_points(file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable and not font.num_fixed_sizes else ())
