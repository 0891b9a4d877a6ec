"""Reading Detectron2's R50-FPN checkpoints, and the MSRA ResNet-50 that its recipes start from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolbox.checkpoint import Checkpoint
from toolbox.models.coco_classes import COCO_CLASSES
from toolbox.models.importing import completed, our_weights
from toolbox.registry import IMPORTERS

_BACKBONE = {"type": "TimmBackbone", "name": "resnet50", "pretrained": False, "caffe_style": True}
_FASTER_RCNN = {
    "type": "TwoStageDetector",
    "strides": [4, 8, 16, 32],
    "backbone": _BACKBONE,
    "neck": {"type": "FPN", "extra_levels": 1},
    "head": {"type": "RoIHead"},
}
_RETINANET = {
    "type": "OneStageDetector",
    "backbone": _BACKBONE,
    "neck": {"type": "FPN", "extra_levels": 2, "extra_by": "convolution"},
    "head": {"type": "RetinaHead"},
}
_RENAMES = (
    *((rf"^backbone\.bottom_up\.res{stage}\.", f"backbone.network.layer{stage - 1}.") for stage in range(2, 6)),
    (r"^backbone\.bottom_up\.stem\.", "backbone.network."),
    (r"\.conv(\d)\.norm\.", r".bn\1."),
    (r"\.shortcut\.norm\.", ".downsample.1."),
    (r"\.shortcut\.", ".downsample.0."),
    (r"^backbone\.top_block\.p6\.", "neck.extras.0."),
    (r"^backbone\.top_block\.p7\.", "neck.extras.1."),
    (r"^proposal_generator\.rpn_head\.", "rpn."),
    (r"\.objectness_logits\.", ".object_output."),
    (r"^roi_heads\.box_(head|predictor)\.", "head."),
    (r"\.fc1\.", ".first."),
    (r"\.fc2\.", ".second."),
    (r"\.cls_subnet\.", ".class_tower."),
    (r"\.bbox_subnet\.", ".box_tower."),
    (r"\.cls_score\.", ".class_output."),
    (r"\.(anchor_deltas|bbox_pred)\.", ".box_output."),
)
_FROM_CAFFE2 = (
    (r"^(res_)?conv1_", "backbone.bottom_up.stem.conv1."),
    *(
        (rf"^res(\d)_(\d+)_branch2{letter}_", rf"backbone.bottom_up.res\1.\2.conv{n}.")
        for n, letter in enumerate("abc", 1)
    ),
    (r"^res(\d)_(\d+)_branch1_", r"backbone.bottom_up.res\1.\2.shortcut."),
    (r"\.w$", ".weight"),
    (r"\.bn_s$", ".norm.weight"),
    (r"\.bn_b$", ".norm.bias"),
    (r"\.bn_(rm|running_mean)$", ".norm.running_mean"),
    (r"\.bn_(riv|running_var)$", ".norm.running_var"),
)
_READ = "the R50-FPN Faster R-CNN and RetinaNet of Detectron2, and MSRA's R-50,"
_DERIVED = ("pixel_mean", "pixel_std", "cell_anchors")


@IMPORTERS.register_module("Detectron2")
def import_detectron2(content: Any, path: Path) -> Checkpoint | None:
    state = content.get("model") if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping) or "backbone.bottom_up.stem.conv1.weight" not in state:
        return None
    is_retinanet = "head.cls_score.bias" in state
    model, finest = (_RETINANET, 3) if is_retinanet else (_FASTER_RCNN, 2)
    pyramid = [
        (rf"^backbone\.fpn_{kind}{level}\.", f"neck.{kind}s.{level - finest}.")
        for kind in ("lateral", "output")
        for level in range(finest, 6)
    ]
    kept = {key: _tensor(value) for key, value in state.items() if not any(word in key for word in _DERIVED)}
    weights = our_weights(kept, (*_RENAMES, *pyramid))
    rows = len(weights.get("head.class_output.bias", ()))
    count = max(1, rows // 9 if is_retinanet else rows - 1)
    classes = COCO_CLASSES if count == len(COCO_CLASSES) else {str(i): i for i in range(count)}
    return Checkpoint(
        model=model,
        weights=completed(weights, model, count, ("num_batches_tracked", "divisor"), "", path, _READ),
        classes=list(classes),
        class_ids=list(classes.values()),
        preprocessing={"size": [1333, 800], "rect": True, "turns": True, "pipeline": [{"type": "Resize"}]},
        test_cfg={"score_thr": 0.05, "nms_iou": 0.5, "max_per_img": 100, "multi_label": True},
        meta={"imported_from": "Detectron2"},
    )


@IMPORTERS.register_module("MSRA ResNet-50")
def import_msra(content: Any, path: Path) -> Checkpoint | None:
    """It has no classes and no head, so it can only start a run."""
    state = content.get("blobs", content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping) or "res_conv1_bn_s" not in state:
        return None
    used = (key for key in state if not key.startswith("fc1000") and not key.endswith("_momentum"))
    weights = our_weights({key: _tensor(state[key]) for key in used}, (*_FROM_CAFFE2, *_RENAMES))
    optional = ("num_batches_tracked", "running_mean", "running_var")
    weights = completed(weights, _FASTER_RCNN, 1, optional, "backbone.", path, _READ)
    return Checkpoint(_FASTER_RCNN, weights, [], [], {}, {}, meta={"imported_from": "MSRA"})


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, np.float32))
