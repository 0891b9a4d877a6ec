"""Painting a whole batch with torch. Workers only copy the pixels that will be seen; a GPU warps and recolours them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from toolbox.data.painting import clipped_pixels, window_of
from toolbox.structures.geometry import Size, bounds, corners, invert, placement
from toolbox.structures.plan import Layer, Plan, Recolour

_LAYER_BUCKET = 4
"""Groups are padded to a multiple of this many layers, since each count is compiled on its own."""


def pack(plans: Sequence[Plan]) -> dict[str, Tensor]:
    """The arguments of `paint_batch`, for plans of one size."""
    count, (width, height) = len(plans), plans[0].size
    groups = max(len(plan.groups) for plan in plans)
    depth = max(1, *(len(group.layers) for plan in plans for group in plan.groups))
    shape = (count, groups, 1 + math.ceil(depth / _LAYER_BUCKET) * _LAYER_BUCKET)
    matrices, clips = np.zeros((*shape, 6), np.float32), np.zeros((*shape, 4), np.float32)
    places = np.tile(np.array([0, 1, 1]), (*shape, 1))
    colours = np.tile(np.array(Recolour(), np.float32), (count, max(len(plan.colours) for plan in plans), 1, 1))
    blends = np.array([plan.blend * (len(plan.groups) > 1) for plan in plans], np.float32)
    crops, used = [], 256
    for i, plan in enumerate(plans):
        colours[i, : len(plan.colours)] = np.reshape(plan.colours, (-1, 2, 3))
        for j, group in enumerate(plan.groups):
            places[i, j, 0, 0] = group.fill
            for k, layer in enumerate(group.layers, start=1):
                if window_of(layer, plan.size) is None:
                    continue
                to_source = invert(layer.matrix) @ placement(1, 1, 0.5, 0.5)
                if isinstance(layer.source, int):
                    places[i, j, k, 0], to_crop = layer.source, placement(1, 1)
                else:
                    crop, to_crop = _seen_pixels(layer, plan.size)
                    places[i, j, k] = used, crop.shape[1], crop.shape[0]
                    crops.append((used, crop))
                    used += crop.shape[0] * crop.shape[1]
                matrices[i, j, k], clips[i, j, k] = (
                    (to_crop @ to_source)[:2].ravel(),
                    bounds(corners(layer.clip, to_crop)),
                )
    pixels = np.empty((used, 3), np.uint8)
    pixels[:256] = np.arange(256)[:, None]  # a grey level is an image of one pixel
    for start, crop in crops:
        pixels[start : start + crop.size // 3].reshape(crop.shape)[:] = crop
    arrays = {"pixels": pixels, "matrices": matrices, "clips": clips, "places": places, "blends": blends}
    arrays |= {"colours": colours, "columns": np.arange(width, dtype="f4"), "rows": np.arange(height, dtype="f4")}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _seen_pixels(layer: Layer, canvas: Size) -> tuple[np.ndarray, np.ndarray]:
    """The part of a layer's image that `canvas` shows, and the matrix from the source to that part's pixel centres."""
    pixels, from_crop, _ = clipped_pixels(layer)
    view = bounds(corners((0, 0, *canvas), invert(layer.matrix @ from_crop)))
    left, top = (min(max(0, math.floor(edge)), side - 1) for edge, side in zip(view, pixels.shape[1::-1], strict=False))
    right, bottom = (max(0, math.ceil(edge)) + 1 for edge in view[2:])
    return pixels[top:bottom, left:right], placement(1, 1, -left, -top) @ invert(from_crop)


def paint_batch(
    pixels: Tensor,
    matrices: Tensor,
    clips: Tensor,
    places: Tensor,
    blends: Tensor,
    colours: Tensor,
    columns: Tensor,
    rows: Tensor,
) -> Tensor:
    """(B, 3, H, W) uint8 BGR, channels-last. Each output pixel stands alone, so compiling leaves very few kernels.

    pixels: (N, 3), all images end to end. For G groups of L layers, the first being the fill: matrices (B, G, L, 6)
    from the canvas to each image, clips (B, G, L, 4) there, and places (B, G, L, 3), its start, width and height.
    """
    groups = [
        _paint_group(pixels, matrices[:, g], clips[:, g], places[:, g], columns, rows[:, None])
        for g in range(matrices.shape[1])
    ]
    canvas = groups[0]
    for other in groups[1:]:
        canvas = torch.lerp(canvas, other, blends[:, None, None, None]).round()
    for step in range(colours.shape[1]):
        canvas = _recolour(canvas, *colours[:, step, None, None].unbind(3))
    return canvas.to(torch.uint8).permute(0, 3, 1, 2)


def _paint_group(pixels: Tensor, matrices: Tensor, clips: Tensor, places: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """(B, H, W, 3) float. A pixel is sampled once, from the top layer that covers its centre."""
    u = v = x.new_zeros(len(matrices), len(y), len(x))
    start, width, height = places[:, 0, None, None].unbind(-1)
    for layer in range(1, matrices.shape[1]):
        a, b, c, d, e, f = matrices[:, layer, None, None].unbind(-1)
        left, top, right, bottom = clips[:, layer, None, None].unbind(-1)
        own = (a * x + b * y + c, d * x + e * y + f, *places[:, layer, None, None].unbind(-1))
        covers = (own[0] >= left) & (own[0] < right) & (own[1] >= top) & (own[1] < bottom)
        below = (u, v, start, width, height)
        u, v, start, width, height = [torch.where(covers, new, old) for new, old in zip(own, below, strict=True)]

    u, v = u.clamp(min=0).minimum(width - 1), v.clamp(min=0).minimum(height - 1)
    column, row = u.long(), v.long()
    across, down = (u - column)[..., None], (v - row)[..., None]
    upper, step = start + row * width + column, (column < width - 1).long()
    lower = upper + width * (row < height - 1)
    lines = [torch.lerp(pixels[at].float(), pixels[at + step].float(), across) for at in (upper, lower)]
    return torch.lerp(lines[0], lines[1], down).round()


def _recolour(canvas: Tensor, shifts: Tensor, gains: Tensor) -> Tensor:
    """Through 8-bit HSV, whose hue runs to 180, rounded as the other painter rounds it. shifts, gains: (B, 1, 1, 3)."""
    is_reversed = shifts[..., :1] < 0
    blue, green, red = torch.where(is_reversed, canvas.flip(-1), canvas).unbind(-1)
    value = blue.maximum(green).maximum(red)
    chroma = value - blue.minimum(green).minimum(red)
    turn = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = _ratio(torch.where(value == red, green - blue, turn), chroma, 30) % 180
    hue = (hue * gains[..., 0] + shifts[..., 0].abs()).round()
    saturation = (_ratio(chroma, value, 255) * gains[..., 1] + shifts[..., 1]).round().clamp(0, 255)
    value = (value * gains[..., 2] + shifts[..., 2]).round().clamp(0, 255)
    phases = torch.arange(1, 6, 2, device=canvas.device)
    sector = (hue[..., None] / 30 + torch.where(is_reversed, 6 - phases, phases)) % 6
    fading = torch.minimum(sector, 4 - sector).clamp(0, 1)
    shifted = (value[..., None] * (1 - saturation[..., None] / 255 * fading)).round()
    return torch.where(((shifts != 0) | (gains != 1)).any(dim=-1, keepdim=True), shifted, canvas)


def _ratio(top: Tensor, bottom: Tensor, scale: int) -> Tensor:
    """`scale` * `top` / `bottom` as a whole number, in OpenCV's fixed point of 12 bits."""
    return (top * (4096 * scale / bottom.clamp(min=1)).round() / 4096 + 0.5).floor()
