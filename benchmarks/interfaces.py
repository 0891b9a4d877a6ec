"""Every command from start to exit, on inputs that nothing was tuned on. Name cases to run only those.

Each case of sizes has an input and one of ten times its size. A run takes four steps, then validates and reports.
"""

import json
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from measuring import DATA, NANO_WEIGHTS, ROOT, run_cases, timed
from PIL import Image

sys.path.append(str(ROOT / "projects"))

SHORT = ["--cfg-options", "runner.max_epochs=None", "runner.max_iters=4", "evaluation.interval=end"]
FAMILIES = {
    "yolox": ["configs/finetune/yolox_nano.py", "--load-from", NANO_WEIGHTS],
    "yolov5": ["configs/finetune/yolov5_n.py", "--load-from", DATA / "weights/yolov5n.pt"],
    "faster_rcnn": ["configs/finetune/faster_rcnn_r18.py"],
    "retinanet": ["configs/finetune/retinanet_r18.py"],
    "fcos": ["projects/configs/fcos/r18.py"],
    "obj_dgcnn": ["projects/configs/obj_dgcnn/tiny.py"],
    "detr3d": ["projects/configs/detr3d/tiny.py"],
}


def draw(root: Path, images: int = 20, side: int = 200, boxes: int = 5, classes: int = 1) -> Path:
    """A tenth of the images, and at least four, are val. With no `boxes`, each split still has one."""
    rng, size = np.random.default_rng(0), np.array([side, side * 2 // 3])
    for split, count in (("train", images - max(4, images // 10)), ("val", max(4, images // 10))):
        (root / split).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(rng.integers(0, 256, (6, 9, 3), np.uint8)).resize(size).save(root / f"{split}/{number}.jpg")
        sides = size * rng.uniform(0.5, 1, (max(1, count * boxes), 2)) / (2 + boxes**0.5)
        xywh = np.hstack([rng.uniform(0, size - sides), sides]).round(1).tolist()
        content = {
            "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)],
            "annotations": [{"image_id": n % count, "category_id": n % classes, "bbox": b} for n, b in enumerate(xywh)],
            "categories": [{"id": number, "name": f"class {number}"} for number in range(classes)],
        }
        (root / f"{split}/labels.json").write_text(json.dumps(content))
    return root


def draw_frames(root: Path, frames: int) -> Path:
    from det3d_plugin.data.scenes import draw_scenes

    return draw_scenes(root, train=frames - max(1, frames // 10), val=max(1, frames // 10))


def commands(family: str, data: Path, folder: Path, more: Sequence[str] = ()) -> dict[str, list[object]]:
    config, *weights = FAMILIES[family]
    best, is_3d = folder / family / "weights/best.pt", "projects/configs" in config and family != "fcos"
    given, source = (
        [config, "--data", data],
        data / ("points" if family == "obj_dgcnn" else "frames.json" if is_3d else "val"),
    )
    tuning = ["--trials", 2, "--search", "seed=[0,1]", "--work-dir", f"{family}_tune"]
    return {
        "print-config": ["print-config", config],
        "check-data": ["check-data", data],
        "browse-data": ["browse-data", *given],
        "train": ["train", *given, *weights, "--work-dir", family, *SHORT, *more],
        "test": ["test", config, best, *given[1:], *(["--cfg-options", *more] if more else [])],
        "predict": ["predict", best, source],
        **({} if is_3d else {"export": ["export", best]}),
        "tune": ["tune", *given, *weights, *tuning, *SHORT],
        "compare": ["compare", family],
    }


def show(title: str, chosen: dict[str, list[object]], folder: Path) -> None:
    costs = {name: timed(folder, *arguments) for name, arguments in chosen.items()}
    print(f"{title}: " + "; ".join(f"{k} {s:.1f} s {peak / 1e9:.2f} GB" for k, (s, peak) in costs.items()), flush=True)


def families(folder: Path) -> None:
    images, frames = draw(folder / "images"), draw_frames(folder / "frames", 2)
    for number, family in enumerate(FAMILIES):
        show(family, commands(family, images if number < 5 else frames, folder), folder)


def sizes(
    key: str, values: Sequence[int], folder: Path, family: str = "yolox", more: Sequence[str] = (), **fixed: int
) -> None:
    for value in values:
        data = (draw_frames if key == "frames" else draw)(
            (own := folder / str(value)) / "data", **{key: value}, **fixed
        )
        every = commands(family, data, own, more)
        chosen = {name: every[name] for name in ("check-data", "browse-data", "train", "test", "predict")}
        show(f"{family}, {value:,} {key}", chosen, own)


def extremes(folder: Path) -> None:
    """What depends on the model: its loss, NMS, validation and report."""
    for title, data in (
        ("1,200 classes", draw(folder / "classes", boxes=100, classes=1200)),
        ("2,000 boxes", draw(folder / "boxes", side=1000, boxes=2000)),
    ):
        (own := folder / title).mkdir()
        show(f"Training with {title}", {name: commands(name, data, own)["train"] for name in list(FAMILIES)[1:5]}, own)


def first_step(folder: Path) -> None:
    (folder / "stamp.py").write_text(
        "import sys, time\nfrom toolbox.registry import HOOKS\n@HOOKS.register_module()\nclass Stamp:\n"
        "    def before_train_iter(self, runner, **_):\n"
        "        open('stamp', 'w').write(str(time.time())); sys.exit()\n"
    )
    for title in ("nothing cached", "again"):
        began, options = time.time(), ["--cfg-options", "plugin_dir=stamp.py", "custom_hooks.0.type=Stamp"]
        timed(folder, "train", *FAMILIES["yolox"], "--data", DATA / "bccd", *options)
        print(f"The first step on bccd, {title}: after {float((folder / 'stamp').read_text()) - began:.1f} s")
    print(f"--help: {timed(folder, '--help')[0]:.2f} s")


CASES = {
    "start": first_step,
    "families": families,
    "images": partial(sizes, "images", (2000, 20_000), more=["data.input_size=192"]),
    "classes": partial(sizes, "classes", (120, 1200), boxes=100),
    "boxes": partial(sizes, "boxes", (0, 200, 2000), side=1000),
    "pixels": partial(sizes, "side", (1900, 6000)),
    "frames": partial(sizes, "frames", (200, 2000), family="obj_dgcnn"),
    "extremes": extremes,
}


if __name__ == "__main__":
    run_cases(CASES)
