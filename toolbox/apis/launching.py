"""Running one job in several processes, through torchrun."""

import itertools
import logging
import os
import pickle
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from toolbox.allowance import available_cores
from toolbox.console import log
from toolbox.engine.distributed import MEETING_FILE, RESTARTS, in_torchrun
from toolbox.engine.heartbeat import LOST, LOST_EXIT_CODE, is_echo
from toolbox.errors import DetboxError, UserError
from toolbox.files import replacing
from toolbox.hardware import require_gpus

_ANYWHERE = "192.0.2.1"
"""An address that no machine has, so the default route leads to it."""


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

    variables = {name: os.environ.get(name, value) for name, value in _defaults(count, nodes).items()}
    if gpu_ids:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[i] if visible[0] else str(i) for i in gpu_ids)
    if not (restarts := os.environ.get("MAX_RESTARTS", "0")).isdecimal():
        raise UserError(f"MAX_RESTARTS is {restarts!r}. Give a whole number.")
    for attempt in itertools.count():
        with tempfile.TemporaryDirectory(prefix="detbox-") as name, _environment(variables | {RESTARTS: str(attempt)}):
            folder = Path(name)
            (folder / "job").write_bytes(pickle.dumps((job, device, sys.argv, os.getpid())))
            try:
                _torchrun(count, nodes, folder)
                return pickle.loads((folder / "result").read_bytes())
            except DetboxError as error:
                if isinstance(error, UserError) or attempt >= int(restarts):
                    raise
                log.warning(f"{error}\nThe job starts again, from its last checkpoint ({attempt + 1} of {restarts}).")


def _defaults(count: int, nodes: str) -> dict[str, str]:
    """Variables for the ranks, unless the user has set them."""
    variables = {"OMP_NUM_THREADS": str(max(1, available_cores() // count)), "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    interfaces = {entry.address: name for name, own in psutil.net_if_addrs().items() for entry in own}
    if nodes == "1":
        variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), interfaces["127.0.0.1"])
        return variables | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    if not {"MASTER_ADDR", "PORT"} <= os.environ.keys():
        raise UserError("With NNODES above 1, set MASTER_ADDR and PORT to the same values on every machine.")
    # By itself gloo announces what the host's name resolves to, which is often a loopback address.
    with socket.socket(type=socket.SOCK_DGRAM) as probe, suppress(OSError, KeyError):
        master = socket.gethostbyname(name := os.environ["MASTER_ADDR"])
        is_own_name = master.startswith("127.") and name not in (master, "localhost")
        probe.connect((_ANYWHERE if is_own_name else master, 1))  # this only looks up the route, and sends nothing
        variables["GLOO_SOCKET_IFNAME"] = interfaces[probe.getsockname()[0]]
    return variables


def _torchrun(count: int, nodes: str, folder: Path) -> None:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    options: dict[str, Any] = {"nnodes": nodes, "nproc-per-node": count, "log-dir": folder / "logs"}
    if nodes == "1":
        os.environ[MEETING_FILE] = str(folder / "ranks")
        options |= {"rdzv-backend": "c10d", "rdzv-endpoint": folder / "agent", "rdzv-conf": "store_type=file"}
        options["local-addr"] = "127.0.0.1"
    else:
        options |= {"node-rank": os.environ.get("NODE_RANK", 0), "master-addr": os.environ["MASTER_ADDR"]}
        options |= {"master-port": os.environ["PORT"], "local-addr": os.environ["MASTER_ADDR"]}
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
        # One rank's failure breaks the others' collectives, and those that do not end by themselves are killed.
        files = sorted(folder.glob("failure-*"), key=lambda file: file.stat().st_mtime_ns)
        failures = [pickle.loads(file.read_bytes()) for file in files]
        for cause in itertools.filterfalse(is_echo, failures):
            raise cause from None
        killed = [(rank, own) for rank, own in error.failures.items() if own.exitcode == -9]
        rank, first = killed[0] if killed else error.get_first_failure()
        if first.exitcode == 130:
            raise KeyboardInterrupt from None
        if failures and first.exitcode > 0:
            raise failures[0] from None
        if first.exitcode == LOST_EXIT_CODE:
            raise DetboxError(LOST) from None
        raise DetboxError(
            f"Rank {rank} ended with exit code {first.exitcode}. If that is -9, the machine may be out of memory."
        ) from None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _end_with_launcher(launcher: int) -> None:
    """A launcher that is killed outright cannot end its ranks."""
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(launcher).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _work(folder: Path) -> int:
    """One rank's part. Its result or failure goes back to the launcher through `folder`."""
    job, device, sys.argv, launcher = pickle.loads((folder / "job").read_bytes())
    rank = os.environ["RANK"]
    threading.Thread(target=_end_with_launcher, args=(launcher,), daemon=True).start()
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
