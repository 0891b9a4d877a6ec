"""This project, with the published recipe and default settings."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from turns import Turn, serve

import toolbox
from toolbox.checkpoint import Checkpoint, load_checkpoint
from toolbox.config import load_config
from toolbox.engine.detection import Detection
from toolbox.engine.hooks import Hook, Runner
from toolbox.evaluation.coco_files import ground_truth
from toolbox.evaluation.scoring import Scorer
from toolbox.hardware import choose_precision
from toolbox.heap import keep_freed_memory
from toolbox.models.weights import load_backbone, restore_model
from toolbox.registry import DATASETS, HOOKS, MODELS
from toolbox.structures.detections import Detections
from toolbox.structures.geometry import xyxy_to_xywh
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

SLIM = {"model.backbone.pretrained": True, "data.progressive": None, "runner.max_epochs": 300, "ema": None}
SLIM |= {"optimizer": {"type": "SGD", "momentum": 0.9, "lr": 1e-4}, "model.norm_eval": "frozen", "report": None}
SLIM_HEADS = {
    "faster_rcnn": {"model.head.sampler.positive_share": 0.25},
    "retinanet": {"model.head.depth": 4, "model.head.normalised": False},
}


def recipe(turn: Turn) -> tuple[str, dict[str, Any]]:
    options = {"data.input_size": turn.size, "data.multiscale": None, "data.samples_per_gpu": turn.batch}
    config = f"configs/{turn.family}/{turn.family}_{turn.model}_coco.py"
    if turn.model == "r18":  # with torchvision's parts, where the slim recipes have smaller ones
        config, options = f"configs/finetune/{turn.family}_r18.py", options | SLIM | SLIM_HEADS[turn.family]
    return config, options | {"data.workers_per_gpu": turn.workers}


def opened(turn: Turn) -> tuple[Any, Any]:
    cfg = load_config(*recipe(turn), turn.coco)
    data = DATASETS.build(cfg.data, "data", "ImageData")
    data.load("train", "val")
    return cfg, data


def weights(turn: Turn, cfg: Any, data: Any) -> Checkpoint:
    if turn.weights:
        return load_checkpoint(turn.weights)
    index = data.indexes["val"]
    load_backbone(model := MODELS.build(cfg.model, "model", num_classes=len(index.classes)))
    names = list(index.classes), list(index.class_ids)
    return Checkpoint(cfg.tree()["model"], model.state_dict(), *names, data.preprocessing(), vars(cfg.test_cfg))


def loader(turn: Turn) -> None:
    for _ in opened(turn)[1].train_loader(Schedule(1, 10**6), 0, 0, Process()):
        turn.step()


def training(turn: Turn) -> None:
    @HOOKS.register_module()
    class Laps(Hook):
        priority, waited = "LOWEST", 0.0

        def after_train_iter(self, runner: Runner, **_: Any) -> None:
            self.waited += runner.data_seconds
            if turn.step(waited=self.waited):
                self.waited = 0

    config, options = recipe(turn)
    options |= {"custom_hooks": [{"type": "Laps"}], "compile": turn.device != "cpu", "report": None}
    toolbox.train(config, turn.coco, load_from=turn.weights, validate=False, device=turn.device, cfg_options=options)


def validation(turn: Turn) -> None:
    cfg, data = opened(turn)
    model, batches = restore_model(weights(turn, cfg, data), "weights"), data.eval_loader("val", Process(turn.device))
    scorer, precision = Scorer(data.indexes["val"], ["coco"], None, "hotcoco"), choose_precision("auto", turn.device)
    keep_freed_memory(all_of_it=False)  # as `detbox test` does
    while True:
        found = Detection(cfg.test_cfg, turn.device, precision).of_split(model, batches, len(batches))
        turn.lap(len(found), mAP=scorer.score(found).summary["mAP"])


def prediction(turn: Turn) -> None:
    weights(turn, *opened(turn)).save(file := Path("model.pt"))
    if turn.runtime:
        runtime, _, precision = turn.runtime.partition(" ")
        file = toolbox.export(file, runtime, data=turn.coco, int8=precision == "int8")
    predictor = toolbox.Predictor(file, device=turn.device)
    while True:
        turn.lap(len(predictor(turn.files) if turn.batched else [predictor(file) for file in turn.files]))


def testing(turn: Turn) -> None:
    """The whole command, from its start to its exit. Only the first lap has to check the images."""
    command = [sys.executable, "-m", "toolbox", "test", recipe(turn)[0], turn.weights, "--data", turn.coco]
    while True:
        subprocess.run([*command, "--work-dir", "out"], check=True)
        turn.lap(turn.images, mAP=json.loads(Path("out/metrics.json").read_text())["mAP"])


def guesses(turn: Turn) -> tuple[Any, dict[int, Detections]]:
    """100 detections for each image: near misses of its objects, a third of them with a wrong class."""
    index, rng, found = opened(turn)[1].indexes["val"], np.random.default_rng(0), {}
    for image in range(len(index)):
        own = index.rows(image)
        rows = rng.integers(*((own.start, own.stop) if own.stop > own.start else (0, len(index.boxes))), 100)
        boxes = np.sort((index.boxes[rows] + rng.normal(0, 8, (100, 4))).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        labels = np.where(rng.random(100) < 1 / 3, rng.integers(len(index.classes), size=100), index.labels[rows])
        found[image] = Detections(boxes.astype("f4"), np.sort(rng.random(100, "f4"))[::-1], labels)
    return index, found


def scoring(turn: Turn) -> None:
    index, found = guesses(turn)
    turn.start()
    while True:
        turn.lap(len(index), mAP=Scorer(index, ["coco"], None, "hotcoco").score(found).summary["mAP"])


def plain_scoring(turn: Turn) -> None:
    """pycocotools by itself, from the same arrays."""
    index, found = guesses(turn)
    dataset = ground_truth(index, range(len(index)), range(len(index.classes)))
    rows = [np.column_stack([[i] * 100, xyxy_to_xywh(d.boxes), d.scores, d.labels]) for i, d in found.items()]
    turn.start()
    while True:
        truth = COCO()
        truth.dataset = dataset
        truth.createIndex()
        evaluator = COCOeval(truth, truth.loadRes(np.concatenate(rows)), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        turn.lap(len(index), mAP=evaluator.stats[0])


if __name__ == "__main__":
    serve(globals())
