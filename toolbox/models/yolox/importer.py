"""Reading the checkpoints of YOLOX's authors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from toolbox.checkpoint import Checkpoint
from toolbox.errors import UserError
from toolbox.models.coco_classes import COCO_CLASSES
from toolbox.models.importing import csp_model, our_weights, renamed
from toolbox.registry import IMPORTERS

_STEM = "backbone.backbone.stem.conv."
_NECK = {
    "lateral_conv0": "lateral5",
    "C3_p4": "top_down4",
    "reduce_conv1": "lateral4",
    "C3_p3": "top_down3",
    "bu_conv2": "down3",
    "C3_n3": "bottom_up4",
    "bu_conv1": "down4",
    "C3_n4": "bottom_up5",
}
_RENAMES = (
    *((rf"^backbone\.{theirs}\.", f"neck.{ours}.") for theirs, ours in _NECK.items()),
    (r"^backbone\.backbone\.", "backbone."),
    (r"\.stem\.conv\.", ".stem.unit."),
    (r"\.dark5\.1\.conv1\.", ".dark5.1.reduce."),
    (r"\.dark5\.1\.conv2\.", ".dark5.1.merge."),
    (r"\.m\.(\d+)\.conv1\.", r".bottlenecks.\1.pointwise."),
    (r"\.m\.(\d+)\.conv2\.", r".bottlenecks.\1.spatial."),
    (r"\.conv1\.", ".main."),
    (r"\.conv2\.", ".bypass."),
    (r"\.conv3\.", ".merge."),
    (r"\.dconv\.", ".0."),
    (r"\.pconv\.", ".1."),
    (r"\.cls_convs\.", ".class_towers."),
    (r"\.reg_convs\.", ".box_towers."),
    (r"\.cls_preds\.", ".class_outputs."),
    (r"\.reg_preds\.", ".box_outputs."),
    (r"\.obj_preds\.", ".object_outputs."),
)
_LEGACY_POWER = 30
"""Between the input power of raw pixels (3,900 in nano) and of normalised ones (58 squared times less)."""


def rename(key: str) -> str:
    """This project's name for one of the authors' tensors."""
    return renamed(key, _RENAMES)


@IMPORTERS.register_module("YOLOX")
def import_yolox(content: Any, path: Path) -> Checkpoint | None:
    """The file states no size, classes or activation: the first two follow from its shapes, the last is SiLU."""
    state = content.get("model", content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping) or f"{_STEM}conv.weight" not in state:
        return None
    try:
        legacy = _is_legacy(state)
        class_count = len(state["head.cls_preds.0.bias"])
    except KeyError as error:
        raise UserError(f"{path} looks like YOLOX, but lacks {error}. Use a whole checkpoint.") from None
    if legacy:
        raise UserError(
            f"{path} holds legacy YOLOX weights, which expect normalised RGB input and would give wrong boxes. "
            "Use those of release 0.1.1rc0: https://github.com/Megvii-BaseDetection/YOLOX/releases/tag/0.1.1rc0"
        )
    weights = our_weights(state, _RENAMES)
    model = csp_model(weights, "backbone.stem.unit", "yolox", {"type": "YOLOXHead"})
    classes = COCO_CLASSES if class_count == len(COCO_CLASSES) else {str(i): i for i in range(class_count)}
    size = 416 if model["width"] < 0.5 else 640
    return Checkpoint(
        model=model | {"depthwise": any(".dconv." in key for key in state)},
        weights=weights,
        classes=list(classes),
        class_ids=list(classes.values()),
        preprocessing={"size": [size, size], "pipeline": [{"type": "Letterbox"}]},
        test_cfg={"score_thr": 0.001, "nms_iou": 0.65, "max_per_img": None},
        meta={"imported_from": "YOLOX"},
    )


def _is_legacy(state: Mapping[str, Tensor]) -> bool:
    """Legacy files have the same keys, but their first BatchNorm remembers how large its inputs were."""
    mean, variance = (state[f"{_STEM}bn.running_{name}"].float() for name in ("mean", "var"))
    gains = state[f"{_STEM}conv.weight"].float().square().sum(dim=(1, 2, 3))
    untrained = bool((variance == 1).all())
    return not untrained and bool(((variance + mean.square()) / gains).nanmedian() < _LEGACY_POWER)
