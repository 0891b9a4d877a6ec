"""What every plot starts and ends with. matplotlib is imported only here, and only in the studio's process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from toolbox.report.drawing import class_colour
from toolbox.report.fonts import BUNDLED, legible, runs

BLUE, ORANGE = "#1f5fbf", "#e07b00"
MOST_CLASSES = 100
"""A plot with a row for each class shows this many of the commonest."""


def new_figure(width: float, height: float, names: Sequence[str] = (), layout: Any = "constrained") -> Any:
    """Sides are in hundreds of pixels. `names` are the users' words that it will hold, each through `legible`."""
    import matplotlib
    from matplotlib import font_manager
    from matplotlib.figure import Figure

    families = []
    for file in dict.fromkeys([BUNDLED, *(file for name in names for file, _ in runs(name))]):
        families.append(font_manager.get_font(file).family_name)
        if file != BUNDLED:
            font_manager.fontManager.addfont(file)
    matplotlib.rcdefaults()
    matplotlib.rc("font", family=families, size=10)
    matplotlib.rc("text", parse_math=False)
    matplotlib.rc("axes", titlesize=11, titley=1)  # a title that looks for its place measures every tick again
    matplotlib.rc("grid", color="0.9")
    return Figure((width, height), dpi=100, layout=layout)


def picture_of(figure: Any) -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def line_colour(label: int) -> list[float]:
    """The colour of a class's boxes, dark enough for white paper."""
    return [part / 255 for part in class_colour(label, 0.8)]


def commonest(counts: np.ndarray, classes: Sequence[str]) -> tuple[np.ndarray, list[str], str]:
    """The labels to show, in order; their names; and a remark for the title if some with a count are left out."""
    labels = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    is_cut = np.count_nonzero(counts) > MOST_CLASSES
    remark = f" (the {MOST_CLASSES} commonest of {len(counts)})" if is_cut else ""
    return labels, [legible(classes[label]) for label in labels], remark
