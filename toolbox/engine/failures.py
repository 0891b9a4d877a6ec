"""The failures of a machine, in words that say what to do."""

import errno
import re

import torch

from toolbox.engine.heartbeat import LOST
from toolbox.engine.runner import EpochBasedRunner

_GO_ON = "With --auto-resume the run goes on from its last checkpoint, if it has one."


def explained(error: Exception, runner: EpochBasedRunner) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some room, or lower checkpoint_config.max_keep_ckpts."
        return f"Cannot write to {runner.work_dir}: {error.strerror}. {remedy} {_GO_ON}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        return f"Out of memory on {runner.process.device}, at iteration {runner.iter + 1}. {_smaller(runner)}"
    if died := re.search(r"DataLoader worker \(pid.*", str(error)):
        workers = runner.data.worker_count(runner.process) // 2
        remedy = f"If the machine ran out of memory, or of /dev/shm, set data.workers_per_gpu={workers}."
        return f"A loader worker died: {died[0].strip()} {remedy} {_GO_ON}"
    if runner.world_size > 1 and re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
        return f"{LOST} {_GO_ON}"
    return None


def _smaller(runner: EpochBasedRunner) -> str:
    if (batch := runner.data.batch_size) == 1:
        return "The batch is already one sample, so lower data.input_size by a quarter, or take a smaller model."
    doubled = f" optimizer_config.cumulative_iters={2 * runner.step.cumulative_iters}" * (not runner.step.nominal_batch)
    how = "which keeps the size of an update. To go on from a checkpoint, add --resume-from with it"
    return f"Add --cfg-options data.samples_per_gpu={batch // 2}{doubled}, {how}."
