"""Predictions as a data set, for a person to correct and then train on."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lxml import etree
from lxml.builder import E
from PIL import Image

from toolbox.data.formats.walking import MODEL_LABELLED
from toolbox.files import JsonList, claim_numbered, make_dir
from toolbox.inference.prediction import Prediction
from toolbox.structures.geometry import xyxy_to_xywh


class Labels:
    """Each set has a new folder, with copies of its images, so that labels that were corrected are never replaced."""

    def __init__(self, parent: Path, classes: Sequence[str], class_ids: Sequence[Any], stack: ExitStack) -> None:
        self.folder, self.classes, self.class_ids = claim_numbered(parent / MODEL_LABELLED), classes, class_ids
        self.stems: set[str] = set()
        make_dir(self.folder / "images")
        self.begin(stack)

    def add(self, found: Prediction, name: Path) -> Path:
        """Returns the image's copy."""
        parts = [*name.with_suffix("").parts, *([] if found.frame is None else [f"{found.frame:06}"])]
        base = "_".join(parts).encode(errors="replace")[-200:].decode(errors="ignore").replace("?", "_").lstrip(".")
        stem = next(
            stem
            for n in range(1, len(self.stems) + 2)
            if (stem := base + f"_{n}" * (n > 1)).casefold() not in self.stems
        )
        self.stems.add(stem.casefold())
        image = self.folder / "images" / (stem + (name.suffix if found.frame is None else ".jpg"))
        if found.frame is None:
            shutil.copyfile(Path(str(found.file)).expanduser(), image)
        else:
            Image.fromarray(found.source[..., ::-1]).save(image, quality=95)
        boxes = found.boxes.astype(float).round(2)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        self.write(image, found.source.shape[1::-1], boxes[kept], found.labels[kept].tolist())
        return image

    def begin(self, stack: ExitStack) -> None:
        raise NotImplementedError

    def write(self, image: Path, size: tuple[int, int], boxes: np.ndarray, labels: list[int]) -> None:
        raise NotImplementedError


class YoloLabels(Labels):
    def begin(self, stack: ExitStack) -> None:
        make_dir(self.folder / "labels")
        described = yaml.safe_dump({"train": "images", "names": list(self.classes)}, allow_unicode=True)
        (self.folder / "data.yaml").write_text(described, encoding="utf-8")

    def write(self, image: Path, size: tuple[int, int], boxes: np.ndarray, labels: list[int]) -> None:
        rows = np.column_stack([labels, (boxes[:, :2] + boxes[:, 2:]) / 2 / size, (boxes[:, 2:] - boxes[:, :2]) / size])
        np.savetxt(self.folder / "labels" / f"{image.stem}.txt", rows, "%d %.7f %.7f %.7f %.7f")


class VocLabels(Labels):
    def begin(self, stack: ExitStack) -> None:
        make_dir(self.folder / "annotations")

    def write(self, image: Path, size: tuple[int, int], boxes: np.ndarray, labels: list[int]) -> None:
        """In whole pixels, which is all that most of VOC's tools read."""
        corners = boxes.round().astype(int)
        corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1)
        objects = (
            E.object(
                E.name(self.classes[label]),
                E.difficult("0"),
                E.bndbox(*map(E, ("xmin", "ymin", "xmax", "ymax"), map(str, box))),
            )
            for box, label in zip(corners.tolist(), labels, strict=True)
        )
        root = E.annotation(
            E.filename(image.name), E.size(E.width(str(size[0])), E.height(str(size[1])), E.depth("3")), *objects
        )
        (self.folder / "annotations" / f"{image.stem}.xml").write_bytes(
            etree.tostring(root, encoding="utf-8", pretty_print=True)
        )


class CocoLabels(Labels):
    def begin(self, stack: ExitStack) -> None:
        stack.callback(self._join)
        self.lists = {
            key: stack.enter_context(JsonList(self.folder / f".{key}"))
            for key in ("images", "annotations", "categories")
        }
        for number, name in zip(self.class_ids, self.classes, strict=True):
            self.lists["categories"].add({"id": number, "name": name})

    def write(self, image: Path, size: tuple[int, int], boxes: np.ndarray, labels: list[int]) -> None:
        images, objects = self.lists["images"], self.lists["annotations"]
        images.add({"id": images.count + 1, "file_name": image.name, "width": size[0], "height": size[1]})
        for box, label in zip(xyxy_to_xywh(boxes).tolist(), labels, strict=True):
            ids = {"id": objects.count + 1, "image_id": images.count, "category_id": self.class_ids[label]}
            objects.add(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})

    def _join(self) -> None:
        with (self.folder / "annotations.json").open("wb") as file:
            file.write(b'{"info": {"description": "model-labelled"}')
            for key, part in self.lists.items():
                file.write(f', "{key}": '.encode())
                with part.path.open("rb") as source:
                    shutil.copyfileobj(source, file)
                part.path.unlink()
            file.write(b"}\n")


FORMATS = {"yolo": YoloLabels, "voc": VocLabels, "coco": CocoLabels}
