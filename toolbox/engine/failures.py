"""The failures of a machine, in words that say what to do."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from toolbox.console import FILE_ONLY, log
from toolbox.engine.heartbeat import LOST, is_echo
from toolbox.engine.runner import EpochBasedRunner
from toolbox.errors import DetboxError

_GO_ON = "With --auto-resume the run goes on from its last checkpoint, if it has one."


@contextmanager
def explaining(runner: EpochBasedRunner) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.error(error, exc_info=not isinstance(error, DetboxError), extra=FILE_ONLY)
        if message := _explained(error, runner):
            raise DetboxError(message) from error
        raise


def _explained(error: Exception, runner: EpochBasedRunner) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some room, or lower checkpoint_config.max_keep_ckpts."
        return f"Cannot write to {runner.work_dir}: {error.strerror}. {remedy} {_GO_ON}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        return f"Out of memory on {runner.process.device}, at iteration {runner.iter + 1}. {_smaller(runner)}"
    if died := re.search(r"DataLoader worker \(pid.*", str(error)):
        workers = runner.data.worker_count(runner.process) // 2
        remedy = f"If the machine ran out of memory, or of /dev/shm, set data.workers_per_gpu={workers}."
        return f"A loader worker died: {died[0].strip()} {remedy} {_GO_ON}"
    if runner.world_size > 1 and is_echo(error):
        return f"{LOST} {_GO_ON}"
    return None


def _smaller(runner: EpochBasedRunner) -> str:
    if (batch := runner.data.batch_size) == 1:
        return "The batch is already one sample, so lower data.input_size by a quarter, or take a smaller model."
    doubled = f" optimizer_config.cumulative_iters={2 * runner.step.cumulative_iters}" * (not runner.step.nominal_batch)
    return (
        f"Add --cfg-options data.samples_per_gpu={batch // 2}{doubled}, which keeps the size of an update. "
        "To go on from a checkpoint, name it with --resume-from, in place of --auto-resume."
    )
