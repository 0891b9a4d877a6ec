"""Joining a torchrun job, and what its ranks do together."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from mmengine import dist
from torch import Tensor, nn

from toolbox.allowance import available_cores
from toolbox.config.settings import Distribution
from toolbox.engine.heartbeat import heartbeat
from toolbox.errors import DetboxError, UserError
from toolbox.hardware import choose_device
from toolbox.models.layers.folding import batch_norms
from toolbox.structures.process import Process

T = TypeVar("T")
MEETING_FILE = "DETBOX_MEETING_FILE"
"""The variable that names a file through which one machine's ranks meet, so that no port is opened for it."""
RESTARTS = "DETBOX_RESTARTS"
_host_groups: list[Any] = []
"""The last is this job's. None is ever freed: in older torch, freeing one just after its last collective can hang."""


def in_torchrun() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys()


def is_restart() -> bool:
    """Whether a launcher has started the job again after a failure."""
    return any(os.environ.get(name, "0") != "0" for name in ("TORCHELASTIC_RESTART_COUNT", RESTARTS))


def job_name() -> str:
    """The same for the ranks that one launcher starts, and starts again, and for no others."""
    return f"{os.getppid()} {psutil.Process(os.getppid()).create_time():.0f}"


def local_processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def joined(device: str | None, settings: Distribution, launcher: str = "auto") -> Iterator[Process]:
    """This process's place in the job, which is the only one unless torchrun started it."""
    if launcher == "pytorch" and not in_torchrun():
        raise UserError("--launcher pytorch needs torchrun to start the command. Use --gpus N instead.")
    size = int(os.environ["WORLD_SIZE"]) if in_torchrun() else 1
    if launcher == "none" and size > 1:
        raise UserError("--launcher none cannot be used with several processes. Leave it out.")
    device = choose_device(device, int(os.environ["LOCAL_RANK"]) if size > 1 else None)
    rank = int(os.environ["RANK"]) if size > 1 else 0
    process = Process(device, rank, size, max(1, available_cores() // local_processes()))
    if process.on_gpu:
        torch.cuda.set_device(device)
    if size == 1:
        yield process
        return
    if settings.backend == "nccl" and not process.on_gpu:
        raise UserError("dist_params.backend='nccl' needs GPUs. Remove the key, or set it to 'gloo'.")
    best = "nccl" if process.on_gpu and torch.distributed.is_nccl_available() else "gloo"
    backend = best if settings.backend == "auto" else settings.backend
    timeout, place = timedelta(minutes=settings.timeout_minutes), os.environ.get(MEETING_FILE)
    torch.distributed.init_process_group(backend, place and Path(place).as_uri(), timeout, size, rank)
    is_gloo = backend == "gloo"
    _host_groups.append(
        torch.distributed.group.WORLD if is_gloo else torch.distributed.new_group(None, timeout, "gloo")
    )
    with heartbeat() if size > local_processes() else nullcontext():
        yield process
    # Not after a failure: the other ranks may be inside a collective, and the launcher ends them.
    torch.distributed.destroy_process_group()


def on_main(function: Callable[[], T]) -> T:
    """Call `function` on rank 0 alone. Every rank gets its result, or its message."""
    outcome: list[T | DetboxError | None] = [None]
    if dist.is_main_process():
        try:
            outcome[0] = function()
        except DetboxError as error:
            outcome[0] = error
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], DetboxError):
        raise outcome[0]
    return outcome[0]  # type: ignore[return-value]


def any_rank(*flags: bool) -> list[bool]:
    """For each flag, whether some rank has it set. This does not wait for a GPU."""
    if dist.get_world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    torch.distributed.all_reduce(counts, group=_host_groups[-1])
    return (counts > 0).tolist()


def norm_statistics(model: nn.Module) -> list[Tensor]:
    """The running means and variances that training updates."""
    return [buffer for norm in batch_norms(model).values() for buffer in norm.buffers() if buffer.is_floating_point()]


def copy_back(tensors: list[Tensor], flat: Tensor) -> None:
    """The inverse of `torch.cat(tensors)`."""
    torch._foreach_copy_(tensors, flat.split([len(tensor) for tensor in tensors]))


def average_norm_statistics(model: nn.Module) -> None:
    if dist.get_world_size() > 1 and (statistics := norm_statistics(model)):
        flat = torch.cat(statistics)
        dist.all_reduce(flat, "mean")
        copy_back(statistics, flat)


class RunningMeans:
    """Means of named scalars over all ranks. They stay on the device until `take` reads them."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.sums: Tensor | None = None

    def add(self, values: Mapping[str, Tensor], weight: int = 1) -> None:
        """Values of a non-finite step, which was skipped and is reported as such, are left out."""
        self.names = list(values)
        row = torch.stack([value.detach().float() for value in values.values()])
        row = torch.cat([row, row.new_ones(1)]) * weight
        row = torch.where(row.isfinite().all(), row, 0)
        self.sums = row if self.sums is None else self.sums.to(row.device) + row

    def state(self) -> list[tuple[list[str], Tensor | None]]:
        """Of all ranks, each of which must call it."""
        return dist.all_gather_object((self.names, None if self.sums is None else self.sums.cpu()))

    def take_up(self, state: list[tuple[list[str], Tensor | None]]) -> None:
        """There may be more ranks now, or fewer."""
        for names, sums in state[dist.get_rank() :: dist.get_world_size()]:
            if sums is not None:
                self.names, self.sums = names, sums if self.sums is None else self.sums + sums

    def take(self) -> dict[str, float]:
        """The means since the last call. Every rank must call it."""
        parts = [(names, sums) for names, sums in self.state() if sums is not None]
        self.sums = None
        if not parts:
            return {}
        total = torch.stack([sums for _, sums in parts]).sum(dim=0)
        return dict(zip(parts[0][0], (total[:-1] / total[-1]).tolist(), strict=True))
