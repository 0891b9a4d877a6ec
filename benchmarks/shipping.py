"""What exports and test-time augmentation do to mAP, and whether memory stays flat. Name cases to run only those."""

from pathlib import Path

import cv2
from measuring import DATA, NANO_WEIGHTS, run_cases, timed

import toolbox
from toolbox.checkpoint import load_checkpoint
from toolbox.config.settings import PredictSettings
from toolbox.data.shapes import draw_data_set

COCO = DATA / "coco_50"
MODELS = {
    "configs/yolox/yolox_nano_coco.py": NANO_WEIGHTS,
    "configs/yolov5/yolov5_n_coco.py": DATA / "weights/yolov5n.pt",
}


def score(config: str, weights: Path, folder: Path, tta: bool = False, **more: object) -> float:
    options = {"report": None, "log_level": "ERROR", "precision": "fp32"} | more
    return toolbox.evaluate(config, weights, COCO, tta=tta, work_dir=folder / "test", cfg_options=options)["mAP"]


def tta(folder: Path) -> None:
    for config, weights in MODELS.items():
        plain, augmented = score(config, weights, folder), score(config, weights, folder, True)
        print(f"{weights.name}: mAP {plain:.4f}, with TTA {augmented:.4f}", flush=True)


def exports(folder: Path) -> None:
    for config, weights in MODELS.items():
        # An export keeps its checkpoint's NMS and input, which for YOLOv5 are not those of its config.
        own = vars(PredictSettings(**load_checkpoint(weights).test_cfg | {"score_thr": 0.001}))
        plain = score(config, weights, folder, test_cfg=own, data={"rect_margin": 0})
        print(f"{weights.name} in PyTorch: mAP {plain:.4f}", flush=True)
        for name in ("fp32.onnx", "fp32.xml", "int8.onnx", "int8.xml"):
            file = toolbox.export(weights, out=folder / name, data=COCO, int8="int8" in name)
            print(f"  {name}: mAP {score(config, file, folder):.4f}", flush=True)


def memory(folder: Path) -> None:
    """With a very small model, whose own memory hides nothing."""
    data = draw_data_set(folder / "data", train=8, val=8)
    options = {"runner.max_epochs": 1, "data.input_size": 64, "report": None, "log_level": "ERROR"}
    run, image = (
        toolbox.train("configs/demo.py", data, work_dir=folder / "run", cfg_options=options),
        data / "val/0001.jpg",
    )
    for count in (1000, 10_000):
        (images := folder / str(count)).mkdir()
        pixels = cv2.imread(str(image))
        video = cv2.VideoWriter(str(folder / f"{count}.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, pixels.shape[1::-1])
        for number in range(count):
            (images / f"{number}.jpg").symlink_to(image)
            video.write(pixels)
        video.release()
        for kind, source in (("images", images), ("video frames", folder / f"{count}.mp4")):
            peak = timed(folder, "predict", run.checkpoint, source)[1]
            print(f"{count} {kind}: peak {peak / 1e6:.0f} MB", flush=True)


CASES = {"tta": tta, "exports": exports, "memory": memory}


if __name__ == "__main__":
    run_cases(CASES)
