"""Whole runs through the command line, with their mAP, time and peak memory. Name cases to run only those."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import DATA, NANO_WEIGHTS, hardware

BCCD = ["--data", str(DATA / "bccd"), "--load-from", str(NANO_WEIGHTS)]
NANO = ["train", "configs/yolox/yolox_nano_coco.py", *BCCD, "--cfg-options"]
CASES = {
    "demo": ["demo"],
    "finetune": ["train", "configs/finetune/yolox_nano.py", *BCCD],
    # The published recipe, as the original code was run to reach 0.557.
    "published": [
        *NANO,
        *("runner.max_epochs=20", "runner.last_phase=0.2", "lr_config.warmup=0.1"),
        *("data.samples_per_gpu=16", "data.multiscale=None"),
    ],
    # The published recipe at batch 8, changing size often enough to meet all of 320 to 640.
    "multiscale": [*NANO, "runner.max_epochs=2", "data.multiscale.period=1"],
}


def main() -> None:
    print(hardware())
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            command = [sys.executable, "-m", "toolbox", *CASES[name]]
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            if status:
                sys.exit(f"{name} failed")
            metrics = json.loads(next(Path(folder).glob("work_dirs/*/metrics.json")).read_text())
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        scores = f"mAP {metrics['mAP']:.3f}, mAP50 {metrics['mAP50']:.3f}"
        print(f"{name}: {scores}, {seconds:.0f} s from start to exit, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
