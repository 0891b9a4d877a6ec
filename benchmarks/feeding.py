"""Whether the loader keeps up with large photos: 64 JPEGs of 4000 x 3000, with mosaic and MixUp, and two workers."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from measuring import DATA, hardware, interleave
from PIL import Image

from toolbox.apis.training import build_runner
from toolbox.config import load_config
from toolbox.hardware import choose_device
from toolbox.structures.process import Process

STEPS = 12
"""Well above the four batches that the workers keep ready."""


def write_photos(root: Path) -> None:
    for folder in ("images/train", "labels/train"):
        (root / folder).mkdir(parents=True)
    for file in sorted((DATA / "bccd/JPEGImages").iterdir())[:64]:
        Image.open(file).resize((4000, 3000)).save(root / "images/train" / file.name, quality=90)
        (root / f"labels/train/{file.stem}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (root / "data.yaml").write_text("train: images/train\nnames: [cell]\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DETBOX_CACHE"] = f"{folder}/cache"
        write_photos(root := Path(folder) / "data")
        options = {"data.multiscale": None, "data.workers_per_gpu": 2, "data.input_size": 416, "optimizer.lr": 1e-4}
        options |= {"model.width": 0.25, "model.depthwise": True, "compile": False}
        began = time.perf_counter()
        cfg = load_config("configs/yolox/yolox_s_coco.py", options, root)
        runner = build_runner(cfg, Process(choose_device(None)), validate=False)
        print(
            f"{hardware()}\nChecking and caching the photos, up to the first batch: {time.perf_counter() - began:.1f} s"
        )
        first, waits = next(runner.batches), []

        def steps(loads: bool) -> None:
            for _ in range(STEPS):
                asked = time.perf_counter()
                batch = next(runner.batches) if loads else first
                waits.extend([time.perf_counter() - asked] * loads)
                runner.step(batch, runner.progress, runner.optimizer, 0, 1)

        cases = {
            "loader alone": lambda _: [len(next(runner.batches)) for _ in range(STEPS)],
            "model alone": lambda _: steps(loads=False),
            "both": lambda _: steps(loads=True),
        }
        for name, seconds in interleave(cases, rounds=2).items():
            print(f"{name}: {statistics.median(seconds) / STEPS * 1000:.0f} ms a batch of 8")
        print(f"waiting for data: {statistics.mean(waits) * 1000:.1f} ms a batch")


if __name__ == "__main__":
    main()
