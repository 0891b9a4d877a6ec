"""The cores and memory that this process may use. In a container or a cluster's job, that is not the machine's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in _limits("cpu.max"))])


def total_memory() -> int:
    limits = (*_limits("memory.max"), *_limits("memory.limit_in_bytes"))
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in limits)])


def free_memory() -> int:
    return min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)


def _limits(name: str) -> Iterator[list[str]]:
    """Those that are set on this process's control groups, or on a group above them."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        for place in (own := Path(group.lstrip("/")), *own.parents):
            if (file := CGROUPS / controller / place / name).exists() and "max" not in (text := file.read_text()):
                yield text.split()
