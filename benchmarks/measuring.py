"""What the benchmarks share: the data, the hardware's name, and interleaved timing."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
DATA = (ROOT / os.environ.get("DETBOX_TEST_DATA", "../shared/data")).resolve()
NANO_WEIGHTS = DATA / "weights/yolox_nano.pth"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    cpu = f"{name}, {torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores"
    return ", ".join(
        [cpu, *map(torch.cuda.get_device_name, range(torch.cuda.device_count())), f"torch {torch.__version__}"]
    )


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
