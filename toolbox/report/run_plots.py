"""How runs went, epoch by epoch, and how a search went, trial by trial."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from toolbox.report.figures import BLUE, ORANGE, line_colour, new_figure, picture_of
from toolbox.report.fonts import legible

History = Sequence[Mapping[str, Any]]
"""The rows of a results.csv."""


def results(history: History, best_epoch: float, scores: Sequence[str]) -> Image.Image:
    columns = dict.fromkeys(key for row in history for key in row)
    losses = [key for key in columns if f"val_{key}" in columns or key.startswith("loss")]
    keys = [*losses, *(key for key in scores if key in columns)]
    figure, panels = _panels([key.replace("_", " ") for key in keys], math.ceil(len(keys) / (1 + len(keys) // 5)))
    lines = {}
    for key, axes in zip(keys, panels, strict=True):
        series = {"train": key, "val": f"val_{key}"} if key in losses else {"val": key}
        for name, column in series.items():
            if column in columns:
                lines[name] = _line(axes, history, "epoch", column, BLUE if name == "train" else ORANGE)
        if best_epoch:
            lines[f"best.pt, epoch {best_epoch:.4g}"] = axes.axvline(best_epoch, color="0.5", linestyle=":")
        axes.set(xlabel="epoch", xlim=(0, history[-1]["epoch"] * 1.05))
        axes.locator_params(axis="x", integer=True)
    figure.legend(lines.values(), lines.keys(), loc="upper center", ncols=3, frameon=False)
    return picture_of(figure)


def comparison(runs: Mapping[str, History], second_score: str) -> Image.Image:
    names = [legible(name, 36) for name in runs]
    pairs = [("epoch", "mAP"), ("seconds", "mAP"), ("epoch", second_score), ("epoch", "loss")]
    figure, panels = _panels([y for _, y in pairs], 4, names, legend_rows=-(-len(runs) // 3))
    for (x, y), axes in zip(pairs, panels, strict=True):
        lines = [_line(axes, history, x, y, line_colour(number)) for number, history in enumerate(runs.values())]
        axes.set(xlabel=x, xlim=(0, None))
        axes.locator_params(axis="x", integer=True)
    figure.legend(lines, names, loc="upper center", ncols=3, frameon=False)
    return picture_of(figure)


def search(trials: Sequence[Mapping[str, Any]], keys: Mapping[str, bool], score: str) -> Image.Image:
    """Each trial's score in order, and against each of the `keys`, which say whether their scale is logarithmic."""
    trials = [trial for trial in trials if trial[score] is not None]
    titles = [score, *(legible(key.removeprefix("data.train.pipeline."), 32) for key in keys)]
    columns = {key: [trial[key] for trial in trials] for key in ("trial", *keys)}
    for key, values in columns.items():
        if not all(type(value) in (int, float) for value in values):
            columns[key] = [legible(str(value), 12) for value in values]
    words = [value for values in columns.values() for value in values if isinstance(value, str)]
    figure, panels = _panels(titles, min(4, len(titles)), [*titles, *words])
    scores, is_whole = np.array([t[score] for t in trials]), np.array([t["state"] == "complete" for t in trials])
    best = np.arange(len(trials)) == np.where(is_whole, scores, -np.inf).argmax()
    kinds = {"complete": (is_whole, "o", BLUE), "pruned, at its last score": (~is_whole, "x", "0.6")}
    kinds["best"] = (best & is_whole, "*", ORANGE)
    for (key, values), axes in zip(columns.items(), panels, strict=True):
        marks = [axes.plot(np.array(values)[rows], scores[rows], m, color=c, ms=8)[0] for rows, m, c in kinds.values()]
        if keys.get(key):
            axes.set_xscale("log")
            axes.minorticks_off()
            ticks = np.geomspace(min(values), max(values), 3)
            axes.set_xticks(ticks, [f"{tick:.2g}" for tick in ticks])
    panels[0].set_xlabel("trial")
    panels[0].locator_params(axis="x", integer=True)
    figure.legend(marks, list(kinds), loc="upper center", ncols=3, frameon=False)
    return picture_of(figure)


def _panels(
    titles: Sequence[str], columns: int, names: Sequence[str] = (), legend_rows: int = 1
) -> tuple[Any, list[Any]]:
    """Laid out by hand, which takes half the time."""
    rows, above = math.ceil(len(titles) / columns), 0.5 + 0.23 * legend_rows
    width, height = max(7, 3.2 * columns), 3 * rows + above - 0.3
    figure = new_figure(width, height, [*titles, *names], layout=None)
    edges = {"left": 0.7 / width, "right": 1 - 0.25 / width, "bottom": 0.55 / height, "top": 1 - above / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.3, hspace=0.42, **edges)
    panels = [figure.add_subplot(place, title=title) for place, title in zip(grid, titles, strict=False)]
    for axes in panels:
        axes.grid()
        axes.locator_params(nbins=5)
        axes.ticklabel_format(useOffset=False)
    return figure, panels


def _line(axes: Any, history: History, x: str, y: str, colour: Any) -> Any:
    rows = [row for row in history if row.get(y) is not None]
    return axes.plot([row[x] for row in rows], [row[y] for row in rows], ".-" if len(rows) < 60 else "-", c=colour)[0]
