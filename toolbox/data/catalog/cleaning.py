"""Holding annotations to their images: the frame that they were drawn in, and boxes that leave it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from toolbox.data.images import TURNS
from toolbox.structures.geometry import box_sides
from toolbox.structures.index import Index
from toolbox.structures.problems import Problem

Exif = Literal["auto", "upright", "stored"]
"""Whether boxes were drawn on the upright photo, or on its pixels as they are stored."""
WrongSize = Literal["skip", "rescale", "keep"]
"""What to do with boxes whose annotation states another size than the image has."""

WRONG_SIZE = (
    "images of another size than annotated, left out (data.wrong_size=rescale if they were resized after "
    "labelling, =keep if the stated size is wrong)"
)
_UNCERTAIN_TURN = (
    "photos with an EXIF turn that the labels do not settle, taken as labelled upright (look with `detbox "
    "browse-data`; data.exif=stored is the other way)"
)
_ROUNDING = 2e-4
"""An overshoot below this share of the image comes from writing few decimals."""


def fit_to_images(index: Index, facts: np.ndarray, exif: Exif, wrong_size: WrongSize) -> tuple[Index, np.ndarray]:
    """`index` in the pixels of the upright images, and which of those can be used."""
    sizes, orientations, stated = facts["size"], facts["orientation"], index.sizes
    readable, states_size = sizes.all(axis=1), stated.all(axis=1)
    stored = np.where(orientations[:, None] >= 5, sizes[:, ::-1], sizes)
    as_upright, as_stored = (states_size & (abs(stated - size) <= 1).all(axis=1) for size in (sizes, stored))
    in_stored_frame = (orientations > 1) & (as_stored & ~as_upright if exif == "auto" else exif == "stored")
    frames = np.where(in_stored_frame[:, None], stored, sizes)
    mismatched = readable & states_size & ~as_upright & ~as_stored

    scales = frames.astype(np.float64) if index.normalised else np.ones(frames.shape)
    if wrong_size == "rescale":
        scales[mismatched] = frames[mismatched] / stated[mismatched]
    scales = scales[index.images]
    boxes = index.boxes * np.tile(scales, 2)
    for orientation in np.unique(orientations[in_stored_frame]).tolist():
        rows = (in_stored_frame & (orientations == orientation))[index.images]
        boxes[rows] = _set_upright(boxes[rows], sizes[index.images[rows]], TURNS[orientation])

    has_boxes = index.has_objects()
    skipped = mismatched & has_boxes & (wrong_size == "skip")
    uncertain = (exif == "auto") & (orientations > 1) & (as_upright == as_stored) & has_boxes
    problems = [Problem(_UNCERTAIN_TURN, str(file)) for file in index.files[uncertain]]
    for image in np.flatnonzero(skipped).tolist():
        reason = f"it says {index.size(image)}, but {index.files[image]} is {sizes[image, 0]}x{sizes[image, 1]}"
        problems.append(Problem(WRONG_SIZE, str(index.origins[image]), reason))
    fitted = replace(index, sizes=sizes, boxes=boxes, areas=index.areas * scales.prod(axis=1), normalised=False)
    return fitted.with_problems(problems), readable & ~skipped


def _set_upright(boxes: np.ndarray, upright_sizes: np.ndarray, steps: str) -> np.ndarray:
    boxes = boxes[:, [1, 0, 3, 2]] if "t" in steps else boxes
    for axis, step in enumerate("xy"):
        if step in steps:
            boxes[:, [axis, axis + 2]] = upright_sizes[:, [axis]] - boxes[:, [axis + 2, axis]]
    return boxes


def clean_boxes(index: Index) -> Index:
    """Order each box's corners, and report those that leave their image or have no area.

    Such boxes are clipped or dropped here, except in COCO files, whose scores must stay those of other evaluators.
    Training clips and drops them there.
    """
    boxes = np.concatenate([np.minimum(*np.split(index.boxes, 2, 1)), np.maximum(*np.split(index.boxes, 2, 1))], 1)
    limits = np.tile(np.where(index.sizes > 0, index.sizes, np.inf), 2)[index.images]
    clipped = boxes.clip(0, limits)
    flat = ~has_area(replace(index, boxes=boxes))
    overshoot = (abs(boxes - clipped) / np.where(np.isinf(limits), 1e4, limits)).max(axis=1)
    problems = [
        *_at_boxes(index, (boxes != index.boxes).any(axis=1), "boxes with swapped corners, put in order"),
        *_at_boxes(index, (overshoot > _ROUNDING) & ~flat, "boxes that leave their image, clipped"),
        *_at_boxes(index, flat, "boxes without area in their image, dropped"),
    ]
    if len(boxes) and (boxes.max() <= 2 or ((overshoot > 0.1).sum() > max(5, 0.3 * len(boxes)))):
        reason = "they look like fractions" if boxes.max() <= 2 else "many lie far outside their images"
        remedy = "Boxes are in pixels; COCO's bbox is [x, y, width, height]"
        problems.append(
            Problem("boxes in another unit or order", str(index.origins[0]), f"{reason}. {remedy}", None, "error")
        )
    boxes = boxes if index.own_ids else clipped
    areas = np.where(np.isnan(index.areas), box_sides(boxes).prod(axis=1), index.areas)
    cleaned = replace(index, boxes=boxes, areas=areas).with_problems(problems)
    return cleaned if index.own_ids else cleaned.keep_objects(~flat)


def has_area(index: Index) -> np.ndarray:
    """Which boxes training keeps."""
    x0, y0, x1, y1 = index.boxes.T
    width, height = np.where(index.sizes > 0, index.sizes, np.inf).T[:, index.images]
    return (np.minimum(x1, width) > np.maximum(x0, 0)) & (np.minimum(y1, height) > np.maximum(y0, 0))


def _at_boxes(index: Index, mask: np.ndarray, kind: str) -> Iterable[Problem]:
    for row in np.flatnonzero(mask).tolist():
        image, line = index.images[row], int(index.lines[row])
        corners = ", ".join(f"{value:g}" for value in index.boxes[row])
        what = f"{index.classes[index.labels[row]]} ({corners})" + ("" if line else f" in {index.files[image]}")
        yield Problem(kind, str(index.origins[image]), what, line or None)


def find_repeats(index: Index) -> tuple[Index, np.ndarray]:
    """Report images that are entered twice, and mark the entries to keep. If two differ, either may be right."""
    first: dict[str, int] = {}
    keep, problems = np.ones(len(index), bool), []
    for image, file in enumerate(index.files.tolist()):
        if (earlier := first.setdefault(file, image)) == image:
            continue
        entries = [np.column_stack([index.labels[index.rows(i)], index.boxes[index.rows(i)]]) for i in (earlier, image)]
        keep[image] = False
        if np.array_equal(entries[0], entries[1]):
            problems.append(Problem("images entered twice, used once", file))
        else:
            places = " and in ".join(dict.fromkeys(index.origins[[earlier, image]].tolist()))
            reason = f"in {places}. Remove one entry, or give the file to use as the data set"
            problems.append(Problem("images entered twice with different boxes", file, reason, None, "error"))
    return index.with_problems(problems), keep
