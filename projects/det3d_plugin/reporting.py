"""What a run's report, and `browse-data`, show of frames."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from toolbox.evaluation.scoring import Evaluation
from toolbox.registry import REPORTERS
from toolbox.report.drawing import MATCHED, MISTAKEN, class_colour, object_captions, scored_captions, sheet
from toolbox.report.page import Example, Findings
from toolbox.report.studio import Studio, save
from toolbox.structures.batch import Batch

from .data.frame import Frame
from .data.sensors import KIND
from .drawing import draw_frame, from_above
from .geometry import inverted, moved_boxes

_SHOWN, _WORST, _MOST_BOXES, _MOST_CLASSES = 3, 3, 1500, 12


@REPORTERS.register_module(KIND)
class FrameReporter:
    can_export, placeholder = False, "YOUR_FRAMES"

    def __init__(self, data: Any) -> None:
        self.data, self.sensors, self.classes = data, data.sensors, next(iter(data.indexes.values())).classes

    def show_labels(self, studio: Studio) -> None:
        """Where the boxes of each of the commonest classes lie."""
        index, pictures, titles = self.data.indexes["train"], [], []
        counts = np.bincount(index.labels, minlength=len(self.classes))
        for label in np.argsort(-counts, kind="stable")[: min(_MOST_CLASSES, np.count_nonzero(counts))].tolist():
            boxes = index.boxes[index.labels == label]
            some = boxes[:: 1 + len(boxes) // _MOST_BOXES]
            pictures.append(
                from_above(None, self.sensors.point_range, some, [class_colour(label)] * len(some)).reduce(2)
            )
            titles.append(f"{len(boxes):,} {self.classes[label]}")
        save(sheet(pictures, titles, min(4, len(pictures))), studio.folder / "labels.jpg")

    def show_batch(self, studio: Studio, name: str, batch: Batch) -> None:
        """Its first frame, from the very tensors that the model is given."""
        inputs = {key: tensor[0].cpu().numpy() for key, tensor in batch.inputs.items()}
        boxes, labels, valid = (column[0].cpu().numpy() for column in batch.targets[:3])
        views = enumerate(self.sensors.cameras)
        cameras = {camera: (inputs["images"][n].transpose(1, 2, 0), inputs["projections"][n]) for n, camera in views}
        save(self.draw_sample(Frame(inputs.get("points"), cameras, boxes[valid], labels[valid])), studio.folder / name)

    def draw_sample(self, frame: Frame) -> Image.Image:
        colours = list(map(class_colour, frame.labels.tolist()))
        captions = object_captions(frame.labels, frame.ignore, self.classes)
        return draw_frame(frame, self.sensors.point_range, frame.boxes, colours, captions)

    def explain(self, evaluation: Evaluation, studio: Studio) -> Findings | None:
        findings = Findings.of(evaluation, evaluation.scores.overall, {})
        if evaluation.samples:
            with studio.attempt("The pictures of predictions"):
                findings = replace(findings, worst=self._pictures(evaluation, studio), has_pictures=True)
        return findings

    def _pictures(self, evaluation: Evaluation, studio: Studio) -> list[Example]:
        """Save the first frames, and return the worst."""
        metric: Any = evaluation.scorer.main
        index, (frames, found, objects) = metric.index, metric.judgement
        passing = found.scores >= evaluation.scores.per_class["score_thr"][found.labels]
        is_missed = metric.counted & ~np.isin(np.arange(len(index.boxes)), objects[passing])
        missed = np.bincount(index.frames[is_missed], minlength=len(index))
        false = np.bincount(frames[passing & (objects < 0)], minlength=len(index))

        def pair(position: int, judged: bool) -> list[Image.Image]:
            frame, truth = evaluation.samples.shown(position), metric.counted & (index.frames == position)
            own, labels = found[rows := passing & (frames == position)], index.labels[truth]
            sides = (
                (index.boxes[truth], labels, is_missed[truth], object_captions(labels, labels < 0, self.classes)),
                (
                    moved_boxes(own.boxes, inverted(index.to_world[position])),
                    own.labels,
                    objects[rows] < 0,
                    scored_captions(own, self.classes),
                ),
            )
            pictures = []
            for boxes, labels, is_wrong, captions in sides:
                colours: list[Any] = [MISTAKEN if wrong else MATCHED for wrong in is_wrong]
                colours = colours if judged else list(map(class_colour, labels.tolist()))
                pictures.append(draw_frame(frame, self.sensors.point_range, boxes, colours, captions))
            return pictures

        for position in range(min(_SHOWN, len(index))):
            for kind, picture in zip(("labels", "pred"), pair(position, False), strict=True):
                save(picture, studio.folder / f"val_batch{position}_{kind}.jpg")
        return [
            Example(
                str(index.files[position]),
                f"{missed[position]} missed, {false[position]} false",
                sheet(pair(position, True), ["labels", "predictions"], 1 if index.cameras else 2),
            )
            for position in np.argsort(-missed - false, kind="stable")[:_WORST].tolist()
            if missed[position] + false[position]
        ]
