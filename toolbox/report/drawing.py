"""Drawing boxes and their captions."""

import colorsys
import importlib.util
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def class_colour(label: int) -> tuple[int, ...]:
    """RGB. Steps of the golden angle keep neighbouring labels apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.08 + label * 0.618034) % 1, 0.7, 1))


def draw_boxes(pixels: np.ndarray, boxes: np.ndarray, labels: np.ndarray, captions: Sequence[str]) -> Image.Image:
    """A copy of the BGR `pixels` with the xyxy `boxes` on it, the first on top."""
    picture = Image.fromarray(pixels[..., ::-1])
    draw = ImageDraw.Draw(picture)
    font = _font(max(10, max(picture.size) // 55))
    objects = list(zip(boxes.tolist(), map(class_colour, labels.tolist()), captions, strict=True))[::-1]
    for box, colour, _ in objects:
        draw.rectangle(box, outline=colour, width=max(1, round(max(picture.size) / 350)))
    for box, colour, caption in objects:
        width, height = font.getlength(caption) + 4, sum(font.getmetrics())
        x, y = max(0, min(box[0], picture.width - width)), max(0, box[1] - height)
        draw.rectangle((x, y, x + width, y + height), fill=colour)
        draw.text((x + 2, y), caption, fill="black", font=font)
    return picture


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """The font that matplotlib bundles, so that none is ever downloaded. Importing matplotlib itself is slow."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
