"""The `yolov5` package, through its own trainer and with its default recipe."""

import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from turns import Turn, serve

THREADS = torch.get_num_threads()
CLOUD_CLIENTS = ("roboflow", "boto3", "botocore", "sahi")
"""It imports these whether or not they are used."""


def train(turn: Turn, events: dict[str, Any], **options: Any) -> None:
    os.environ.update(YOLOv5_AUTOINSTALL="false", YOLOV5_CONFIG_DIR=str(Path.cwd()))
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # its checkpoints are pickled modules
    vars(np).setdefault("trapz", np.trapezoid)
    Path("Arial.ttf").touch()  # or it downloads one
    parts = ("", ".core", ".core.version", ".exceptions", ".utils", ".utils.coco", ".utils.file")
    sys.modules.update({name + part: MagicMock() for name in CLOUD_CLIENTS for part in parts})
    from yolov5 import train as trainer
    from yolov5.utils import downloads
    from yolov5.utils.callbacks import Callbacks

    for online in ("check_git_status", "check_requirements", "attempt_download_from_hub"):
        setattr(trainer, online, lambda *_, **__: None)
    downloads.attempt_download_from_hub = trainer.attempt_download_from_hub
    torch.set_num_threads(THREADS)
    callbacks, settings = Callbacks(), trainer.parse_opt(True)
    for event, callback in events.items():
        callbacks.register_action(event, callback=callback)
    given = {"data": turn.yolo, "weights": turn.weights, "imgsz": turn.size, "batch_size": turn.batch, "cache": "ram"}
    given |= {"device": turn.device, "workers": turn.workers, "project": str(Path.cwd()), "noplots": True}
    vars(settings).update(given | options)
    turn.start()
    trainer.main(settings, callbacks)


def training(turn: Turn) -> None:
    """A lap that an epoch's end falls in would include validation, so the data is repeated until none does."""
    train(turn, {"on_train_batch_end": lambda *_: turn.step()}, epochs=300, noautoanchor=True)


def fine_tuning(turn: Turn) -> None:
    """One lap: a whole run, which leaves its best weights at `turn.result`. `training` is its epochs' seconds alone."""
    marks: list[float] = []
    events = dict.fromkeys(
        ("on_train_epoch_start", "on_train_epoch_end"), lambda **_: marks.append(time.perf_counter())
    )
    train(turn, events, epochs=turn.epochs)
    shutil.move("exp/weights/best.pt", turn.result)
    turn.lap(turn.epochs, training=sum(marks[1::2]) - sum(marks[::2]))


if __name__ == "__main__":
    serve(globals())
