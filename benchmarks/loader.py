"""Samples with mosaic and MixUp at 640, from a cache, on one core: this project beside the original YOLOX."""

import statistics

import cv2
import torch
from measuring import DATA, hardware, interleave, ratio
from yolox.data import CocoDataset, MosaicDetection, TrainTransform

from toolbox.config import load_config
from toolbox.registry import DATASETS
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

BATCH, BATCHES = 8, 8


def main() -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    root = DATA / "coco_50"
    images = CocoDataset(str(root), img_size=(640, 640), cache=True)
    original = MosaicDetection(images, (640, 640), preproc=TrainTransform(120), mosaic_scale=(0.1, 2))

    options = {"data.multiscale": None, "data.workers_per_gpu": 0, "data.samples_per_gpu": BATCH}
    data = DATASETS.build(load_config("configs/yolox/yolox_s_coco.py", options, root).data, "data", "ImageData")
    data.load("train")
    batches = iter(data.train_loader(Schedule(1, 10**6), 0, 0, Process()))

    # The original is timed without stacking its samples into a batch, and ours with.
    times = interleave(
        {
            "original": lambda _: sum(len(original[i % len(images)]) for i in range(BATCH * BATCHES)),
            "detbox": lambda _: sum(len(next(batches)) for _ in range(BATCHES)),
        },
        rounds=9,
    )
    print(hardware())
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds) / (BATCH * BATCHES) * 1000:.1f} ms a sample")
    print(f"speed-up: {ratio(times['original'], times['detbox'])}")


if __name__ == "__main__":
    main()
