"""A contestant's side of a race: it works only while it has the turn, and reports each lap."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import cv2
import torch

sys.modules.update(mlflow=None, wandb=None, openvino_telemetry=None)  # peers report to whichever they can import
os.environ.update(ORT_DISABLE_TELEMETRY="1", YOLO_AUTOINSTALL="false")


class Turn(SimpleNamespace):
    """The case's settings, as attributes, and its clock."""

    def start(self) -> None:
        self.began, self.steps = time.perf_counter(), 0

    def lap(self, items: int, **facts: Any) -> None:
        """Report that `items` were done since the last lap, and wait for the next turn."""
        if on_gpu := self.device != "cpu":
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.began
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = torch.cuda.max_memory_reserved() if on_gpu else resident
        print(json.dumps({"seconds": seconds, "items": items, "peak": peak, **facts}), file=self.reports, flush=True)
        sys.stdin.readline()
        self.start()

    def calls(self) -> list[list[str]]:
        """The files of each call to a predictor."""
        size = self.batch if self.batched else 1
        return [self.files[start : start + size] for start in range(0, len(self.files), size)]

    def step(self, **facts: Any) -> bool:
        """Count one batch. True if it ended a lap."""
        self.steps += 1
        if is_lap := self.steps == self.lap_steps:
            self.lap(self.steps * self.batch, **facts)
        return is_lap


def serve(cases: Mapping[str, Callable[[Turn], None]]) -> None:
    turn = Turn(**json.loads(sys.argv[1]), reports=os.fdopen(int(sys.argv[2]), "w"))
    if turn.one_core:
        cv2.setNumThreads(1)
        torch.set_num_threads(1)
    turn.start()
    cases[turn.task](turn)
