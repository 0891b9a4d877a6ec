"""What the training data looks like: its classes, its boxes, and its first batches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolbox.report.drawing import draw_boxes, fitted, object_captions, sheet
from toolbox.report.figures import BLUE, commonest, line_colour, new_figure, picture_of
from toolbox.structures.geometry import Size, box_sides
from toolbox.structures.index import Index

_COLUMNS = ("x", "y", "width", "height")
_MOST_OUTLINES, _BINS = 500, 40


def relative_boxes(index: Index) -> np.ndarray:
    """(M, 4) centres and sides, as shares of their images."""
    centres = (index.boxes[:, :2] + index.boxes[:, 2:]) / 2
    return np.column_stack([centres, box_sides(index.boxes)]) / np.tile(index.sizes[index.images], 2)


def labels(boxes: np.ndarray, classes_of_boxes: np.ndarray, classes: Sequence[str]) -> Image.Image:
    counts = np.bincount(classes_of_boxes, minlength=len(classes))
    shown, names, remark = commonest(counts, classes)
    is_long = len(shown) > 20
    figure = new_figure(11, max(11, 1 + 0.17 * len(shown)) if is_long else 9, names)
    from matplotlib.collections import PolyCollection

    places = [["counts", "shapes"], ["counts", "centres"], ["counts", "sizes"]]
    axes = figure.subplot_mosaic(places if is_long else [["counts", "shapes"], ["centres", "sizes"]])
    bars = axes["counts"].barh(range(len(shown)), counts[shown], color=list(map(line_colour, shown)))
    axes["counts"].bar_label(bars, [f"{count:,}" for count in counts[shown]], padding=2, fontsize=8)
    axes["counts"].set_yticks(range(len(shown)), names, fontsize=9)
    spare = max(0, 5 - len(shown)) / 2 + 0.6
    limits = {"xlim": (0, 1.2 * counts.max() + 1), "ylim": (len(shown) - 1 + spare, -spare)}
    axes["counts"].set(title=f"Boxes of each class{remark}", **limits)
    axes["counts"].locator_params(axis="x", nbins=4, integer=True)

    some = np.random.default_rng(0).permutation(len(boxes))[:_MOST_OUTLINES]
    corners = 0.5 + boxes[some, None, 2:] / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    colours = list(map(line_colour, classes_of_boxes[some]))
    axes["shapes"].add_collection(PolyCollection(list(corners), facecolors="none", edgecolors=colours, linewidths=0.5))
    axes["shapes"].set(title=f"Shapes of {len(some)} boxes", xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[])
    for place, (x, y), title in (("centres", (0, 1), "Centres"), ("sizes", (2, 3), "Sizes")):
        _density(axes[place], boxes[:, x], boxes[:, y])
        axes[place].set(title=f"{title}, as shares of the image", xlabel=_COLUMNS[x], ylabel=_COLUMNS[y])
    axes["centres"].invert_yaxis()
    return picture_of(figure)


def correlogram(boxes: np.ndarray) -> Image.Image:
    figure = new_figure(9, 9, layout=None)
    grid = figure.add_gridspec(4, 4, left=0.08, right=0.98, bottom=0.06, top=0.94, wspace=0.12, hspace=0.12)
    figure.suptitle("Box centres and sides, as shares of the image")
    for row, column in zip(*np.tril_indices(4), strict=True):
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            axes.stairs(*np.histogram(boxes[:, row], _BINS, (0, 1)), fill=True, color=BLUE)
        else:
            _density(axes, boxes[:, column], boxes[:, row])
        axes.set(
            xlim=(0, 1), xticks=[0.2, 0.5, 0.8] * bool(row == 3), yticks=[0.2, 0.5, 0.8] * bool(row and not column)
        )
        axes.set(xlabel=_COLUMNS[column] if row == 3 else "", ylabel=_COLUMNS[row] if row and not column else "")
    return picture_of(figure)


def batch(images: np.ndarray, targets: Sequence[np.ndarray], files: list[str], classes: Sequence[str]) -> Image.Image:
    """images: (B, H, W, 3) BGR, as the model sees them. targets: padded boxes, labels, valid and ignore."""
    pictures = []
    for pixels, boxes, own, valid, ignore in zip(images, *targets, strict=True):
        used, size = valid | ignore, Size(*pixels.shape[1::-1])
        captions = object_captions(own[used], ignore[used], classes)
        pictures.append(draw_boxes(*fitted(pixels, boxes[used], size, 480), own[used], captions))
    return sheet(pictures, [Path(file).name for file in files])


def _density(axes: Any, x: np.ndarray, y: np.ndarray) -> None:
    counts = np.histogram2d(y, x, _BINS, ((0, 1), (0, 1)))[0] ** 0.5
    shading = {"cmap": "Blues", "vmin": -counts.max() / 4, "interpolation": "nearest"}
    axes.imshow(np.ma.masked_equal(counts, 0), origin="lower", extent=(0, 1, 0, 1), aspect="auto", **shading)
