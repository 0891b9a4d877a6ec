"""Sizes, matrices and boxes.

Coordinates are continuous: pixel (i, j) covers [i, i + 1) x [j, j + 1). Boxes are xyxy, and a matrix is 3 x 3
and acts on column vectors (x, y, 1).
"""

from typing import NamedTuple

import numpy as np

Rectangle = tuple[float, float, float, float]
"""One xyxy box."""


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def ratio_to_fit(self, frame: "Size") -> float:
        return min(frame.width / self.width, frame.height / self.height)

    def scaled(self, ratio: float) -> "Size":
        """Sides are truncated, as YOLOX's published weights expect."""
        return Size(max(1, int(self.width * ratio)), max(1, int(self.height * ratio)))

    def fitted(self, frame: "Size") -> "Size":
        return self.scaled(self.ratio_to_fit(frame))


def placement(scale_x: float, scale_y: float, x: float = 0, y: float = 0) -> np.ndarray:
    """The matrix that scales about the origin, then moves by (x, y)."""
    return np.array([[scale_x, 0, x], [0, scale_y, y], [0, 0, 1]], dtype=np.float64)


def stretch(source: Size, target: Size, x: float = 0, y: float = 0) -> np.ndarray:
    """The matrix that lays `source` over `target`, whose top-left corner is at (x, y)."""
    return placement(target.width / source.width, target.height / source.height, x, y)


def mirror(width: float) -> np.ndarray:
    return placement(-1, 1, width)


def is_axis_aligned(matrix: np.ndarray) -> bool:
    return bool(matrix[0, 1] == 0 and matrix[1, 0] == 0)


def transform_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The bounding boxes of the moved corners. boxes: (N, 4)."""
    (a, b, x), (c, d, y), _ = matrix.tolist()
    # A positive factor takes the low edge to the low edge, and a negative one to the high edge.
    (ap, bp, cp, dp), (an, bn, cn, dn) = [max(v, 0) for v in (a, b, c, d)], [min(v, 0) for v in (a, b, c, d)]
    linear = np.array([[ap, cp, an, cn], [bp, dp, bn, dn], [an, cn, ap, cp], [bn, dn, bp, dp]])
    return (boxes @ linear + (x, y, x, y)).astype(boxes.dtype)


def corners(box: Rectangle, matrix: np.ndarray) -> list[tuple[float, float]]:
    """The moved corners of one box, in order round it. Plain floats spare a single box the cost of arrays."""
    (a, b, x), (c, d, y), _ = matrix.tolist()
    x0, y0, x1, y1 = box
    return [(a * u + b * v + x, c * u + d * v + y) for u, v in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))]


def bounds(points: list[tuple[float, float]]) -> Rectangle:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def invert(matrix: np.ndarray) -> np.ndarray:
    (a, b, x), (c, d, y), _ = matrix.tolist()
    scale = a * d - b * c
    return np.array([[d, -b, b * y - d * x], [-c, a, c * x - a * y], [0, 0, scale]]) / scale


def clip_boxes(boxes: np.ndarray, size: Size) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), np.array([*size, *size], dtype=boxes.dtype))


def box_sides(boxes: np.ndarray) -> np.ndarray:
    """(..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def xywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def xyxy_to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Rounding gives back the very decimals that a file held, so ties at an IoU threshold fall the same way."""
    return np.concatenate([boxes[:, :2], box_sides(boxes)], axis=1).astype(np.float64).round(9)
