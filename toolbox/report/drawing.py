"""Drawing boxes and their captions, and laying pictures out on a sheet."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from toolbox.data.images import resize
from toolbox.report.fonts import BUNDLED, legible, runs
from toolbox.structures.detections import Detections
from toolbox.structures.geometry import Size

Colour = tuple[int, ...]
MATCHED, MISTAKEN = (70, 220, 90), (255, 90, 80)
_GAP, _TITLE = 6, 13
_LUMA = (0.299, 0.587, 0.114)


def class_colour(label: int, value: float = 1) -> Colour:
    """RGB. Steps of the golden angle keep neighbouring labels apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.08 + label * 0.618034) % 1, 0.7, value))


def scored_captions(found: Detections, classes: Sequence[str]) -> list[str]:
    return [f"{legible(classes[label])} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]


def object_captions(labels: np.ndarray, ignored: np.ndarray, classes: Sequence[str]) -> list[str]:
    return [legible(classes[label]) + " (ignored)" * bool(flag) for label, flag in zip(labels, ignored, strict=True)]


def draw_boxes(
    pixels: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    captions: Sequence[str],
    colours: Sequence[Colour] | None = None,
) -> Image.Image:
    """A copy of the BGR `pixels` with the xyxy `boxes` on it, the first on top, in their `colours` or their class's."""
    picture, colours = Image.fromarray(pixels[..., ::-1]), colours or list(map(class_colour, labels.tolist()))
    draw = ImageDraw.Draw(picture)
    for box, colour in zip(boxes.tolist()[::-1], colours[::-1], strict=True):
        draw.rectangle(box, outline=colour, width=max(1, round(max(picture.size) / 300)))
    return captioned(picture, boxes, colours, captions)


def captioned(
    picture: Image.Image, boxes: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]
) -> Image.Image:
    """Each caption goes on the first free corner of its box, and is left out where all would hide an earlier one."""
    taken, size = np.zeros(picture.size[::-1], bool), max(11, max(picture.size) // 55)
    for (left, top, _, bottom), colour, caption in zip(boxes.tolist(), colours, captions, strict=True):
        mask = _lettering(caption, size)
        x = int(max(0, min(left, picture.width - mask.width)))
        for y in (top - mask.height, top, bottom - mask.height, bottom):
            y = int(max(0, min(y, picture.height - mask.height)))
            if not (place := taken[y : y + mask.height, x : x + mask.width]).any():
                place[:] = True
                picture.paste(colour, (x, y, x + mask.width, y + mask.height))
                picture.paste("black" if np.dot(colour, _LUMA) > 125 else "white", (x, y), mask)
                break
    return picture


def fitted(pixels: np.ndarray, boxes: np.ndarray, source: Size, side: int) -> tuple[np.ndarray, np.ndarray]:
    """`pixels` resized to fit a square, and `boxes` moved there from the coordinates of `source`."""
    ratio = source.ratio_to_fit(Size(side, side))
    return resize(pixels, source.scaled(ratio)), boxes * ratio


def sheet(pictures: Sequence[Image.Image], titles: Sequence[str], columns: int | None = None) -> Image.Image:
    """In rows, each under its title."""
    columns = columns or math.ceil(len(pictures) ** 0.5)
    width, title_height = max(picture.width for picture in pictures) + _GAP, _lettering(" ", _TITLE).height + 2
    rows = [range(start, min(start + columns, len(pictures))) for start in range(0, len(pictures), columns)]
    heights = [max(pictures[i].height for i in row) + title_height + _GAP for row in rows]
    whole, y = Image.new("RGB", (columns * width + _GAP, sum(heights) + _GAP), "white"), _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, i in enumerate(row):
            whole.paste("black", (_GAP + column * width, y), _lettering(legible(titles[i], width // 10), _TITLE))
            whole.paste(pictures[i], (_GAP + column * width, y + title_height))
        y += height
    return whole


@lru_cache(maxsize=1024)
def _lettering(text: str, size: int) -> Image.Image:
    """A mask of the text. Pillow does not move from one font to another by itself."""
    parts = [(_font(file, size), part) for file, part in runs(text)]
    ascent, descent = _font(BUNDLED, size).getmetrics()
    mask, x = Image.new("L", (math.ceil(sum(font.getlength(part) for font, part in parts)) + 4, ascent + descent)), 2.0
    for font, part in parts:
        ImageDraw.Draw(mask).text((x, ascent), part, fill=255, font=font, anchor="ls")
        x += font.getlength(part)
    return mask


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)
