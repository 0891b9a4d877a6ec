"""The original YOLOX. Its trainer and evaluator need CUDA, so plain loops drive its model, data and optimizer."""

from collections.abc import Iterator
from typing import Any

import torch
from pycocotools.cocoeval import COCOeval
from turns import Turn, serve
from yolox.config import YoloxNano, YoloxS
from yolox.data import DataPrefetcher
from yolox.models import Yolox, YoloxProcessor
from yolox.utils import ModelEMA, fuse_model, postprocess


def recipe(turn: Turn) -> Any:
    config = YoloxNano() if turn.model == "nano" else YoloxS()
    config.num_classes, config.data_dir, config.data_num_workers = len(turn.classes), turn.coco, turn.workers
    config.input_size = config.test_size = (turn.size, turn.size)
    return config


def network(turn: Turn, config: Any) -> Any:
    model = config.get_model()
    if turn.weights:
        given, own = torch.load(turn.weights)["model"], model.state_dict()
        model.load_state_dict({key: value for key, value in given.items() if value.shape == own[key].shape}, False)
    return model.to(turn.device)


def batches(turn: Turn, config: Any) -> Iterator[Any]:
    config.dataset = config.get_dataset(cache=True, cache_type="ram")
    source = config.get_data_loader(turn.batch, False, cache_img="ram")
    if turn.device == "cpu":
        return (batch[:2] for batch in source)
    return iter(DataPrefetcher(source).next, None)


def loader(turn: Turn) -> None:
    for _ in batches(turn, recipe(turn)):
        turn.step()


def training(turn: Turn) -> None:
    config, on_gpu = recipe(turn), turn.device != "cpu"
    torch.backends.cudnn.benchmark = True
    model = network(turn, config).train()
    optimizer, ema, scaler = config.get_optimizer(turn.batch), ModelEMA(model), torch.amp.GradScaler(enabled=on_gpu)
    for group in optimizer.param_groups:
        group["lr"] = 1e-4  # as during its warm-up
    for images, targets in batches(turn, config):
        with torch.autocast("cuda", torch.float16, enabled=on_gpu):
            loss = model(images, targets)["total_loss"]
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        ema.update(model)
        turn.step()


@torch.no_grad()
def validation(turn: Turn) -> None:
    config = recipe(turn)
    model, source = fuse_model(network(turn, config).eval()), config.get_eval_loader(turn.batch, False)
    while True:
        results = []
        for images, _, (heights, widths), ids in source:
            found = postprocess(model(images.to(turn.device)), config.num_classes, 0.001, 0.65)
            for rows, side, image in zip(found, torch.maximum(heights, widths).tolist(), ids, strict=True):
                for *corners, objectness, score, label in [] if rows is None else rows.tolist():
                    x0, y0, x1, y1 = (corner * side / turn.size for corner in corners)
                    item = {"image_id": int(image), "category_id": source.dataset.class_ids[int(label)]}
                    results.append(item | {"bbox": [x0, y0, x1 - x0, y1 - y0], "score": objectness * score})
        turn.lap(len(source.dataset), mAP=score_of(source.dataset.coco, results) if results else 0)


def score_of(truth: Any, results: list[dict[str, Any]]) -> float:
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[0]


@torch.no_grad()
def prediction(turn: Turn) -> None:
    config = recipe(turn)
    predictor = Yolox(fuse_model(network(turn, config).eval()), YoloxProcessor(config))
    while True:
        turn.lap(sum(len(predictor(files, threshold=0.25)) for files in turn.calls()))


if __name__ == "__main__":
    serve(globals())
