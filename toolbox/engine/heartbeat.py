"""Noticing that another machine is gone. One that loses power closes no connection, and NCCL would wait for it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch

from toolbox.console import log

LOST_EXIT_CODE = 75
LOST = (
    "Contact with another of the job's processes is lost. Its machine's output has the cause, unless the machine or "
    "the network is down."
)
_SILENCE_SECONDS, _BEAT_SECONDS = 40, 2
_GRACE_SECONDS = 5
"""For a cause on this machine to be told first."""


def is_echo(error: Exception) -> bool:
    """Whether `error` only follows from another process's failure."""
    return any(
        words in str(error) for words in (LOST, "Connection closed by peer", "Connection reset by", "Broken pipe")
    )


@contextmanager
def heartbeat() -> Iterator[None]:
    """Ends this process once any rank has been silent for long. A rank that is only busy still answers."""
    group = torch.distributed.new_group(timeout=timedelta(seconds=_SILENCE_SECONDS), backend="gloo")
    has_ended = threading.Event()
    (thread := threading.Thread(target=_beat, args=(group, has_ended), daemon=True)).start()
    try:
        yield
        torch.distributed.barrier()
    finally:
        has_ended.set()
        thread.join()


def _beat(group: Any, has_ended: threading.Event) -> None:
    try:
        while not has_ended.wait(_BEAT_SECONDS):
            answer = torch.distributed.all_reduce(torch.zeros(1), group=group, async_op=True)
            while not answer.is_completed():
                if has_ended.wait(0.1):
                    return
            answer.wait()
    except RuntimeError:
        if not has_ended.wait(_GRACE_SECONDS):
            log.error(LOST)
            os._exit(LOST_EXIT_CODE)
