"""The reporter of labelled images. Another kind of input registers a class with the same methods."""

from typing import TYPE_CHECKING, Any

from PIL import Image

from toolbox.data.painting import paint
from toolbox.evaluation.scoring import Evaluation
from toolbox.registry import REPORTERS
from toolbox.report import label_plots
from toolbox.report.drawing import draw_boxes, object_captions
from toolbox.report.findings import explain
from toolbox.report.page import Findings
from toolbox.report.studio import Studio

if TYPE_CHECKING:
    from toolbox.structures.batch import Batch

_ON_A_SHEET = 16


@REPORTERS.register_module("images")
class ImageReporter:
    can_export = True
    placeholder = "YOUR_IMAGES"
    """Stands for the source in the command to predict with."""

    def __init__(self, data: Any) -> None:
        self.data, self.classes = data, next(iter(data.indexes.values())).classes

    def show_labels(self, studio: Studio) -> None:
        """Make labels.jpg."""
        index = self.data.indexes["train"]
        boxes = label_plots.relative_boxes(index)
        studio.order("labels.jpg", label_plots.labels, boxes, index.labels, index.classes)
        studio.order("labels_correlogram.jpg", label_plots.correlogram, boxes)

    def show_batch(self, studio: Studio, name: str, batch: "Batch") -> None:
        tensors = (batch.inputs["images"].permute(0, 2, 3, 1), *batch.targets[:4])
        images, *targets = (tensor[:_ON_A_SHEET].cpu().numpy().copy() for tensor in tensors)
        files = [meta.file for meta in batch.meta[:_ON_A_SHEET]]
        studio.order(name, label_plots.batch, images, targets, files, self.classes)

    def draw_sample(self, sample: Any) -> Image.Image:
        captions = object_captions(sample.labels, sample.ignore, self.classes)
        return draw_boxes(paint(sample.plan), sample.boxes, sample.labels, captions)

    def explain(self, evaluation: Evaluation, studio: Studio) -> Findings | None:
        """Make the evaluation's pictures, and return what the page needs. A failure goes to `studio.attempt`."""
        return explain(evaluation, studio)
