"""Running one job in several processes, through torchrun."""

import logging
import os
import pickle
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from toolbox.engine.distributed import available_cores, in_torchrun
from toolbox.errors import DetboxError, UserError
from toolbox.files import replacing
from toolbox.hardware import require_gpus


def launch(job: Callable[..., Any], device: str | None, gpus: int | None, gpu_ids: Sequence[int] | None) -> Any:
    """The result of `job(device=...)`, run here or in `gpus` processes, which use CPUs where there is no GPU.

    `NNODES`, `NODE_RANK`, `MASTER_ADDR` and `PORT` join several machines.
    """
    if gpu_ids and (device or gpus not in (None, len(gpu_ids)) or len(set(gpu_ids)) < len(gpu_ids)):
        raise UserError("--gpu-ids lists each GPU once, and decides --device and --gpus. Leave those two out.")
    count, nodes = len(gpu_ids) if gpu_ids else 1 if gpus is None else gpus, os.environ.get("NNODES", "1")
    if count < 1:
        raise UserError("--gpus is the number of processes, so at least 1. For a CPU, use --device cpu.")
    if gpu_ids or (count > 1 and device != "cpu" and torch.cuda.is_available()):
        require_gpus(list(gpu_ids or range(count)))
    if in_torchrun() and gpu_ids:
        raise UserError("Under torchrun, choose GPUs with CUDA_VISIBLE_DEVICES, not --gpu-ids.")
    if in_torchrun() or (count == 1 and nodes == "1"):
        return job(device=f"cuda:{gpu_ids[0]}" if gpu_ids else device)

    variables = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, available_cores() // count)))}
    if gpu_ids:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[i] if visible[0] else str(i) for i in gpu_ids)
    with tempfile.TemporaryDirectory(prefix="detbox-") as name, _environment(variables):
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps((job, device, sys.argv)))
        _torchrun(count, nodes, folder)
        return pickle.loads((folder / "result").read_bytes())


def _torchrun(count: int, nodes: str, folder: Path) -> None:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    if nodes != "1" and not {"MASTER_ADDR", "PORT"} <= os.environ.keys():
        raise UserError("With NNODES above 1, set MASTER_ADDR and PORT to the same values on every machine.")
    options = {
        "nnodes": nodes,
        "nproc-per-node": count,
        "node-rank": os.environ.get("NODE_RANK", 0),
        "master-addr": os.environ.get("MASTER_ADDR", "127.0.0.1"),
        "master-port": os.environ.get("PORT") or _free_port(),
        "log-dir": folder / "logs",
    }
    arguments = [f"--{key}={value}" for key, value in options.items()]
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.CRITICAL)
    try:
        run.run(run.parse_args([*arguments, "--module", __name__, str(folder)]))
    except SignalException:
        raise KeyboardInterrupt from None
    except torch.distributed.DistNetworkError as error:
        raise UserError(
            f"The processes cannot meet: {str(error).splitlines()[0]} Check MASTER_ADDR and PORT."
        ) from None
    except ChildFailedError as error:
        # One rank's failure breaks the others' collectives, so only the first is the cause.
        failures = sorted(folder.glob("failure-*"), key=lambda file: file.stat().st_mtime_ns)
        rank, first = error.get_first_failure()
        if failures and first.exitcode > 0:
            raise pickle.loads(failures[0].read_bytes()) from None
        raise DetboxError(
            f"Rank {rank} ended with exit code {first.exitcode}. If that is -9, the machine may be out of memory."
        ) from None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _work(folder: Path) -> int:
    """One rank's part. Its result or failure goes back to the launcher through `folder`."""
    job, device, sys.argv = pickle.loads((folder / "job").read_bytes())
    rank = os.environ["RANK"]
    try:
        result = job(device=device)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        failure = error if isinstance(error, DetboxError) else DetboxError(f"Rank {rank}: {traceback.format_exc()}")
        with replacing(folder / f"failure-{rank}") as temporary:
            temporary.write_bytes(pickle.dumps(failure))
        return failure.exit_code
    if os.environ["LOCAL_RANK"] == "0":
        (folder / "result").write_bytes(pickle.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(_work(Path(sys.argv[1])))
