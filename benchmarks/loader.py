"""Samples with mosaic and MixUp at 640, from a cache, on one core: this project beside the original YOLOX."""

import statistics

import cv2
import torch
from measuring import DATA, hardware, interleave, ratio
from torch.utils.data import default_collate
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

    def their_batch(number: int) -> list[object]:
        return [original[(number * BATCH + i) % len(images)][:2] for i in range(BATCH)]

    times = interleave(
        {
            "original, samples alone": lambda _: sum(len(their_batch(i)) for i in range(BATCHES)),
            "original, batches": lambda _: sum(len(default_collate(their_batch(i))) for i in range(BATCHES)),
            "detbox, batches": lambda _: sum(len(next(batches)) for _ in range(BATCHES)),
        },
        rounds=9,
    )
    print(hardware())
    for name, seconds in times.items():
        milliseconds = statistics.median(seconds) / (BATCH * BATCHES) * 1000
        print(f"{name}: {milliseconds:.1f} ms a sample; {ratio(seconds, times['detbox, batches'])} times detbox's")


if __name__ == "__main__":
    main()
