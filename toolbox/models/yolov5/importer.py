"""Reading the checkpoints of YOLOv5's authors, which are pickled modules, without any of their code."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from toolbox.checkpoint import Checkpoint
from toolbox.console import log
from toolbox.errors import UserError
from toolbox.models.coco_classes import COCO_CLASSES
from toolbox.models.importing import csp_model, our_weights
from toolbox.registry import IMPORTERS
from toolbox.unpickling import Inert, allow_as_inert

LICENCE = "YOLOv5's weights are under the AGPL-3.0 (up to v7.0, the GPL-3.0), which can bind a model made from them."
_THEIRS = (
    *(f"yolo.{name}" for name in ("Model", "DetectionModel", "Detect")),
    *(f"common.{name}" for name in ("Conv", "C3", "Bottleneck", "SPPF", "Concat")),
)
_TORCH = (
    *("conv.Conv2d", "batchnorm.BatchNorm2d", "activation.SiLU", "pooling.MaxPool2d", "upsampling.Upsample"),
    *("container.Sequential", "container.ModuleList"),
)
allow_as_inert(
    *(f"{package}.{name}" for package in ("models", "yolov5.models") for name in _THEIRS),
    *(f"torch.nn.modules.{name}" for name in _TORCH),
    # The file of a user's own training also holds its options and its best score.
    *(f"{module}.{kind}Path" for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")),
    *("numpy.ndarray", "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct"),
)

_PLACES = {
    0: "backbone.stem",
    **{index: f"backbone.dark{(index + 3) // 2}.{(index + 1) % 2}" for index in range(1, 9)},
    9: "backbone.dark5.2",
    10: "neck.lateral5",
    13: "neck.top_down4",
    14: "neck.lateral4",
    17: "neck.top_down3",
    18: "neck.down3",
    20: "neck.bottom_up4",
    21: "neck.down4",
    23: "neck.bottom_up5",
    24: "head",
}
RENAMES = (
    (r"^model\.9\.cv1\.", "model.9.reduce."),
    (r"^model\.9\.cv2\.", "model.9.merge."),
    (r"^model\.24\.m\.", "model.24.outputs."),
    *((rf"^model\.{index}\.", f"{place}.") for index, place in _PLACES.items()),
    (r"\.m\.(\d+)\.cv1\.", r".bottlenecks.\1.pointwise."),
    (r"\.m\.(\d+)\.cv2\.", r".bottlenecks.\1.spatial."),
    (r"\.cv1\.", ".main."),
    (r"\.cv2\.", ".bypass."),
    (r"\.cv3\.", ".merge."),
)


@IMPORTERS.register_module("YOLOv5")
def import_yolov5(content: Any, path: Path) -> Checkpoint | None:
    root = content.get("ema") or content.get("model") if isinstance(content, Mapping) else None
    if not isinstance(root, Inert):
        return None
    try:
        checkpoint = _convert(root, content.get("opt") or {})
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} looks like YOLOv5, but is not one of its three-level detectors, n to x, of v6.0 to v7.0 "
            f"({type(error).__name__}: {error}). Those with 6, u, seg or cls in their name cannot be imported."
        ) from None
    log.info(LICENCE)
    return checkpoint


def _convert(root: Inert, options: Mapping[str, Any]) -> Checkpoint:
    weights = our_weights({key: value for key, value in _tensors(root) if "anchor_grid" not in key}, RENAMES)
    weights["head.anchors"] = anchors = weights["head.anchors"] * torch.tensor([8, 16, 32])[:, None, None]
    head = {"type": "YOLOv5Head"} | ({} if anchors.shape[1] == 3 else {"anchors": anchors.tolist()})
    names = root.attributes["names"]
    names = [str(names[label]) for label in range(len(names))]  # a list or a dict
    size = -(-int(options.get("imgsz") or 640) // 32) * 32
    return Checkpoint(
        model=csp_model(weights, "backbone.stem", "yolov5", head) | {"rgb": True, "std": [255, 255, 255]},
        weights=weights,
        classes=names,
        class_ids=list(COCO_CLASSES.values() if names == list(COCO_CLASSES) else range(len(names))),
        preprocessing={"size": [size, size], "pipeline": [{"type": "Letterbox", "centred": True}], "rect": True},
        test_cfg={"score_thr": 0.001, "nms_iou": 0.45, "max_per_img": 1000},
        meta={"imported_from": "YOLOv5"},
    )


def _tensors(module: Inert, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """What the module's `state_dict` would hold."""
    parts = module.attributes
    for name, tensor in (*parts["_parameters"].items(), *parts["_buffers"].items()):
        if tensor is not None:
            yield prefix + name, tensor.detach()
    for name, child in parts["_modules"].items():
        yield from _tensors(child, f"{prefix}{name}.")
