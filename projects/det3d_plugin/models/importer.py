"""Reading the authors' DETR3D and Object DGCNN checkpoints, and the backbones that their recipes start from."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from toolbox.checkpoint import Checkpoint
from toolbox.config.files import find_config, read_config
from toolbox.console import log
from toolbox.files import SHIPPED
from toolbox.models.importing import completed, our_weights
from toolbox.registry import IMPORTERS

from ..data.sensors import Sensors
from ..nuscenes_facts import CAMERAS, CLASSES, COLUMNS, POINT_RANGE

_READ = "DETR3D on a ResNet-101, Object DGCNN on pillars, and the FCOS3D and pillar backbones that they start from"
_OF_CAMERAS = "detr3d/res101_gridmask.py", Sensors(POINT_RANGE, COLUMNS, cameras=CAMERAS, size=(1600, 900))
_OF_POINTS = "obj_dgcnn/pillar.py", Sensors(POINT_RANGE, COLUMNS, COLUMNS[:4], sweeps=9, pad_sweeps=True)
_RENAMES: Any = (
    (r"^(img_)?backbone\.", "backbone.network."),
    (r"^(img_)?neck\.fpn_convs\.3\.conv\.", "neck.extras.0."),
    (r"^(?:img_)?neck\.(\w+\.\d)\.conv\.", r"neck.\1."),
    (r"^pts_neck\.(\w+\.\d)\.(conv|bn)\.", lambda found: f"neck.{found[1]}.{int(found[2] == 'bn')}."),
    (r"\.lateral_convs\.", ".laterals."),
    (r"\.fpn_convs\.", ".outputs."),
    (
        r"^pts_backbone\.(blocks\.\d)\.(\d+)\.",
        lambda found: "backbone.{}.{}.{}.".format(found[1], *divmod(int(found[2]), 3)),
    ),
    (r"^pts_voxel_encoder\.pfn_layers\.0\.", "pillars."),
    (r"^pts_bbox_head\.transformer\.(encoder\.|(?=level_embeds))", "encoder."),
    (r"^pts_bbox_head\.(transformer\.)?(decoder\.)?", "head."),
    (r"\.ffns\.0\.layers\.0\.0\.", ".forward_block.0."),
    (r"\.ffns\.0\.layers\.1\.", ".forward_block.3."),
    (
        r"\.attentions\.0\.conv(\d)\.(\d)\.",
        lambda m: f".attentions.0.{'norms' if int(m[2]) else 'edges'}.{int(m[1]) - 1}.",
    ),
)
_OTHER_HEADS = r"(img_)?bbox_head\.|(img_)?neck\.fpn_convs\.4\.|pts_bbox_head\.conv_(cls|reg|dir_cls)\."
"""What a backbone was first trained with: FCOS3D's head and fifth level, or an anchor head."""


@IMPORTERS.register_module("DETR3D and Object DGCNN")
def import_authors(content: Any, path: Path) -> Checkpoint | None:
    state = content.get("state_dict", content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping):
        return None
    state = {str(key).removeprefix("module."): value for key, value in state.items()}
    has_points = any(key.startswith("pts_backbone.") for key in state)
    if not has_points and not any(key.startswith("img_backbone.") or "bbox_head.conv_depth" in key for key in state):
        return None
    is_whole = "pts_bbox_head.query_embedding.weight" in state
    unused = r"pts_bbox_head\.code_weights" if is_whole else _OTHER_HEADS
    weights = our_weights({key: value for key, value in state.items() if not re.match(unused, key)}, _RENAMES)
    weights |= {key: value.flatten(1) for key, value in weights.items() if ".edges." in key}
    config, sensors = _OF_POINTS if has_points else _OF_CAMERAS
    model = read_config(find_config(SHIPPED / "projects/configs" / config)).values["model"] | sensors.model_arguments()
    if "pillars.linear.weight" in weights and weights["pillars.linear.weight"].shape[-1] == 11:
        model["pillars"] |= {"z_offset": True}
    meta = content.get("meta") or {}
    classes = list(meta.get("CLASSES") or (meta.get("dataset_meta") or {}).get("classes") or CLASSES) * is_whole
    parts = (
        ("",)
        if is_whole
        else tuple({"backbone.", *(part for part in ("neck.", "pillars.") if any(k.startswith(part) for k in weights))})
    )
    weights = completed(weights, model, len(classes) or 1, ("num_batches_tracked",), parts, path, _READ)
    if is_converted := is_whole and _has_old_boxes(meta, path):
        weights = in_other_convention(weights)
    record = {"imported_from": "mmdet3d", "boxes_converted": is_converted}
    test_cfg = {"score_thr": 0.0, "max_per_img": 300}
    return Checkpoint(model, weights, classes, list(classes), sensors.record(), test_cfg, meta=record)


def in_other_convention(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Between mmdet3d 0.17's (width, length, -yaw - pi / 2) and (length, width, yaw), either way."""
    converted = dict(weights)
    for key in filter(re.compile(r"head\.reg_branches\.\d+\.4\.").match, weights):
        converted[key] = weights[key][[0, 1, 3, 2, 4, 5, 7, 6, 8, 9]]
        converted[key][6:8] *= -1
    return converted


def _has_old_boxes(meta: Mapping[str, Any], path: Path) -> bool:
    if "detr3d_convert_tag" in meta or "dataset_meta" in meta:
        return False
    if version := str(meta.get("mmdet3d_version", "")):
        return version.startswith("0.")
    log.warning(
        f"{path} does not say which mmdet3d wrote it, so its boxes are taken to be in the authors' convention, that of "
        "0.17. If mASE and mAOE are very high, set its meta['mmdet3d_version'] to '1.0'."
    )
    return True
