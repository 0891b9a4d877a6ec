"""nuScenes' results file. Boxes stand in the frame that is scored in, with the width first and a quaternion."""

import itertools
import operator
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from toolbox.data.formats.parsing import MAX_WHOLE_BYTES, read_json
from toolbox.errors import UserError, listing
from toolbox.files import write_json
from toolbox.structures.detections import Detections

from .data.index import FrameIndex
from .geometry import yaws_of
from .nuscenes_facts import ATTRIBUTES, CLASSES, MOVING_SPEED

MOST_BOXES = 500
_CODES = {name: code for code, name in enumerate(ATTRIBUTES)} | {"": -1}


class _Box(msgspec.Struct, gc=False, kw_only=True):
    sample_token: str = ""
    translation: tuple[float, float, float]
    size: tuple[float, float, float]
    rotation: tuple[float, float, float, float]
    velocity: tuple[float | None, float | None] = (None, None)
    detection_name: str
    detection_score: float
    attribute_name: str = ""


class _Submission(msgspec.Struct):
    results: dict[str, list[_Box]]


def with_attributes(found: Detections, index: FrameIndex) -> Detections:
    """With the attribute as a tenth column. The models predict none, so it is guessed from class and speed."""
    if found.boxes.shape[1] == 10:
        return found
    names = (CLASSES[name][1] if index.is_nuscenes and name in CLASSES else ("", "") for name in index.classes)
    codes = np.array([[_CODES[name] for name in pair] for pair in names])
    is_still = np.linalg.norm(found.boxes[:, 7:9], axis=1) <= MOVING_SPEED
    return replace(found, boxes=np.column_stack([found.boxes, codes[found.labels, is_still.astype(int)]]))


def write_submission(path: Path, index: FrameIndex, found: Mapping[int, Detections]) -> None:
    def boxes(token: str, own: Detections | None) -> list[_Box]:
        if own is None:
            return []
        own = with_attributes(own[: MOST_BOXES if index.is_nuscenes else None], index)
        cos, sin = np.cos(own.boxes[:, 6] / 2).tolist(), np.sin(own.boxes[:, 6] / 2).tolist()
        return [
            _Box(
                sample_token=token,
                translation=(x, y, z),
                size=(width, length, height),
                rotation=(c, 0.0, 0.0, s),
                velocity=(vx, vy),
                detection_name=index.classes[label],
                detection_score=score,
                attribute_name=(*ATTRIBUTES, "")[int(code)],
            )
            for (x, y, z, length, width, height, _, vx, vy, code), c, s, label, score in zip(
                own.boxes.tolist(), cos, sin, own.labels.tolist(), own.scores.tolist(), strict=True
            )
        ]

    meta = {f"use_{name}": name in index.used for name in ("camera", "lidar", "radar", "map", "external")}
    results = {token: boxes(token, found.get(frame)) for frame, token in enumerate(index.ids.tolist())}
    write_json(path, {"meta": meta, "results": results})


def read_submission(path: Path, index: FrameIndex) -> dict[int, Detections]:
    """In the file's order, which breaks ties."""
    results = read_json(str(path), _Submission, MAX_WHOLE_BYTES).results
    frames, labels = ({name: n for n, name in enumerate(names)} for names in (index.ids.tolist(), index.classes))
    boxes = list(itertools.chain.from_iterable(results.values()))
    for kind, given, known in (
        ("frames", results, frames),
        ("classes", {box.detection_name for box in boxes}, labels),
        ("attributes", {box.attribute_name for box in boxes}, _CODES),
    ):
        if unknown := [name for name in given if name not in known]:
            raise UserError(
                f"{path} has {kind} that the split lacks: {listing(unknown, 5)}. The split has {listing(known, 5)}. "
                "Choose the annotations that it was made for, with --data and --split."
            )
    if index.is_nuscenes and (crowded := [token for token, own in results.items() if len(own) > MOST_BOXES]):
        raise UserError(f"{path} has over {MOST_BOXES} boxes, which nuScenes refuses, for {listing(crowded, 3)}.")

    def column(name: str, width: int) -> np.ndarray:
        values = itertools.chain.from_iterable(map(operator.attrgetter(name), boxes))
        return np.fromiter(values, float, width * len(boxes)).reshape(-1, width)

    codes = [_CODES[box.attribute_name] for box in boxes]
    parts = column("translation", 3), column("size", 3)[:, [1, 0, 2]], yaws_of(column("rotation", 4))
    table = np.column_stack([*parts, column("velocity", 2), codes])
    scores = np.array([box.detection_score for box in boxes])
    if not (np.isfinite(table[:, :7]).all() and np.isfinite(scores).all() and (table[:, 3:6] > 0).all()):
        raise UserError(f"{path} has a box that is not finite, or has no size.")
    found = Detections(table, scores, np.array([labels[box.detection_name] for box in boxes], int))
    spans = itertools.pairwise(itertools.accumulate(map(len, results.values()), initial=0))
    return {frames[token]: found[slice(*span)] for token, span in zip(results, spans, strict=True)}
