"""What the benchmarks share: the data, the hardware's name, interleaved timing and whole runs."""

import csv
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from toolbox.hardware import choose_device, choose_precision

ROOT = Path(__file__).resolve().parents[1]
DATA = (ROOT / os.environ.get("DETBOX_TEST_DATA", "../shared/data")).resolve()
NANO_WEIGHTS = DATA / "weights/yolox_nano.pth"
_WATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    cpu = f"{name}, {torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores"
    gpus = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
    return ", ".join([cpu, *gpus, f"torch {torch.__version__}", choose_precision("auto", choose_device(None))])


def run_cases(cases: Mapping[str, Callable[[Path], None]]) -> None:
    """Those that the command line names, or all. Each gets an empty folder, which also holds its caches."""
    print(hardware(), flush=True)
    for name in sys.argv[1:] or cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["DETBOX_CACHE"] = f"{folder}/cache"
            cases[name](Path(folder))


def interleave(cases: Mapping[str, Callable[[int], object]], rounds: int) -> dict[str, list[float]]:
    """Seconds for each case in each round. Cases take turns, so a machine's drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for number in range(rounds + 1):
        for name, case in cases.items():
            began = time.perf_counter()
            case(number)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if number:  # round 0 warms up
                times[name].append(time.perf_counter() - began)
    return times


def ratio(numerators: list[float], denominators: list[float], style: str = ".2f") -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    return f"{statistics.median(ratios):{style}} ({min(ratios):{style}} to {max(ratios):{style}})"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: float
    metrics: dict[str, float]
    rows: list[dict[str, float]]

    def __str__(self) -> str:
        scores = "".join(
            f"{key} {self.metrics[key]:.3f}, " for key in ("mAP", "mAP50", "NDS", "mAOE") if key in self.metrics
        )
        cost = f"{self.seconds:.1f} s from start to exit, peak {self.peak / 1e9:.2f} GB"
        return f"{scores}{self.rows[-1]['epoch']:.3g} epochs, {cost}"


def timed(folder: Path, *arguments: object) -> tuple[float, float]:
    """The seconds and the peak bytes of a `detbox` command, run in `folder` and with its caches there."""
    command, variables = [sys.executable, "-m", "toolbox", *map(str, arguments)], {"DETBOX_CACHE": f"{folder}/cache"}
    # A child's peak starts as its parent's size, so a small process stands between.
    done = subprocess.run(
        [sys.executable, "-c", _WATCH, *command], cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed")
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def run_command(*arguments: object, keep: Path | None = None) -> Run:
    """A `detbox` command that trains, in an empty folder and with nothing cached. The run then moves to `keep`."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak = timed(Path(folder), *arguments)
        (work_dir,) = Path(folder).glob("work_dirs/*")
        lines = csv.DictReader((work_dir / "results.csv").read_text().splitlines())
        rows = [{key: float(value) for key, value in row.items() if value} for row in lines]
        metrics = json.loads(file.read_text()) if (file := work_dir / "metrics.json").exists() else {}
        if keep:
            shutil.move(work_dir, keep)
        return Run(seconds, peak, metrics, rows)
