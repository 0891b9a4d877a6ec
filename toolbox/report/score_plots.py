"""The curves of an evaluation, and its confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from toolbox.evaluation.matching import IOU
from toolbox.report.figures import commonest, line_colour, new_figure, picture_of
from toolbox.report.fonts import legible

_MOST_NAMED = 16


@dataclass(frozen=True)
class Curves:
    """One for each of K classes."""

    x_name: str
    y_name: str
    x: np.ndarray
    y: np.ndarray
    """(K, len(x)), NaN where it is not defined."""
    labels: np.ndarray
    names: Sequence[str]
    remarks: Sequence[str]
    """For the legend: each class's, and then the mean's."""
    marks: np.ndarray
    """(K, 2) where each class stands at its threshold."""


def curves(given: Curves) -> Image.Image:
    is_named = len(given.labels) <= _MOST_NAMED
    names = [legible(name) for name in given.names] if is_named else []
    figure = new_figure(9, 5.4, names)
    axes, entries = figure.subplots(), []
    for row, label in enumerate(given.labels):
        colour = line_colour(label) if is_named else "0.7"
        (line,) = axes.plot(given.x, given.y[row], color=colour, linewidth=1.3 if is_named else 0.6)
        axes.plot(*given.marks[row], "o", color=colour, markersize=6 if is_named else 3, clip_on=False, zorder=3)
        if is_named or not row:
            entries.append((line, f"{names[row]}: {given.remarks[row]}" if is_named else "each class"))
    if len(given.labels) > 1:
        (line,) = axes.plot(given.x, np.ma.masked_invalid(given.y).mean(axis=0), color="black", linewidth=3, zorder=2.5)
        entries.append((line, f"mean of {len(given.labels)}: {given.remarks[-1]}"))
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel=given.x_name, ylabel=given.y_name)
    axes.set_title(f"At IoU {IOU}. A dot marks each class's best-F1 threshold.", loc="left", fontsize=10)
    axes.grid()
    figure.legend(*zip(*entries, strict=True), loc="outside right upper", fontsize=9, frameon=False)
    return picture_of(figure)


def confusion(counts: np.ndarray, classes: Sequence[str], thresholds: np.ndarray) -> Image.Image:
    """counts: (1 + C, 1 + C), rows being predictions. Classes with neither objects nor predictions are left out."""
    totals = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    labels, names, remark = commonest(totals, classes)
    names, labels = (
        [name for name, label in zip(names, labels, strict=True) if totals[label]],
        labels[totals[labels] > 0],
    )
    kept = np.ix_(*[np.append(labels, len(classes))] * 2)
    shares, counts = (counts / counts.sum(axis=0).clip(min=1))[kept], counts[kept]
    cell = float(np.clip(5 / len(counts), 0.2, 1.2))
    margin = 0.085 * max(len(name.encode("gb18030")) for name in [*names, "(background)"])  # wide letters count twice
    side = max(7.5, cell * len(counts) + margin + 1)
    figure = new_figure(side + 0.5, side, names)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest", aspect="auto")
    for row, column in zip(*counts.nonzero(), strict=True):
        text, colour = str(counts[row, column]), "white" if shares[row, column] > 0.55 else "black"
        size = min(11, cell * 98 / max(2.4, len(text)))
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size, in_layout=False)
    rows = [f"{name}  ≥{thresholds[label]:.3f}" for name, label in zip(names, labels, strict=True)]
    axes.set_yticks(range(len(counts)), [*rows, "(background)"], fontsize=9)
    axes.set_xticks(range(len(counts)), [*names, "(background)"], fontsize=9, rotation=90)
    axes.set(xlabel="labelled as", ylabel="predicted as, from this score")
    figure.suptitle(f"Counts at IoU {IOU}, shaded by their share of the column{remark}", fontsize=11)
    return picture_of(figure)
