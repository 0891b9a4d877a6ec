"""Choosing the device and the precision, and saying when the machine could do more."""

import platform
import shutil
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

import psutil
import torch

import toolbox
from toolbox.console import log
from toolbox.errors import UserError
from toolbox.structures.process import Process

_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | None, local_rank: int | None = None) -> str:
    """A GPU if there is one, unless `name` says otherwise. `local_rank` is given in a job of several processes."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if str(name).isdigit() else str(name))
    except RuntimeError:
        raise UserError(f"{name!r} is not a device. Use cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda":
        if device.index is not None and local_rank is not None:
            raise UserError(f"Several processes cannot share --device {name}. Choose their GPUs with --gpu-ids.")
        require_gpus([number := device.index or local_rank or 0])
        return f"cuda:{number}"
    if device.type != "cpu" and not (device.type == "mps" and torch.backends.mps.is_available()):
        raise UserError(f"This machine has no {name} device. Use --device cpu.")
    return device.type


def require_gpus(numbers: list[int]) -> None:
    if max(numbers) >= (count := torch.cuda.device_count()) or min(numbers) < 0:
        remedy = _driver_remedy() or ("Ask for those only." if count else "Use --device cpu, without --gpu-ids.")
        raise UserError(f"GPU {max(numbers)} was asked for, but torch sees {count}, numbered from 0. {remedy}")


def choose_precision(setting: str, device: str) -> str:
    """`auto` is bf16 where the hardware has it natively, fp16 on older GPUs, and otherwise fp32."""
    if setting != "auto":
        return setting
    if device.startswith("cuda"):
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def prediction_precision(setting: str, device: str) -> str:
    """`auto` keeps the boxes, which bf16 does not: it is fp16 on a GPU from Ampere on, and otherwise fp32."""
    if setting not in ("auto", *_DTYPES):
        raise UserError(f"precision cannot be {setting!r}. Choose from: auto, {', '.join(_DTYPES)}.")
    is_modern = (
        device.startswith("cuda") and torch.cuda.is_available() and torch.cuda.get_device_capability(device)[0] >= 8
    )
    return setting if setting != "auto" else "fp16" if is_modern else "fp32"


def autocast(device: str, precision: str) -> AbstractContextManager[Any]:
    return torch.autocast(torch.device(device).type, _DTYPES[precision], enabled=precision != "fp32")


def wait_for(device: str) -> None:
    """Until the work queued on `device` is done, so that a clock can be read."""
    if device != "cpu":
        torch.accelerator.synchronize()


def report_unused_gpus(process: Process, local_processes: int) -> None:
    used = local_processes if process.on_gpu else 0
    if (count := torch.cuda.device_count()) > used:
        log.warning(f"{count - used} of this machine's {count} GPUs are left idle. To use all, pass --gpus {count}.")
    elif remedy := _driver_remedy():
        log.warning(remedy)


def _driver_remedy() -> str:
    if torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return ""
    if torch.version.cuda:
        return (
            f"This machine has NVIDIA's tools, but torch (built for CUDA {torch.version.cuda}) finds no GPU. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and update the driver if it is older than that."
        )
    return (
        "This machine has an NVIDIA card, but this torch was built for CPUs only. To use the card, run: pip install "
        "--force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu130"
    )


def memory_used(device: str) -> int:
    """Bytes: the peak that torch reserved on a GPU, or this process's resident size."""
    if device.startswith("cuda"):
        return torch.cuda.max_memory_reserved(device)
    return psutil.Process().memory_info().rss


def environment(process: Process) -> dict[str, str]:
    cpu = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"
    return {
        "detbox": toolbox.__version__,
        "python": platform.python_version(),
        **{package: version(package) for package in ("torch", "torchvision", "mmengine", "numpy")},
        "system": platform.platform(),
        "device": torch.cuda.get_device_name(process.device) if process.on_gpu else f"{process.device} ({cpu})",
        "processes": str(process.world_size),
        "threads": str(torch.get_num_threads()),
    }
