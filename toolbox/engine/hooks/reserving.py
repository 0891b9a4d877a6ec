"""Taking a GPU's memory before others can."""

from typing import Any

import torch

from toolbox.console import log
from toolbox.engine.hooks.base import Hook, Runner

_LEAST_BLOCK = 2**28


class ReserveHook(Hook):
    """Holds `share` of the memory that was free. Training allocates out of it, since torch keeps what it has freed."""

    priority = "HIGHEST"

    def __init__(self, share: float) -> None:
        self.share, self.target = share, 0

    def before_run(self, runner: Runner) -> None:
        device = runner.process.device
        self.target = torch.cuda.memory_reserved(device) + int(self.share * torch.cuda.mem_get_info(device)[0])
        self._top_up(device)
        log.info(f"Reserved {torch.cuda.memory_reserved(device) / 2**30:.1f} GB on {device}")

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        if runner.iter % 10 == 0:  # tuning and compiling kernels hand the memory back
            self._top_up(runner.process.device)

    def close(self, runner: Runner) -> None:
        torch.cuda.empty_cache()

    def _top_up(self, device: str) -> None:
        if self.target - torch.cuda.memory_reserved(device) > _LEAST_BLOCK:
            torch.cuda.empty_cache()  # or the block would come out of what is held already
            free = int(self.share * torch.cuda.mem_get_info(device)[0])
            torch.empty(min(self.target - torch.cuda.memory_reserved(device), free), dtype=torch.uint8, device=device)
