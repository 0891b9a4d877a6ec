"""Painting a plan with OpenCV: each visible layer is warped once, straight into the output."""

import math

import cv2
import numpy as np

from toolbox.data.images import resize
from toolbox.structures.geometry import Rectangle, Size, bounds, corners, is_axis_aligned, placement
from toolbox.structures.plan import Group, Layer, Plan, Recolour

_TOLERANCE = 1e-6


def paint(plan: Plan, out: np.ndarray | None = None) -> np.ndarray:
    """The (H, W, 3) uint8 BGR picture, written into `out` if that is given."""
    canvas = np.empty((plan.size.height, plan.size.width, 3), np.uint8) if out is None else out
    _paint_group(plan.groups[0], canvas)
    for group in plan.groups[1:]:
        other = np.empty_like(canvas)
        _paint_group(group, other)
        cv2.addWeighted(canvas, 1 - plan.blend, other, plan.blend, 0, dst=canvas)
    for change in plan.colours:
        _recolour(canvas, change)
    return canvas


def _recolour(canvas: np.ndarray, change: Recolour) -> None:
    hue, saturation, value = change.shifts
    # OpenCV wraps a hue above 180, but a byte cannot go below 0. Swapping red and blue reverses the circle instead.
    there, back = (cv2.COLOR_BGR2HSV, cv2.COLOR_HSV2BGR) if hue >= 0 else (cv2.COLOR_RGB2HSV, cv2.COLOR_HSV2RGB)
    shift = np.column_stack([np.diag(change.gains), (abs(hue), saturation, value)])
    cv2.cvtColor(cv2.transform(cv2.cvtColor(canvas, there), shift), back, dst=canvas)


def _paint_group(group: Group, canvas: np.ndarray) -> None:
    canvas.fill(group.fill)
    frame = Size(canvas.shape[1], canvas.shape[0])
    for layer in group.layers:
        if place := window_of(layer, frame):  # a layer out of view is never decoded
            _paint_layer(layer, canvas, place)


def window_of(layer: Layer, frame: Size) -> tuple[int, int, int, int] | None:
    """The pixels of `frame` that `layer` may cover, if any."""
    if layer.clip[2] <= layer.clip[0] or layer.clip[3] <= layer.clip[1]:
        return None
    left, top, right, bottom = place = _whole_pixels(bounds(corners(layer.clip, layer.matrix)), frame, inset=0.5)
    return place if right > left and bottom > top else None


def clipped_pixels(layer: Layer) -> tuple[np.ndarray, np.ndarray, bool]:
    """The pixels in a layer's clip, the matrix from their centres to the source, and whether none is cut through."""
    assert not isinstance(layer.source, int)
    pixels = layer.source.read()
    held = Size(pixels.shape[1], pixels.shape[0])
    scale_x, scale_y = held.width / layer.source.size.width, held.height / layer.source.size.height
    clip = (layer.clip[0] * scale_x, layer.clip[1] * scale_y, layer.clip[2] * scale_x, layer.clip[3] * scale_y)
    x0, y0, x1, y1 = crop = _whole_pixels(clip, held, inset=_TOLERANCE)
    # OpenCV puts pixel centres at whole numbers, half a pixel from ours.
    from_crop = placement(1 / scale_x, 1 / scale_y, (x0 + 0.5) / scale_x, (y0 + 0.5) / scale_y)
    return pixels[y0:y1, x0:x1], from_crop, _are_equal(clip, crop)


def _are_equal(first: Rectangle, second: Rectangle) -> bool:
    return all(abs(a - b) < _TOLERANCE for a, b in zip(first, second, strict=True))


def _paint_layer(layer: Layer, canvas: np.ndarray, place: tuple[int, int, int, int]) -> None:
    left, top, right, bottom = place
    window, size = canvas[top:bottom, left:right], Size(right - left, bottom - top)
    if isinstance(layer.source, int):
        window[:] = layer.source
        return

    pixels, from_crop, is_whole = clipped_pixels(layer)
    outline = corners(layer.clip, layer.matrix)
    upright = is_axis_aligned(layer.matrix)
    if upright and is_whole and _are_equal(bounds(outline), place):
        # Whole pixels onto whole pixels: the exact resize that evaluation relies on.
        pixels = resize(pixels, size)
        for axis, flip_code in enumerate((1, 0)):
            pixels = cv2.flip(pixels, flip_code) if layer.matrix[axis, axis] < 0 else pixels
        window[:] = pixels
        return

    matrix = placement(1, 1, -left - 0.5, -top - 0.5) @ layer.matrix @ from_crop
    warped = cv2.warpAffine(pixels, matrix[:2], size, dst=window if upright else None, borderMode=cv2.BORDER_REPLICATE)
    if not upright:
        # A mask is more than twice as fast as BORDER_TRANSPARENT, and leaves no seam between tiles.
        mask = np.zeros(window.shape[:2], np.uint8)
        cv2.fillConvexPoly(
            mask, np.rint((np.array(outline) - (left + 0.5, top + 0.5)) * 16).astype(np.int32), 1, shift=4
        )
        cv2.copyTo(warped, mask, window)


def _whole_pixels(box: Rectangle, size: Size, inset: float) -> tuple[int, int, int, int]:
    """The pixels of `size` that reach more than `inset` into `box`."""
    x0, y0, x1, y1 = box
    return (
        max(0, math.floor(x0 + inset)),
        max(0, math.floor(y0 + inset)),
        min(size.width, math.ceil(x1 - inset)),
        min(size.height, math.ceil(y1 - inset)),
    )
