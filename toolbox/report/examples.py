"""Pictures of what a model found: the first images, the worst ones, and what has no label."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from toolbox.data.images import resize
from toolbox.data.threads import map_in_threads
from toolbox.evaluation.diagnosis import Diagnosis
from toolbox.report.drawing import (
    MATCHED,
    MISTAKEN,
    Colour,
    draw_boxes,
    fitted,
    object_captions,
    scored_captions,
    sheet,
)
from toolbox.report.page import Example
from toolbox.structures.geometry import Size, box_sides

_SHEETS, _ON_A_SHEET, _WORST, _UNLABELLED = 3, 9, 6, 12
_KEPT_SIDE, _TILE, _CROP = 1280, 480, 260
_IGNORED = (190, 190, 190)


class Examples:
    def __init__(self, diagnosis: Diagnosis, read: Callable[[int], np.ndarray]) -> None:
        self.matching, self.index = diagnosis.matching, diagnosis.matching.index
        self.false, self.missed = diagnosis.image_mistakes()
        totals = self.false + self.missed
        self.worst_images = [int(image) for image in np.argsort(-totals, kind="stable")[:_WORST] if totals[image]]
        self.strays = diagnosis.without_label()[:_UNLABELLED]
        self.first = range(min(len(self.index), _SHEETS * _ON_A_SHEET))

        def shrunk(image: int) -> np.ndarray:
            size = Size(*(pixels := read(image)).shape[1::-1])
            return resize(pixels, min(size, size.fitted(Size(_KEPT_SIDE, _KEPT_SIDE))))

        wanted = sorted({*self.first, *self.worst_images, *self.matching.images[self.strays].tolist()})
        self.pixels = dict(zip(wanted, map_in_threads(shrunk, wanted), strict=True))

    def sheets(self) -> Iterator[tuple[str, Image.Image]]:
        for number, start in enumerate(self.first[::_ON_A_SHEET]):
            images = self.first[start : start + _ON_A_SHEET]
            names = [Path(self.index.files[image]).name for image in images]
            yield f"val_batch{number}_labels.jpg", sheet([self._labels(image) for image in images], names)
            yield f"val_batch{number}_pred.jpg", sheet([self._predictions(image) for image in images], names)

    def worst(self) -> list[Example]:
        return [
            Example(
                str(self.index.files[image]),
                f"{self.missed[image]} missed, {self.false[image]} false",
                sheet([self._labels(image, True), self._predictions(image, True)], ["labels", "predictions"], 2),
            )
            for image in self.worst_images
        ]

    def without_label(self) -> list[Example]:
        examples = []
        for row in self.strays:
            image, found = int(self.matching.images[row]), self.matching.detections[row : row + 1]
            pixels = self.pixels[image]
            box = found.boxes[0] * pixels.shape[1] / self.index.sizes[image, 0]
            centre, reach = (box[:2] + box[2:]) / 2, max(40, box_sides(box).max())
            left, top = np.clip(centre - reach, 0, np.array(pixels.shape[1::-1]) - 1).astype(int)
            crop = pixels[top : top + int(2 * reach), left : left + int(2 * reach)]
            placed = fitted(crop, box[None] - (left, top, left, top), Size(*crop.shape[1::-1]), _CROP)
            remark = f"{self.index.classes[found.labels[0]]} {found.scores[0]:.2f}"
            picture = draw_boxes(*placed, found.labels, [f"{found.scores[0]:.2f}"], [MISTAKEN])
            examples.append(Example(str(self.index.files[image]), remark, picture))
        return examples

    def _labels(self, image: int, judged: bool = False) -> Image.Image:
        matching, rows = self.matching, np.arange(len(self.index.boxes))[self.index.rows(image)]
        is_found = np.isin(rows, matching.objects[matching.passing]) | matching.crowds[rows]
        rows, is_found = (column[np.argsort(is_found & judged, kind="stable")] for column in (rows, is_found))
        captions = object_captions(self.index.labels[rows], matching.crowds[rows], self.index.classes)
        marks = zip(matching.crowds[rows], is_found, strict=True)
        colours: list[Colour] = [_IGNORED if crowd else MATCHED if found else MISTAKEN for crowd, found in marks]
        return self._draw(image, self.index.boxes[rows], self.index.labels[rows], captions, colours * judged)

    def _predictions(self, image: int, judged: bool = False) -> Image.Image:
        matching = self.matching
        rows = np.flatnonzero((matching.images == image) & matching.passing)
        rows = rows[np.lexsort((-matching.detections.scores[rows], matching.hits[rows] & judged))]
        found = matching.detections[rows]
        colours: list[Colour] = [MATCHED if hit else MISTAKEN for hit in matching.hits[rows]]
        captions = scored_captions(found, self.index.classes)
        return self._draw(image, found.boxes, found.labels, captions, colours * judged)

    def _draw(
        self, image: int, boxes: np.ndarray, labels: np.ndarray, captions: list[str], colours: list[Colour]
    ) -> Image.Image:
        return draw_boxes(*fitted(self.pixels[image], boxes, self.index.size(image), _TILE), labels, captions, colours)
