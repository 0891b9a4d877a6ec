"""3D boxes over each camera's picture, and from above."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from toolbox.data.images import resize
from toolbox.report.drawing import Colour, captioned, sheet
from toolbox.structures.geometry import Size, stretch

from .data.frame import Frame
from .geometry import EDGES, corners_of, moved_points

_NEAREST, _TILE, _SIDE = 0.2, Size(480, 400), 600
_MOST_CAPTIONS = 6
_LINES = np.concatenate([EDGES, [(0, 3), (1, 2)]])
"""With a cross on the front."""


def draw_frame(
    frame: Frame, point_range: Sequence[float], boxes: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]
) -> Image.Image:
    above = from_above(frame.points, point_range, boxes, colours, captions)
    left, right = (f"{edge:g}" for edge in point_range[::3])
    parts = [sheet([above], [f"from above: x {left} to {right} m runs right, y runs up"])]
    if frame.cameras:
        views = [_over_camera(*view, boxes, colours, captions) for view in frame.cameras.values()]
        parts.insert(0, sheet(views, list(frame.cameras), math.ceil(len(views) / 2)))
    whole = Image.new("RGB", (sum(part.width for part in parts), max(part.height for part in parts)), "white")
    for part, x in zip(parts, (0, parts[0].width), strict=False):
        whole.paste(part, (x, 0))
    return whole


def from_above(
    points: np.ndarray | None,
    point_range: Sequence[float],
    boxes: np.ndarray,
    colours: Sequence[Colour],
    captions: Sequence[str] = (),
) -> Image.Image:
    """Rings are 10 m apart, and a stroke shows each box's heading."""
    extent = np.subtract(point_range[3:5], point_range[:2])
    scale = _SIDE / extent.max()
    width, height = (extent * scale).round().astype(int).clip(min=1)

    def pixels(metres: np.ndarray) -> np.ndarray:
        return (metres[..., :2] - (point_range[0], point_range[4])) * (scale, -scale)

    canvas, origin = np.full((height, width, 3), 24, np.uint8), pixels(np.zeros(2)).round().astype(int).tolist()
    for radius in range(10, min(500, int(extent.max())), 10):
        cv2.circle(canvas, origin, round(radius * scale), (60, 60, 60), 1, cv2.LINE_AA)
    if points is not None:
        x, y = np.floor(pixels(points).clip(-1, _SIDE)).astype(int).T
        shown = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        canvas[y[shown], x[shown]] = np.interp(points[shown, 2], point_range[2::3], (60, 255))[:, None]
    cv2.drawMarker(canvas, origin, (255, 255, 255), markerSize=8)
    corners = pixels(corners_of(boxes)[:, [0, 2, 6, 4]])
    for outline, colour in zip(corners[::-1], colours[::-1], strict=True):
        stroke = np.array([outline.mean(axis=0), outline[:2].mean(axis=0)])
        _lines(canvas, [outline[[0, 1, 2, 3, 0]], stroke], colour)
    shown = ((corners.mean(axis=1) > 0) & (corners.mean(axis=1) < (width, height))).all(axis=1)
    rows: list[int] = np.flatnonzero(shown).tolist() if len(captions) > 0 and shown.sum() <= 25 else []
    extents = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)[rows]
    return captioned(Image.fromarray(canvas), extents, [colours[i] for i in rows], [captions[i] for i in rows])


def _over_camera(
    image: np.ndarray, projection: np.ndarray, boxes: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]
) -> Image.Image:
    held = Size(*image.shape[1::-1])
    size = held.fitted(_TILE)
    canvas = np.ascontiguousarray(resize(image, size)[..., ::-1])
    rows, extents, scaled = (
        list[int](),
        list[list[float]](),
        moved_points(corners_of(boxes), stretch(held, size) @ projection),
    )
    for row in range(len(boxes))[::-1]:
        ends = scaled[row][_LINES]
        if not len(ends := ends[ends[..., 2].max(axis=1) > _NEAREST]):
            continue
        # An edge that passes the camera is cut where it comes near.
        short = (_NEAREST - ends[..., 2:]).clip(min=0) / np.abs(np.diff(ends[..., 2:], axis=1)).clip(min=1e-9)
        ends = ends + short * (ends[:, ::-1] - ends)
        _lines(canvas, list(lines := ends[..., :2] / ends[..., 2:]), colours[row])
        if ((lines > 0) & (lines < size)).all(axis=2).mean() > 0.4 and np.ptp(lines[..., 1]) > size.height / 12:
            rows.insert(0, row)
            extents.insert(0, [*lines.min(axis=(0, 1)), *lines.max(axis=(0, 1))])
    rows, extents = rows[:_MOST_CAPTIONS], extents[:_MOST_CAPTIONS]
    return captioned(
        Image.fromarray(canvas), np.array(extents), [colours[i] for i in rows], [captions[i] for i in rows]
    )


def _lines(canvas: np.ndarray, lines: Sequence[np.ndarray], colour: Colour) -> None:
    fixed = [np.rint((line.clip(-1e6, 1e6) - 0.5) * 16).astype(np.int32) for line in lines]
    cv2.polylines(canvas, fixed, False, colour, 1, cv2.LINE_AA, shift=4)
