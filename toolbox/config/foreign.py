"""Recognising the configs of other toolboxes, which would otherwise fail on some detail."""

import re
from pathlib import Path

from toolbox.errors import UserError

_SIGNS = {
    "Detectron2": r"^(_BASE_|MODEL|SOLVER):|^(from|import) detectron2\b|^from \.+common\.",
    "YOLOX": r"^class Exp\(|^from yolox\.exp\b",
    "YOLOv5 or Ultralytics": r"^(depth_multiple|lr0|scales):",
    "MMDetection": (
        r"^(train_dataloader|optim_wrapper|param_scheduler|default_hooks|default_scope|total_epochs) *="
        r"|\b(bbox_head|roi_head|rpn_head|data_preprocessor|init_cfg|ann_file) *= *(dict\(|['\"\w])"
        r"|['\"](mmdet::|[./\w]*_base_/(models|datasets|schedules)/\w+\.py)|^from mmdet\b"
        r"|^_base_ *=.*_(\dx|\d+e)_coco\.py"
    ),
}


def explain_foreign(path: Path, error: UserError) -> None:
    """Raise if the file at `path`, which did not load, is another toolbox's."""
    text = path.read_text("utf-8-sig", "replace")
    for toolbox, sign in _SIGNS.items():
        if re.search(sign, text, re.MULTILINE):
            raise UserError(
                f"{path} looks like a config of {toolbox}, which detbox does not read. docs/migrating.md maps its "
                f"keys and commands to ours. As one of ours, it has this fault: {error}"
            ) from None
    if path.suffix != ".py" and re.search(r"^(names|nc):", text, re.MULTILINE):
        raise UserError(
            f"{path} describes a data set. Pass it with --data, after a config such as configs/finetune/yolox_nano.py. "
            "docs/migrating.md maps YOLOv5's commands to ours."
        ) from None
