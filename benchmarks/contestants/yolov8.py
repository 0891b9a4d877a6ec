"""Ultralytics' YOLOv8s, which has the arithmetic of YOLOX-s. It is built from its YAML, so only speed compares."""

from pathlib import Path
from typing import Any

import torch
from turns import Turn, serve
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.data import build_dataloader, build_yolo_dataset
from ultralytics.data.utils import check_det_dataset

AUGMENTATION = {"cache": "ram", "mosaic": 1.0, "mixup": 1.0, "degrees": 10.0, "shear": 2.0}
THREADS = torch.get_num_threads()


def network() -> YOLO:
    """Left alone, Ultralytics keeps one core free, which on two cores is half of them."""
    model = YOLO("yolov8s.yaml")
    for event in ("on_train_start", "on_val_start", "on_predict_start"):
        model.add_callback(event, lambda _: torch.set_num_threads(THREADS))
    return model


def options(turn: Turn) -> dict[str, Any]:
    speed = {"channels_last": True, "compile": turn.device != "cpu"}
    return speed | {"imgsz": turn.size, "device": turn.device, "verbose": False, "project": str(Path.cwd())}


def loader(turn: Turn) -> None:
    data, settings = check_det_dataset(turn.yolo), get_cfg(overrides=AUGMENTATION | {"imgsz": turn.size})
    source = build_dataloader(
        build_yolo_dataset(settings, data["train"], turn.batch, data), turn.batch, 0, drop_last=True, device="cpu"
    )
    while True:
        for _ in source:
            turn.step()


def training(turn: Turn) -> None:
    model = network()
    model.add_callback("on_train_batch_end", lambda _: turn.step())
    bare = {"val": False, "plots": False, "save": False, "deterministic": False, "pretrained": False}
    sizes = {"batch": turn.batch, "nbs": turn.batch, "workers": turn.workers, "epochs": 300}
    model.train(data=turn.yolo, optimizer="SGD", **options(turn), **AUGMENTATION, **bare, **sizes)


def validation(turn: Turn) -> None:
    """Its clock starts once the model and the data are ready, as the others' do."""
    model = network()
    model.add_callback("on_val_start", lambda _: turn.start())
    while True:
        model.val(data=turn.yolo, batch=turn.batch, workers=turn.workers, plots=False, **options(turn))
        turn.lap(len(turn.files))


def prediction(turn: Turn) -> None:
    """At a square input, as detbox has here."""
    model, settings = network(), options(turn)
    if turn.runtime:
        runtime, _, precision = turn.runtime.partition(" ")
        quantised = {"int8": True, "data": turn.yolo} if precision == "int8" else {}
        model = YOLO(model.export(format=runtime, imgsz=turn.size, **quantised), task="detect")
        model.add_callback("on_predict_start", lambda _: torch.set_num_threads(THREADS))
        settings |= {"channels_last": False}
    while True:
        turn.lap(sum(len(model.predict(files, rect=False, batch=len(files), **settings)) for files in turn.calls()))


if __name__ == "__main__":
    serve(globals())
