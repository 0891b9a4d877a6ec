"""Runs that count iterations, and the rate policies that came with them."""

import pytest
import torch

from tests.support import results, runner_for, same_tensors, saved, train
from toolbox import UserError
from toolbox.data.samples import Samples
from toolbox.engine.runner import phases
from toolbox.errors import DetboxError
from toolbox.registry import POLICIES
from toolbox.structures.schedule import IterSchedule

FASTER_RCNN = "configs/faster_rcnn/faster_rcnn_r50_fpn_coco.py"


def iterations(count, **more):
    return {"runner.max_epochs": None, "runner.max_iters": count} | {k.replace("__", "."): v for k, v in more.items()}


def test_evaluation_saving_and_the_workflow_count_iterations_and_a_run_resumes_from_any_save(shapes):
    options = iterations(8, evaluation__interval=5, checkpoint_config__interval=3, workflow=[("train", 7), ("val", 1)])
    run = train(shapes, options)
    rows = [(row["iter"], row["epoch"], bool(row["mAP"]), bool(row["val_loss"])) for row in results(run.work_dir)]
    assert rows == [
        *(("3", "1.5", False, False), ("5", "2.5", True, False), ("6", "3", False, False)),
        *(("7", "3.5", False, True), ("8", "4", True, False)),
    ]
    assert {file.stem for file in run.checkpoint.parent.iterdir()} == {"best", "last", "iter3", "iter6", "iter8"}
    whole = saved(run.work_dir / "weights/last.pt")["weights"]
    again = train(shapes, options, resume_from=3)
    assert same_tensors(whole, saved(again.work_dir / "weights/last.pt")["weights"])
    assert [row["iter"] for row in results(again.work_dir)] == ["3", "5", "6", "7", "8"]
    with pytest.raises(UserError, match="counts iterations"):
        train(shapes, {"runner.max_epochs": 9}, auto_resume=True)


def test_both_runners_take_the_same_steps(shapes):
    options = {"runner.last_phase": 0}
    runs = train(shapes, options), train(shapes, iterations(4, runner__type="IterBasedRunner") | options)
    assert same_tensors(*(saved(run.work_dir / "weights/last.pt")["weights"] for run in runs))


def test_saving_within_an_accumulated_update_changes_nothing_and_resumes_there(shapes):
    options = iterations(6, optimizer_config__cumulative_iters=3, evaluation=None)
    whole = saved(train(shapes, options | {"checkpoint_config.interval": "end"}).checkpoint)["weights"]
    options["checkpoint_config.interval"] = 2
    assert same_tensors(whole, saved(train(shapes, options).checkpoint)["weights"])
    assert same_tensors(whole, saved(train(shapes, options, resume_from=4).checkpoint)["weights"])


def test_a_workflow_gives_each_validation_its_batches():
    schedule = IterSchedule(5, 100, 0)
    schedule.pause_every(2)
    train, val = ("train", None), ("val", 3)
    assert list(phases([("train", 2), ("val", 3)], 0, schedule)) == [train, val, train, val, train]


def test_resuming_late_reads_none_of_the_earlier_batches(shapes, monkeypatch):
    """Pitfall 35."""
    last = train(shapes, iterations(1), validate=False).checkpoint
    content, reads, pixels = saved(last), [], Samples.pixels
    content["training"]["done"] = content["meta"]["epoch"] = 10_000
    torch.save(content, last)
    monkeypatch.setattr(Samples, "pixels", lambda self, image: reads.append(image) or pixels(self, image))
    run = train(shapes, iterations(10_002), validate=False, auto_resume=True)
    assert results(run.work_dir)[-1]["iter"] == "10002"
    assert 0 < len(reads) <= 2 * 4 * 4


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"policy": "step", "steps": [0.5, 9], "gamma": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
        ({"policy": "poly", "power": 2}, [1, 0.64, 0.36, 0.16, 0.04]),
        ({"policy": "linear", "final_ratio": 0.5}, [1, 0.9, 0.8, 0.7, 0.6]),
        ({"policy": "cosine"}, [1, 0.9045, 0.6545, 0.3455, 0.0955]),
        ({"policy": "cyclic", "cycles": 2, "final_ratio": 0}, [1, 0.4, 0.2, 0.8, 0.6]),
    ],
)
def test_each_policy_warms_up_and_then_follows_its_curve(policy, expected):
    built, schedule = POLICIES.build(policy | {"warmup": 2, "warmup_ratio": 0.2}), IterSchedule(12, 100, 0)
    factors = [built.factor(iteration, schedule) for iteration in (0, 1, 2, 4, 6, 8, 10)]
    assert factors == pytest.approx([0.2, 0.6, *expected], abs=1e-4)


def test_faster_rcnn_at_batch_two_scales_its_rate_and_a_wild_one_stops_with_its_cause(shapes, logged):
    """Pitfall 10."""
    options = iterations(12, load_from=None, data__samples_per_gpu=2, checkpoint_config__interval=1, evaluation=None)
    options |= {"model.backbone": {"name": "test_resnet", "caffe_style": False, "frozen_stages": 2}}
    options |= {"model.neck.channels": 32}
    options |= {"model.head.hidden": 32, "model.head.sampler.count": 32, "data.input_size": {"short": 64, "long": 96}}
    assert runner_for(shapes, options, FASTER_RCNN).optimizer.defaults["lr"] == 0.0025
    assert any("Rate: 0.0025 for a total batch of 2, scaled" in line for line in logged)
    losses = [float(row["loss"]) for row in results(train(shapes, options, FASTER_RCNN).work_dir)]
    assert losses[-1] < losses[0]
    with pytest.raises(DetboxError, match=r"diverged.*\(loss.*at a rate of \d.*last on .*\.jpg") as stop:
        train(shapes, options | {"optimizer.lr": 10, "runner.max_iters": 60}, FASTER_RCNN, work_dir="wild")
    assert stop.value.exit_code == 1
    assert all(value.isfinite().all() for value in saved("wild/weights/last.pt")["weights"].values())
