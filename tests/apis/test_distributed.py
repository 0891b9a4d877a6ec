import json
from pathlib import Path

import pytest
import torch

import toolbox
from tests.support import DEMO, NEEDS_GPU, command, results, same_tensors, saved, train

WITNESS = """
import os
import torch
from toolbox.engine.hooks import Hook
from toolbox.registry import HOOKS

@HOOKS.register_module()
class RankWitness(Hook):
    priority = "LOWEST"

    def __init__(self, fault=None):
        self.fault = fault

    def before_train_iter(self, runner, data_batch, **_):
        if self.fault == "raises" and runner.rank == 1:
            raise RuntimeError("the fault of rank one")
        if self.fault == "dies" and runner.rank == 1:
            os.kill(os.getpid(), 9)
        if self.fault == "barren" and runner.rank == 1:
            data_batch.targets.valid.fill_(False)
            if runner.iter == 0:
                hook = runner.model.backbone.stem.register_forward_hook(lambda *all: hook.remove() or all[2] / 0)

    def after_train_epoch(self, runner):
        torch.save([runner.model.state_dict(), runner.eval_model.state_dict()], f"rank{runner.rank}.pt")
"""
OPTIONS = ["data.input_size=64", "data.samples_per_gpu=2", "precision=fp32", "plugin_dir=rank_witness.py"]


@pytest.fixture(autouse=True)
def _witness(_own_directory):
    Path("rank_witness.py").write_text(WITNESS)


def dist_train(shapes, *options):
    return command(
        "tools/dist_train.sh", DEMO, 2, "--device", "cpu", "--data", shapes, "--cfg-options", *OPTIONS, *options
    )


def test_two_ranks_end_with_one_model_and_one_log_though_one_has_no_objects_and_a_nan(shapes):
    """Pitfalls 30 and 36."""
    options = ["runner.max_epochs=2", "custom_hooks=[dict(type=RankWitness,fault=barren)]"]
    options += ["workflow=[(train,1),(val,1)]"]
    done = dist_train(shapes, *options, "optimizer_config.cumulative_iters=2", "data.samples_per_gpu=3")
    assert done.returncode == 0, done.stderr
    assert all(map(same_tensors, saved("rank0.pt"), saved("rank1.pt")))
    assert all(tensor.isfinite().all() for state in saved("rank1.pt") for tensor in state.values())
    assert "Skipped 1 updates" in done.stdout + done.stderr
    assert done.stdout.count("Best mAP") == 1
    assert "total batch of 12" in done.stdout
    assert [bool(row["val_loss"]) for row in results("work_dirs/demo")] == [True, True]
    assert len(saved("work_dirs/demo/weights/last.pt")["training"]["random"]) == 2


@pytest.mark.parametrize(
    ("option", "code", "message"),
    [
        ("model.neck.type=PAFNP", 2, "Did you mean 'PAFPN'"),
        ("custom_hooks=[dict(type=RankWitness,fault=raises)]", 1, "the fault of rank one"),
        ("custom_hooks=[dict(type=RankWitness,fault=dies)]", 1, "Rank 1 ended with exit code -9"),
    ],
)
def test_a_failure_ends_the_job_and_is_told_once(shapes, option, code, message):
    """Pitfall 36."""
    done = dist_train(shapes, option)
    assert done.returncode == code
    assert done.stderr.count("detbox: error") == 1
    assert message in done.stderr
    assert ("Traceback" in done.stderr) == ("raises" in option)


def test_three_ranks_score_as_one_does(shared, nano_weights):
    """Pitfall 37."""
    config, root = "configs/yolox/yolox_nano_coco.py", shared / "coco_50"
    alone = toolbox.evaluate(config, nano_weights, root, cfg_options={"precision": "fp32"}, device="cpu")
    options = ["--data", root, "--work-dir", "out", "--device", "cpu", "--cfg-options", "precision=fp32"]
    done = command("tools/dist_test.sh", config, nano_weights, 3, *options)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("out/metrics.json").read_text()) == pytest.approx(alone, abs=1e-9)


@pytest.mark.parametrize("device", [pytest.param(None, marks=NEEDS_GPU)])
@pytest.mark.parametrize(
    "options",
    [{"precision": "fp32", "deterministic": True}, {"precision": "bf16"}, {"precision": "fp16"}, {"compile": True}],
)
def test_a_gpu_trains_and_resumes(shapes, options, device):
    gpus = min(2, torch.cuda.device_count())
    options = options | {"sync_bn": gpus > 1}
    train(shapes, options | {"runner.max_epochs": 10}, device=device, gpus=gpus)
    run = train(shapes, options | {"runner.max_epochs": 30}, device=device, gpus=gpus, auto_resume=True)
    losses = [float(row["loss_obj"]) for row in results(run.work_dir)]
    assert losses[-1] < 0.8 * losses[0]
    assert len(toolbox.Predictor(run.checkpoint, 0, "cpu")(shapes / "val/0001.jpg")[0]) > 0
