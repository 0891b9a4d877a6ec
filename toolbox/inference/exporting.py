"""A detector as one ONNX graph, from padded pixels to final boxes."""

import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.config.settings import PredictSettings
from toolbox.errors import UserError
from toolbox.extras import import_extra
from toolbox.inference.images import ImageInput
from toolbox.inference.predictor import Predictor
from toolbox.models.faster_rcnn import TwoStageDetector

MOST_DETECTIONS = 1000
"""The rows of each output, if `test_cfg.max_per_img` sets no limit."""


@torch.library.custom_op("detbox::surviving_scores", mutates_args=())
def _surviving_scores(boxes: Tensor, scores: Tensor, nms_iou: float, most: int) -> Tensor:
    """`scores` (B, C, A), with 0 for those that NMS removes. It stands for ONNX's operator, and is only traced."""
    raise NotImplementedError


_surviving_scores.register_fake(lambda boxes, scores, nms_iou, most: torch.empty_like(scores))


def _in_onnx(boxes: Any, scores: Any, nms_iou: float, most: int) -> Any:
    op = import_extra("onnxscript").opset18
    limits = op.Constant(value_ints=[most]), op.Constant(value_floats=[nms_iou]), op.Constant(value_floats=[0.0])
    kept = op.NonMaxSuppression(boxes, scores, *limits)
    return op.ScatterND(op.ConstantOfShape(op.Shape(scores)), kept, op.GatherND(scores, kept))


class _Graph(nn.Module):
    def __init__(self, model: Any, settings: PredictSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, images: Tensor, score_thr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores = self.model.decode(self.model(images.permute(0, 3, 1, 2)))
        most, count = (
            self.settings.max_per_img or MOST_DETECTIONS,
            torch.scalar_tensor(boxes.shape[1], dtype=torch.int64),
        )
        offered = scores >= score_thr
        if not self.settings.multi_label:
            offered &= torch.arange(scores.shape[2]) == scores.argmax(dim=2, keepdim=True)
        kept = _surviving_scores(boxes, torch.where(offered, scores, 0).mT, self.settings.nms_iou, most)
        best, places = nn.functional.pad(kept.flatten(1), (0, most)).topk(most)
        places = torch.where(best > 0, places, 0)
        return boxes.gather(1, (places % count)[..., None].expand(-1, -1, 4)), best, places // count


def to_onnx(predictor: Predictor) -> bytes:
    """Any batch size, and any height and width that are multiples of the stride."""
    import_extra("onnxscript")
    if not isinstance(predictor.input, ImageInput):
        raise UserError("Only 2D detectors can be exported. Run this one with toolbox.Predictor.")
    if isinstance(predictor.detect.model, TwoStageDetector):
        raise UserError("Two-stage detectors cannot be exported yet. Use toolbox.Predictor, or a one-stage model.")
    detect, step = predictor.detect, predictor.input.framing.divisor
    images = torch.zeros(2, 4 * step, 6 * step, 3, dtype=torch.uint8)
    height, width = (step * torch.export.Dim(name, min=2, max=1024) for name in ("rows", "columns"))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program: Any = torch.onnx.export(
            _Graph(detect.model.to(memory_format=torch.contiguous_format), detect.settings).eval(),
            (images, torch.tensor(predictor.thresholds)),
            dynamic_shapes=({0: torch.export.Dim("batch"), 1: height, 2: width}, None),
            custom_translation_table={torch.ops.detbox.surviving_scores.default: _in_onnx},
            output_names=["boxes", "scores", "labels"],
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    facts = {"classes": predictor.classes, "score_thr": predictor.thresholds, "preprocessing": predictor.preprocessing}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    return program.model_proto.SerializeToString()
