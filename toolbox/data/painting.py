"""Painting a plan with OpenCV: each visible layer is warped once, straight into the output."""

import math

import cv2
import numpy as np

from toolbox.data.images import resize
from toolbox.structures.geometry import Size, is_axis_aligned, placement, transform_boxes
from toolbox.structures.plan import Group, Layer, Plan

_TOLERANCE = 1e-6


def paint(plan: Plan, out: np.ndarray | None = None) -> np.ndarray:
    """The (H, W, 3) uint8 BGR picture, written into `out` if that is given."""
    canvas = np.empty((plan.size.height, plan.size.width, 3), np.uint8) if out is None else out
    _paint_group(plan.groups[0], canvas)
    for group in plan.groups[1:]:
        other = np.empty_like(canvas)
        _paint_group(group, other)
        cv2.addWeighted(canvas, 1 - plan.blend, other, plan.blend, 0, dst=canvas)
    for table in plan.colours:
        hsv = cv2.cvtColor(canvas, cv2.COLOR_BGR2HSV)
        cv2.LUT(hsv, table[:, None], dst=hsv)
        cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR, dst=canvas)
    return canvas


def _paint_group(group: Group, canvas: np.ndarray) -> None:
    canvas.fill(group.fill)
    for layer in group.layers:
        if (layer.clip[2:] > layer.clip[:2]).all():
            _paint_layer(layer, canvas)


def _paint_layer(layer: Layer, canvas: np.ndarray) -> None:
    bounds = transform_boxes(layer.clip[None], layer.matrix)[0]
    left, top, right, bottom = _covering(bounds, Size(canvas.shape[1], canvas.shape[0]))
    if right <= left or bottom <= top:
        return  # out of view, so never decoded
    window = canvas[top:bottom, left:right]
    if isinstance(layer.source, int):
        window[:] = layer.source
        return

    pixels = layer.source.read()
    held = Size(pixels.shape[1], pixels.shape[0])
    scale_x, scale_y = held.width / layer.source.size.width, held.height / layer.source.size.height
    clip = layer.clip * (scale_x, scale_y, scale_x, scale_y)
    x0, y0, x1, y1 = crop = _covering(clip, held)
    pixels = pixels[y0:y1, x0:x1]
    off_grid = max(np.abs(bounds - (left, top, right, bottom)).max(), np.abs(clip - crop).max())
    if off_grid < _TOLERANCE and is_axis_aligned(layer.matrix):
        # Whole pixels onto whole pixels: the exact resize that evaluation relies on.
        pixels = resize(pixels, Size(right - left, bottom - top))
        for axis, flip_code in enumerate((1, 0)):
            pixels = cv2.flip(pixels, flip_code) if layer.matrix[axis, axis] < 0 else pixels
        window[:] = pixels
        return

    # OpenCV puts pixel centres at whole numbers, half a pixel from ours.
    from_crop = placement(1 / scale_x, 1 / scale_y, (x0 + 0.5) / scale_x, (y0 + 0.5) / scale_y)
    matrix = placement(1, 1, -left - 0.5, -top - 0.5) @ layer.matrix @ from_crop
    size = (right - left, bottom - top)
    cv2.warpAffine(pixels, matrix[:2], size, dst=window, borderMode=cv2.BORDER_TRANSPARENT)


def _covering(box: np.ndarray, size: Size) -> tuple[int, int, int, int]:
    """The whole pixels of `size` that `box` touches."""
    x0, y0, x1, y1 = box.tolist()
    return (
        max(0, math.floor(x0 + _TOLERANCE)),
        max(0, math.floor(y0 + _TOLERANCE)),
        min(size.width, math.ceil(x1 - _TOLERANCE)),
        min(size.height, math.ceil(y1 - _TOLERANCE)),
    )
