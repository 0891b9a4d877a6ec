"""A detector as one ONNX graph, from padded pixels to final boxes."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.checkpoint import Checkpoint
from toolbox.config.settings import PredictSettings
from toolbox.console import working
from toolbox.data.framing import Framing
from toolbox.data.pipeline import Pipeline
from toolbox.data.transforms import Letterbox, Resize
from toolbox.errors import DetboxError
from toolbox.extras import import_extra
from toolbox.models.grid import pick
from toolbox.models.layers.folding import fold_norms
from toolbox.models.suppression import apart, best_survivors

MOST_DETECTIONS = 1000
"""The rows of each output, if `test_cfg.max_per_img` sets no limit and the training data needed no more."""


class _Raw(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.decode(self.model(images.float().permute(0, 3, 1, 2)))


class _Whole(nn.Module):
    def __init__(self, model: Any, settings: PredictSettings, most_objects: int) -> None:
        super().__init__()
        self.raw, self.settings = _Raw(model), settings
        self.rows = settings.max_per_img or max(MOST_DETECTIONS, 2 * most_objects)

    def forward(self, images: Tensor, score_thr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (boxes, scores), settings = self.raw(images), self.settings
        limits = score_thr.amin(dim=0, keepdim=True), settings.nms_iou, self.rows
        if settings.multi_label and boxes.ndim == 3:
            best, labels, rows = best_survivors(boxes, scores.mT, *limits)
        else:
            if settings.multi_label:
                labels = torch.arange(scores.shape[2]).expand_as(scores).flatten(1)
                boxes, scores = boxes.flatten(1, 2), scores.flatten(1)
            else:
                scores, labels = scores.amax(dim=2), scores.argmax(dim=2)
                if boxes.ndim == 4:
                    boxes = boxes.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
            best, _, rows = best_survivors(apart(boxes, labels), scores[:, None], *limits)
            labels = labels.gather(1, rows)
        # A box can only lose to a better one of its own class, so each class's threshold may come last.
        best, order = torch.where(best >= score_thr[labels], best, 0).topk(limits[2])
        return pick(boxes, rows.gather(1, order)), best, labels.gather(1, order)


def _translations() -> dict[Any, Any]:
    op = import_extra("onnxscript").opset18

    def ints(*values: int) -> Any:
        return op.Constant(value_ints=list(values))

    def survivors(boxes: Any, scores: Any, lowest: Any, nms_iou: float, most: int) -> Any:
        kept = op.NonMaxSuppression(boxes, scores, ints(most), op.Constant(value_floats=[nms_iou]), lowest)
        # Rows of zeros follow, so that there are always enough, and no tensor is ever empty.
        rows = op.Concat(kept, op.Expand(ints(0), ints(most, 3)), axis=0)
        images = op.Range(op.Constant(value_int=0), op.Squeeze(op.Shape(scores, end=1)), op.Constant(value_int=1))
        places = op.Range(op.Constant(value_int=0), op.Squeeze(op.Shape(rows, end=1)), op.Constant(value_int=1))
        owners = op.Where(
            op.Less(places, op.Shape(kept, end=1)), op.Gather(rows, op.Constant(value_int=0), axis=1), ints(-1)
        )
        table = op.Where(
            op.Equal(owners, op.Unsqueeze(images, ints(1))), op.GatherND(scores, rows), op.Constant(value_floats=[0.0])
        )
        best, order = op.TopK(table, ints(most), axis=1)
        return best, *(op.Gather(op.Gather(rows, op.Constant(value_int=column), axis=1), order) for column in (1, 2))

    def align(feature: Any, rois: Any, scale: float, height: int, width: int, samples: int, aligned: bool) -> Any:
        images = op.Cast(op.Gather(rois, op.Constant(value_int=0), axis=1), to=7)
        mode = "half_pixel" if aligned else "output_half_pixel"
        sizes = {
            "output_height": height,
            "output_width": width,
            "sampling_ratio": max(0, samples),
            "spatial_scale": scale,
        }
        return op.RoiAlign(
            feature, op.Slice(rois, ints(1), ints(5), ints(1)), images, coordinate_transformation_mode=mode, **sizes
        )

    return {torch.ops.detbox.best_survivors.default: survivors, torch.ops.torchvision.roi_align.default: align}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:400]
        raise DetboxError(f"torch cannot turn this model into ONNX, though a newer one may: {reason}") from error


@working("Tracing the model")
def to_onnx(model: Any, saved: Checkpoint, has_nms: bool) -> Any:
    """A `ModelProto` for any batch size. Under `data.rect` it also takes any height and width."""
    translations, framing = _translations(), Framing.of(saved.preprocessing)
    width, height = (6 * framing.divisor, 8 * framing.divisor) if framing.rect else framing.size
    inputs: dict[str, Tensor] = {"images": torch.zeros(2, height, width, 3, dtype=torch.uint8)}
    shapes: dict[str, Any] = {"images": {0: torch.export.Dim("batch", max=2**16)}}
    for axis, name in ((1, "rows"), (2, "columns")) if framing.rect else ():
        shapes["images"][axis] = framing.divisor * torch.export.Dim(name, max=1024)
    graph: nn.Module = _Raw(fold_norms(model))
    if has_nms:
        graph = _Whole(model, PredictSettings(**saved.test_cfg), saved.meta.get("data", {}).get("most_objects", 0))
        inputs["score_thr"], shapes["score_thr"] = torch.tensor(saved.score_thresholds()), None
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with _explained():
        program: Any = torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            dynamic_shapes=shapes,
            custom_translation_table=translations,
            output_names=["boxes", "scores", "labels"][: 2 + has_nms],
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    if any(isinstance(program.model.graph.inputs[0].shape[axis], int) for axis in shapes["images"]):
        raise DetboxError("A part of the model fixes the input's shape, as len(x) does. Write x.shape[0] there.")
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(facts_of(saved, has_nms))
    return program.model_proto


def facts_of(saved: Checkpoint, has_nms: bool) -> dict[str, str]:
    """What an exported file carries. `resize` says in numbers what `preprocessing` does, if it is a plain letterbox."""
    framing, steps = Framing.of(saved.preprocessing), list(Pipeline(saved.preprocessing["pipeline"]).steps.values())
    resize = None
    if len(steps) == 1 and type(steps[0]) in (Letterbox, Resize):
        centred = getattr(steps[0], "centred", False)
        resize = {
            "size": list(framing.size),
            "turns": framing.turns,
            "rounding": 0.5 * (centred or type(steps[0]) is Resize),
            "margin": framing.margin * framing.rect,
            "step": [framing.divisor] * 2 if framing.rect else list(framing.size),
            "centred": centred,
        }
    facts = {key: getattr(saved, key) for key in ("classes", "class_ids", "preprocessing", "test_cfg")}
    facts |= {"score_thr": saved.score_thresholds(), "resize": resize, "has_nms": has_nms}
    facts["run"] = {"held_out": saved.meta.get("data", {}).get("held_out", []), "classes": saved.class_choice()}
    return {name: json.dumps(value) for name, value in facts.items()}
