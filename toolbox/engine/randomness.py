"""Seeding the global generators, and carrying their state through a checkpoint."""

import os
import random
from typing import Any

import numpy as np
import torch

from toolbox.structures.process import Process


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def set_determinism(deterministic: bool) -> None:
    """Deterministic kernels give up some speed."""
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(deterministic)


def random_state(process: Process) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state(legacy=True)
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if process.on_gpu else None,
    }


def set_random_state(state: dict[str, Any], process: Process) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if process.on_gpu and state["cuda"] is not None:
        torch.cuda.set_rng_state(state["cuda"])
