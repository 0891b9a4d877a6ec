import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import toolbox
from tests.support import command, on_each_device, results, same_tensors, saved
from toolbox import UserError
from toolbox.apis.checking import browse_data
from toolbox.apis.prediction import predict_files
from toolbox.apis.profiling import profile_step
from toolbox.apis.training import build_runner
from toolbox.config import load_config
from toolbox.engine.briefing import log_plan
from toolbox.models.freezing import start_training
from toolbox.structures.process import Process

DETR3D, DGCNN = (f"projects/configs/{name}/tiny.py" for name in ("detr3d", "obj_dgcnn"))
SMALL = {DETR3D: {"data.input_size": 128}, DGCNN: {"model.pillars.cells": 64}}
each_model = pytest.mark.parametrize("config", SMALL)


def train(config, data, options=None, **flags):
    common = {"runner.max_iters": 4, "evaluation.interval": "end", "checkpoint_config.interval": 2, "report": None}
    common |= {"precision": "fp32", "model.head.queries": 20}
    return toolbox.train(
        config, data, cfg_options=common | SMALL[config] | (options or {}), **{"device": "cpu"} | flags
    )


def first_frame(scenes):
    content = json.loads((scenes / "frames.json").read_text())
    frame = content["frames"][0]
    cameras = {name: content["cameras"][name] | {"image": scenes / file} for name, file in frame["cameras"].items()}
    return frame, {"points": scenes / frame["points"], "cameras": cameras}


@on_each_device
@each_model
def test_it_learns_four_frames_reports_on_them_and_predicts_from_the_checkpoint_alone(config, scenes, device, logged):
    options = {"runner.max_iters": 150, "checkpoint_config.interval": "end", "data.val.split": "train", "report": {}}
    run = train(config, scenes, options | {"data.train.pipeline": None, "precision": "auto"}, device=device)
    assert run.metrics["mAP"] > 0.5
    assert not [line for line in logged if "could not be made" in line]
    made = {file.name for file in run.work_dir.iterdir()}
    assert {
        "report.html",
        "labels.jpg",
        "train_batch0.jpg",
        "val_batch0_pred.jpg",
        "results.png",
        "per_class.csv",
    } <= made
    again = {"data.val.split": "train", "report": None}
    scored = toolbox.evaluate(config, None, scenes, detections=run.work_dir / "detections.json", cfg_options=again)
    assert scored["NDS"] == pytest.approx(run.metrics["NDS"], abs=1e-6)
    (frame, sensors), predictor = first_frame(scenes), toolbox.Predictor(run.checkpoint, device="cpu")
    (found,) = predictor(sensors)
    nearest = min(frame["boxes"], key=lambda box: math.dist(box["centre"], found.boxes[0, :3]))
    assert (nearest["class"], math.dist(nearest["centre"], found.boxes[0, :3]) < 2) == (found.names[0], True)
    listed = json.loads((predict_files(predictor, str(scenes)) / "predictions.json").read_text())
    assert (len(listed), listed[0]["boxes"]) == (7, found.to_dict()["boxes"])


@each_model
def test_a_resumed_run_ends_as_a_whole_one_and_tests_as_it_validated(config, scenes):
    run = train(config, scenes, {"workflow": [("train", 2), ("val", 1)]})
    whole = saved(run.work_dir / "weights/last.pt")["weights"]
    assert results(run.work_dir)[0]["val_loss"]
    again = train(config, scenes, {"workflow": [("train", 2), ("val", 1)]}, resume_from=2)
    assert same_tensors(whole, saved(again.work_dir / "weights/last.pt")["weights"])
    tested = toolbox.evaluate(
        config, run.checkpoint, scenes, device="cpu", cfg_options={"report": None, "precision": "fp32"}
    )
    assert tested == pytest.approx(again.metrics)


def test_points_may_be_a_file_or_an_array_and_a_wrong_input_is_named(scenes, shapes):
    run, file = train(DGCNN, scenes, {"runner.max_iters": 1}), scenes / "points/00000.bin"
    predictor = toolbox.Predictor(run.checkpoint, 0, "cpu")
    first, second = predictor([file, np.fromfile(file, "f4").reshape(-1, 4)])
    assert (first.boxes.shape[1], np.array_equal(first.boxes, second.boxes)) == (9, True)
    assert len(list(predict_files(predictor, str(scenes / "points")).glob("*.jpg"))) == 7
    with pytest.raises(UserError, match="should have the columns x, y, z, intensity"):
        predictor(np.zeros((5, 3)))
    with pytest.raises(UserError, match="is for frames, but this config is for images"):
        toolbox.evaluate("configs/demo.py", run.checkpoint, shapes)


@each_model
def test_two_ranks_train_though_one_has_no_objects(config, scenes):
    content = json.loads((scenes / "frames.json").read_text().replace('"points/', f'"{scenes}/points/'))
    for number, frame in enumerate(content["frames"]):
        frame["cameras"] = {name: str(scenes / file) for name, file in frame["cameras"].items()}
        frame["boxes"] *= number > 1
    Path("frames.json").write_text(json.dumps(content))
    options = [f"{key}={value}" for key, value in SMALL[config].items()]
    options += ["runner.max_iters=4", "data.samples_per_gpu=1", "evaluation.interval=end", "report=None"]
    done = command(
        "tools/dist_train.sh", config, 2, "--device", "cpu", "--data", "frames.json", "--cfg-options", *options
    )
    assert done.returncode == 0, done.stderr
    assert "Skipped" not in done.stdout
    assert len(saved("work_dirs/tiny/weights/last.pt")["training"]["random"]) == 2


GRADIENTS = """
import torch
from toolbox.engine.hooks import Hook
from toolbox.registry import HOOKS

@HOOKS.register_module(force=True)
class Gradients(Hook):
    def after_train_iter(self, runner, **_):
        if runner.rank == 0:
            torch.save(torch.cat([p.grad.flatten() for p in runner.step.parameters]), f"{runner.world_size}.pt")
"""


def test_detr3d_on_two_ranks_has_the_gradients_of_one_process_on_the_joined_batch(scenes):
    Path("gradients.py").write_text(GRADIENTS)
    options = {"plugin_dir": ["projects/det3d_plugin", "gradients.py"], "custom_hooks": [{"type": "Gradients"}]}
    options |= {"model.norm_eval": "frozen", "model.distortion": None, "optimizer_config.grad_clip": None}
    options["load_from"] = train(DETR3D, scenes, {"runner.max_iters": 2}).checkpoint
    for ranks in (1, 2):
        own = {"runner.max_iters": 1, "data.samples_per_gpu": 2 // ranks}
        train(DETR3D, scenes, options | own, gpus=ranks, validate=False)
    assert (saved("1.pt") - saved("2.pt")).norm() < 1e-4 * saved("1.pt").norm()


@on_each_device
@pytest.mark.parametrize(
    ("config", "smaller"),
    [("detr3d/res101_gridmask.py", {"data.input_size": 96}), ("obj_dgcnn/pillar.py", {"model.pillars.cells": 32})],
)
def test_the_published_recipes_take_a_finite_step_on_the_real_sample(config, smaller, nuscenes, device):
    options = {"data.train.split": "mini_val", "data.samples_per_gpu": 1} | (smaller if device == "cpu" else {})
    runner = build_runner(load_config(f"projects/configs/{config}", options, nuscenes), Process(device), validate=False)
    log_plan(runner)
    start_training(runner.model)
    losses = runner.step(next(runner.batches), runner.progress, runner.optimizer, 0, 1)
    assert (bool(losses["loss"].isfinite()), int(runner.step.skipped)) == (True, 0)
    assert all(parameter.grad is not None for parameter in runner.step.parameters)


def test_browsing_shows_cameras_and_the_view_from_above(scenes):
    first, second = sorted(browse_data(DGCNN, [str(scenes)], {}, "train", 2, False, None).iterdir())
    assert Image.open(first).width == Image.open(second).width > 1500


def test_unlabelled_frames_get_detections_and_a_step_can_be_profiled(scenes):
    run, frames = train(DGCNN, scenes, {"runner.max_iters": 1}), [{"points": str(scenes / "points/00000.bin")}]
    Path("test.json").write_text(json.dumps({"point_columns": ["x", "y", "z", "intensity"], "frames": frames}))
    assert toolbox.evaluate(DGCNN, run.checkpoint, "test.json", split="test", work_dir="out", device="cpu") == {}
    assert json.loads(Path("out/detections.json").read_text())["results"]["0"]
    assert profile_step(DGCNN, scenes, SMALL[DGCNN], None, "cpu", 1)["backward"] > 0
