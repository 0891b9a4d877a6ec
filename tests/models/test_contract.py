"""What the design asks of every 2D detector."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import toolbox
from tests.support import NEEDS_GPU, noise, random_targets, results, runner_for, same_tensors, saved, train, write_coco
from toolbox.config import import_plugins
from toolbox.data.shapes import draw_data_set
from toolbox.registry import MODELS

import_plugins("projects/fcos_plugin")
SLIM = {"model.backbone": {"name": "test_resnet", "pretrained": False, "frozen_stages": 0}, "model.neck.channels": 32}
SLIM |= {"model.norm_eval": False, "auto_scale_lr.base_lr": 4e-3, "data.train.pipeline.affine": None}
PLAIN = {"data.train.pipeline.mosaic": None, "data.train.pipeline.affine": None, "data.progressive": None}
YOLOV5 = {"load_from": None, "model.width": 0.125, "model.norm_eval": False, "model.backbone.frozen_stages": 0}
RECIPES = {
    "YOLOXHead": ("configs/demo.py", PLAIN),
    "YOLOv5Head": ("configs/finetune/yolov5_n.py", PLAIN | YOLOV5 | {"auto_scale_lr.base_lr": 1e-2}),
    "RetinaHead": ("configs/finetune/retinanet_r18.py", SLIM),
    "FCOSHead": ("projects/configs/fcos/r18.py", SLIM),
    "RoIHead": (
        "configs/finetune/faster_rcnn_r18.py",
        SLIM | {"model.head.hidden": 64, "model.head.sampler.count": 32},
    ),
}
pytestmark = pytest.mark.parametrize(
    "head",
    [name for name, part in MODELS.components().items() if hasattr(part, "decode") and not hasattr(part, "predict")
     and (name in RECIPES or part.__module__.startswith("toolbox"))],
)  # fmt: skip


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return draw_data_set(tmp_path_factory.mktemp("four"), train=4, val=2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=NEEDS_GPU)])
def test_it_overfits_four_images_and_predicts_from_its_checkpoint_alone(head, four, device, monkeypatch):
    config, options = RECIPES[head]
    options = options | {"runner.max_epochs": None, "runner.max_iters": 100, "data.val.split": "train"}
    options |= {
        "evaluation.interval": "end",
        "checkpoint_config.interval": "end",
        "precision": "auto" if device != "cpu" else "fp32",
    }
    options |= {"data.train.pipeline.flip": None, "data.train.pipeline.hsv": None}
    run = train(four, options, config, device=device)
    assert run.metrics["mAP50"] > 0.9
    shutil.copy(run.checkpoint, "alone.pt")
    shutil.rmtree(run.work_dir)
    found = toolbox.Predictor("alone.pt", device=device)(sorted((four / "train").iterdir()))
    assert sum(map(len, found)) >= 0.7 * len(runner_for(four).data.indexes["train"].boxes)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_empty_crowded_and_oblong_batches_give_finite_losses_and_every_gradient(head, four, precision):
    config, options = RECIPES[head]
    runner, names = runner_for(four, options | {"precision": precision}, config), set()
    for counts, width, height in (([0, 0], 64, 64), ([500, 0], 96, 64), ([3, 1], 32, 160)):
        runner.model.zero_grad()
        targets = random_targets(np.random.default_rng(0), counts, width, height, 3)
        losses = runner.step.objective({"images": noise(2, width, height)}, targets, runner.progress)
        losses["loss"].backward()
        assert all(value.isfinite() and value.dtype == torch.float32 for value in losses.values())
        assert all(parameter.grad.isfinite().all() for parameter in runner.step.parameters)
        names.add(tuple(losses))
    assert len(names) == 1


def test_the_val_workflow_changes_nothing_and_a_resumed_run_is_the_same_run(head, four):
    config, options = RECIPES[head]
    plain = train(four, options | {"evaluation": None}, config, work_dir="plain")
    options = options | {"workflow": [("train", 1), ("val", 1)]}
    whole = train(four, options, config, work_dir="whole")
    resumed = train(four, options, config, work_dir="resumed", resume_from="whole/weights/epoch1.pt")
    first, *others = (saved(run.work_dir / "weights/last.pt")["training"]["model"] for run in (plain, whole, resumed))
    assert all(same_tensors(first, other) for other in others)
    assert all(float(row["val_loss"]) > 0 for run in (whole, resumed) for row in results(run.work_dir))


def test_two_ranks_train_even_when_one_has_no_objects(head):
    data = write_coco(Path("data"), {1: "a"}, train=[[(1, (9, 9, 30, 30))], []], val=[[(1, (9, 9, 30, 30))]])
    config, options = RECIPES[head]
    run = train(data, options | {"data.samples_per_gpu": 1, "log_config.tensorboard": False}, config, gpus=2)
    assert saved(run.checkpoint)["meta"]["environment"]["processes"] == "2"
    assert all(np.isfinite(float(row["loss"])) for row in results(run.work_dir))


def test_classes_are_carried_over_by_name(head, four):
    config, options = RECIPES[head]
    model = runner_for(four, options, config).model.eval()
    for parameter in model.head.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    before, rows = model.decode(model(noise()))[1], torch.tensor([2, 0, 1])
    model.load_state_dict(model.adapt_classes(model.state_dict(), rows), strict=False)
    torch.testing.assert_close(model.decode(model(noise()))[1], before[..., rows])
