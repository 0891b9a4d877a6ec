"""COCO's JSON forms of annotations and results."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from toolbox.errors import UserError, listing
from toolbox.files import write_json
from toolbox.structures.detections import Detections
from toolbox.structures.geometry import xywh_to_xyxy, xyxy_to_xywh
from toolbox.structures.index import Index


class Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float


def ground_truth(index: Index, image_ids: Sequence[Any], class_ids: Sequence[Any]) -> dict[str, Any]:
    """Difficult objects become crowds, which is COCO's way to have an object ignored."""
    ignored = (index.crowd | index.difficult).astype(int)
    columns = (index.images, index.labels, xyxy_to_xywh(index.boxes), index.areas, ignored)
    objects = zip(*(column.tolist() for column in columns), strict=True)
    images = zip(image_ids, index.files.tolist(), index.sizes.tolist(), strict=True)
    return {
        "info": {},
        "images": [
            {"id": image_id, "file_name": Path(file).name, "width": width, "height": height}
            for image_id, file, (width, height) in images
        ],
        "categories": [{"id": i, "name": name} for i, name in zip(class_ids, index.classes, strict=True)],
        "annotations": [
            dict(id=i, image_id=image_ids[image], category_id=class_ids[label], bbox=box, area=area, iscrowd=crowd)
            for i, (image, label, box, area, crowd) in enumerate(objects, start=1)
        ],
    }


def as_results(index: Index, found: Mapping[int, Detections]) -> Iterator[Result]:
    """Under the data set's own ids."""
    image_ids = index.image_ids.tolist()
    for image, detections in sorted(found.items()):
        columns = (detections.labels, xyxy_to_xywh(detections.boxes), detections.scores)
        for label, box, score in zip(*(column.tolist() for column in columns), strict=True):
            yield Result(image_ids[image], index.class_ids[label], box, score)


def write_detections(folder: Path, index: Index, found: Mapping[int, Detections] | None) -> None:
    """detections.json, and for a format without ids the ground_truth.json that its ids refer to."""
    if found is not None:
        write_json(folder / "detections.json", list(as_results(index, found)))
    if not index.own_ids:
        write_json(folder / "ground_truth.json", ground_truth(index, index.image_ids.tolist(), index.class_ids))


def read_results(path: Path, index: Index) -> dict[int, Detections]:
    """The detections of a COCO results file, by the position of their image in `index`."""
    try:
        results = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=list[Result])
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. Give a JSON list of {{image_id, category_id, bbox, score}}."
        ) from None
    images = _positions([result.image_id for result in results], index.image_ids.tolist(), "image", path)
    labels = _positions([result.category_id for result in results], index.class_ids, "category", path)
    boxes = xywh_to_xyxy(np.array([result.bbox for result in results]).reshape(-1, 4))
    detections = Detections(boxes, np.array([result.score for result in results]), labels)
    order = images.argsort(kind="stable")
    present, starts = np.unique(images[order], return_index=True)
    return {int(image): detections[rows] for image, rows in zip(present, np.split(order, starts[1:]), strict=False)}


def _positions(ids: Sequence[int | str], known: Sequence[int | str], kind: str, path: Path) -> np.ndarray:
    positions = {str(value): position for position, value in enumerate(known)}
    by_id = {value: positions.get(str(value)) for value in dict.fromkeys(ids)}
    if unknown := [value for value, position in by_id.items() if position is None]:
        raise UserError(
            f"{path} has {kind} ids that the split lacks: {listing(unknown, 5)}. The split has {listing(known, 5)}. "
            "Choose the annotations that it was made for, with --data and --split."
        )
    return np.array([by_id[value] for value in ids], np.int64)
