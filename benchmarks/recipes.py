"""Whole runs through the command line, with their mAP, time and peak memory. Name cases to run only those."""

import sys

from measuring import DATA, NANO_WEIGHTS, hardware, run_command

BCCD = ["--data", str(DATA / "bccd"), "--load-from", str(NANO_WEIGHTS)]
NANO = ["train", "configs/yolox/yolox_nano_coco.py", *BCCD, "--cfg-options"]
CASES = {
    "demo": ["demo"],
    # The published recipe, as the original code was run to reach 0.557.
    "published": [
        *NANO,
        *("runner.max_epochs=20", "runner.last_phase=0.2", "lr_config.warmup=0.1"),
        *("data.samples_per_gpu=16", "data.multiscale=None"),
    ],
    # The published recipe at batch 8, changing size often enough to meet all of 320 to 640.
    "multiscale": [*NANO, "runner.max_epochs=2", "data.multiscale.period=1"],
}
SIX_EPOCHS = [*BCCD[:2], "--cfg-options", "runner.max_epochs=6"]
CASES |= {name: ["train", f"configs/finetune/{name}_r18.py", *SIX_EPOCHS] for name in ("faster_rcnn", "retinanet")}
CASES["fcos"] = ["train", "projects/configs/fcos/r18.py", *SIX_EPOCHS]
CASES["timm"] = ["train", "configs/finetune/yolox_nano.py", *BCCD, "--cfg-options", "runner.max_epochs=2"]
CASES["timm"] += ["model.backbone.type=TimmBackbone", "model.backbone.name=resnet18.a1_in1k"]
# The fine-tuning recipe for half a minute, and then without each of its parts.
ABLATIONS = {
    "finetune": [],
    "adamw": [
        "optimizer=dict(type=AdamW)",
        "optimizer.paramwise_cfg.custom_keys.class_outputs.lr_mult=15",
        "model.norm_eval=False",
    ],
    "live_norms": ["model.norm_eval=False"],
    "one_size": ["data.progressive=None", "data.rect=False"],
    "unbalanced": ["model.head.class_balance=0"],
    "unfrozen": ["model.backbone.frozen_stages=0"],
}
FINE_TUNE = ["train", "configs/finetune/yolox_nano.py", *BCCD, "--cfg-options", "runner.max_minutes=0.5"]
CASES |= {name: [*FINE_TUNE, *options] for name, options in ABLATIONS.items()}


def main() -> None:
    print(hardware())
    for name in sys.argv[1:] or CASES:
        print(f"{name}: {run_command(*CASES[name])}", flush=True)


if __name__ == "__main__":
    main()
