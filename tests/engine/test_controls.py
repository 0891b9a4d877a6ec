"""Early stopping, fitness, saving, freezing, the automatic batch and image weights."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import toolbox
from tests.support import NEEDS_GPU, loaded, on_each_device, results, runner_for, same_tensors, saved, train, write_coco
from toolbox import UserError
from toolbox.engine import memory
from toolbox.engine.hooks import Hook, NormAverageHook
from toolbox.engine.hooks.resampling import image_chances
from toolbox.evaluation.metric import Metric, Scores
from toolbox.models.layers.folding import batch_norms
from toolbox.registry import HOOKS, METRICS

SCRIPTED = {"evaluation.metric": "scripted", "evaluation.save_best": "mine", "evaluation.interval": 1}


@pytest.fixture
def script():
    """`scores` gives each epoch's figure `mine`, and `files` collects what is in weights/ as each epoch starts."""
    script = SimpleNamespace(scores=[0], epoch=0, files=[])

    @METRICS.register_module("scripted", force=True)
    class Scripted(Metric):
        main_key = "mine"

        def compute(self):
            return Scores({"mine": script.scores[script.epoch]})

    @HOOKS.register_module(force=True)
    class Follow(Hook):
        priority = "HIGHEST"

        def before_train_epoch(self, runner):
            script.epoch = runner.epoch
            script.files.append(sorted(file.name for file in runner.work_dir.glob("weights/*")))

        def after_train(self, runner):
            script.epoch = int(np.argmax(script.scores[: runner.epoch]))

    script.options = SCRIPTED | {"custom_hooks": [{"type": "Follow"}]}
    return script


def test_a_run_stops_when_its_patience_is_used_up_and_stays_stopped_until_given_more(shapes, script, logged):
    script.scores = [0.1, 0.5, 0.4, 0.3, 0.2, 0.6]
    options = script.options | {"runner.max_epochs": 6, "evaluation.patience": 2}
    for _ in range(2):
        run = train(shapes, options, auto_resume=True)
        assert (len(results(run.work_dir)), saved(run.checkpoint)["meta"]["epoch"]) == (4, 2)
    assert sum("Stopping early, after epoch 4" in line for line in logged) == 2
    assert train(shapes, options | {"evaluation.patience": None}, auto_resume=True).metrics["mine"] == 0.6


def test_fitness_weighs_several_figures(shapes, script):
    script.scores = [0.8, 0.2]
    run = train(shapes, script.options | {"evaluation.save_best": {"mine": 0.25, "mAP50": 0.001}})
    assert run.metrics["fitness"] == pytest.approx(0.2 + 0.001 * run.metrics["mAP50"])
    assert float(results(run.work_dir)[1]["fitness"]) == pytest.approx(0.05, abs=0.001)
    with pytest.raises(UserError, match="Did you mean 'mAP50'"):
        train(shapes, {"evaluation.save_best": {"map_50": 1}})


def test_saving_only_at_the_end_still_keeps_the_best_epoch(shapes, script):
    script.scores, options = [0.1, 0.5, 0.2], script.options | {"runner.max_epochs": 3}
    late = train(shapes, options | {"checkpoint_config.interval": "end"})
    assert script.files == [[], [], []]
    assert sorted(file.name for file in late.checkpoint.parent.iterdir()) == ["best.pt", "last.pt"]
    assert same_tensors(saved(late.checkpoint)["weights"], saved(train(shapes, options).checkpoint)["weights"])


def test_validating_only_at_the_end_gives_a_small_best_and_a_last_that_goes_on(shapes, logged):
    options = {"evaluation.interval": "end"}
    run = train(shapes, options)
    assert [bool(row["mAP"]) for row in results(run.work_dir)] == [False, True]
    assert saved(run.checkpoint)["training"] is None
    assert run.checkpoint.stat().st_size < 0.4 * run.checkpoint.with_name("last.pt").stat().st_size
    assert any("validated from the file" in line for line in logged)
    assert len(results(train(shapes, options | {"runner.max_epochs": 3}, auto_resume=True).work_dir)) == 3


def test_a_best_that_scores_otherwise_from_its_file_is_reported(shapes, script, logged, monkeypatch):
    script.scores = [0.9, 0.2]
    monkeypatch.delattr(HOOKS.get("Follow"), "after_train")
    assert train(shapes, script.options).metrics["mine"] == 0.2
    assert any("0.2000 from its file, but scored 0.9000" in line for line in logged)


def test_validation_losses_need_no_second_pass_and_equal_the_workflows(shapes, monkeypatch):
    options, passes = {"ema": None, "data.rect": False, "runner.max_epochs": 1}, []
    apart = results(train(shapes, options | {"workflow": [("train", 1), ("val", 1)]}).work_dir)[-1]
    runner = runner_for(shapes, options, validate=True)
    runner.model.register_forward_hook(lambda model, *_: passes.append(model.training))
    Path("run").mkdir()
    runner.work_dir = Path("run")
    runner.call_hook("before_train")
    runner.train_epoch()
    assert passes == [True, True, False, False]
    assert runner.history[-1]["val_loss"] == pytest.approx(float(apart["val_loss"]), rel=1e-3)


def test_prediction_uses_each_classs_stored_threshold_unless_given_one(shapes):
    content = saved(train(shapes, {"runner.max_epochs": 1}).checkpoint)
    file = next((shapes / "val").iterdir())
    content["test_cfg"]["multi_label"], content["meta"]["thresholds"] = True, [1, 0, 1]
    torch.save(content, "model.pt")
    assert set(toolbox.Predictor("model.pt")(file)[0].labels) == {1}
    assert set(toolbox.Predictor("model.pt", score_thr=0)(file)[0].labels) == {0, 1, 2}


def test_a_run_from_before_a_setting_existed_still_resumes(shapes):
    last = train(shapes, {"runner.max_epochs": 1}).checkpoint.with_name("last.pt")
    content = saved(last)
    config = content["meta"]["config"]
    del config["test_cfg"]["multi_label"], config["freeze"], config["reserve_memory"], content["meta"]["thresholds"]
    torch.save(content, last)
    assert len(results(train(shapes, auto_resume=True).work_dir)) == 2


def test_what_is_frozen_by_name_keeps_its_weights_and_statistics(shapes):
    options = {"freeze": ["backbone", "neck.top_down*"], "ema": None}
    before, after = runner_for(shapes, options).model.state_dict(), saved(train(shapes, options).checkpoint)["weights"]
    for key in (key for key in before if key.endswith(("conv.weight", "running_mean"))):
        assert torch.equal(before[key], after[key]) == key.startswith(("backbone.", "neck.top_down")), key
    for name, message in (("backbon", "Did you mean 'backbone'"), ("*", "nothing to learn")):
        with pytest.raises(UserError, match=message):
            runner_for(shapes, {"freeze": name})


def test_an_automatic_batch_follows_the_memory_and_is_kept_on_resume(shapes, monkeypatch, logged):
    options = {"data.samples_per_gpu": "auto", "runner.max_epochs": 1, "data.input_size": 256}
    runner = runner_for(shapes, options)
    assert runner.data.batch_size == 8
    each = memory.bytes_per_image(runner.model, runner.data, "cpu", "fp32")
    with monkeypatch.context() as patch:
        patch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5 * each, total=2**34))
        assert saved(train(shapes, options).checkpoint)["meta"]["data"]["batch_size"] == 2
    assert any("limited by memory" in line for line in logged)
    run = train(shapes, options | {"runner.max_epochs": 2}, auto_resume=True)
    assert saved(run.checkpoint.with_name("last.pt"))["meta"]["data"]["batch_size"] == 2


@pytest.mark.parametrize("device", [pytest.param("cuda:0", marks=NEEDS_GPU)])
def test_the_memory_of_a_step_is_not_underestimated(shapes, device):
    options = {"data.input_size": 640, "data.samples_per_gpu": 16, "model.width": 0.5, "data.rect": False}
    runner = runner_for(shapes, options | {"precision": "auto"}, device=device)
    expected = 16 * memory.bytes_per_image(runner.model, runner.data, device, runner.step.precision)
    torch.backends.cudnn.benchmark = False
    torch.cuda.reset_peak_memory_stats()
    runner.step(next(runner.batches), runner.progress, runner.optimizer, 0, 1)
    assert expected / 2.5 < torch.cuda.max_memory_allocated() < expected


@on_each_device
def test_memory_is_reserved_on_a_gpu_and_the_setting_is_idle_elsewhere(shapes, device, logged):
    train(shapes, {"reserve_memory": 0.05, "runner.max_epochs": 1}, device=device)
    assert any("reserve_memory has no effect" in line for line in logged) == (device == "cpu")
    assert device == "cpu" or torch.cuda.max_memory_reserved() > 0.04 * torch.cuda.mem_get_info()[0]


def test_image_weights_follow_rarity_and_ap_and_keep_empty_images(tmp_path):
    box = (9, 9, 20, 20)
    images = [[(1, box)], [(1, box), (1, (40, 9, 20, 20))], [(2, box)], []]
    index = loaded(write_coco(tmp_path, {1: "a", 2: "b"}, train=images, val=images[:1])).indexes["train"]
    assert image_chances(index, None) == pytest.approx(np.array([1, 2, 3, 2]) / 8)
    assert image_chances(index, [0, 0.5]) == pytest.approx(np.array([4, 8, 3, 5]) / 20)


def test_weighted_draws_depend_on_neither_workers_nor_resuming(shapes):
    options = {"data.image_weights": True, "runner.max_epochs": 3, "evaluation.interval": 1}
    whole = train(shapes, options | {"data.workers_per_gpu": 1}, work_dir="whole")
    resumed = train(shapes, options, resume_from="whole/weights/epoch1.pt", work_dir="resumed")
    plain = train(shapes, options | {"data.image_weights": False})
    first, second, third = (saved(run.checkpoint.with_name("last.pt"))["weights"] for run in (whole, resumed, plain))
    assert same_tensors(first, second)
    assert not same_tensors(first, third)


def test_a_stop_that_comes_too_late_for_its_epoch_still_leaves_evaluated_weights(shapes):
    @HOOKS.register_module(force=True)
    class StopOnLoss(Hook):
        def after_val_epoch(self, runner, **_):
            runner.is_stopping = True

    options = {"custom_hooks": [{"type": "StopOnLoss"}], "workflow": [("train", 1), ("val", 1)], "runner.max_epochs": 9}
    run = train(shapes, options | {"checkpoint_config.interval": "end", "evaluation.interval": "end"})
    assert (run.checkpoint.name, saved(run.checkpoint)["meta"]["epoch"]) == ("best.pt", 2)


def test_another_fitness_on_resume_weighs_the_old_best_again(shapes, script):
    script.scores = [0.9, 0.1, 0.2]
    train(shapes, script.options)
    options = script.options | {"evaluation.save_best": {"mine": 0.5}, "runner.max_epochs": 3}
    assert saved(train(shapes, options, auto_resume=True).checkpoint)["meta"]["epoch"] == 1


def test_best_is_validated_with_its_own_test_size(shapes):
    learnt = {"runner.max_epochs": 30, "checkpoint_config.interval": 30, "evaluation.interval": "end"}
    run = train(shapes, learnt | {"test_cfg.score_thr": 0})
    options = learnt | {"test_cfg.score_thr": 0.5, "data.test_size": 160}
    assert run.metrics["AR100"] > 0
    assert train(shapes, options, work_dir=run.work_dir, resume_from=30).metrics == run.metrics


def test_batch_norm_forgets_fast_at_first_and_then_at_its_own_rate():
    runner = runner_for(write_coco(Path("data"), {1: "a"}, train=[[(1, (9, 9, 30, 30))]] * 4, val=[[]]))
    (hook,) = (hook for hook in runner.hooks if isinstance(hook, NormAverageHook))
    for done, expected in ((0, 0.3), (299, 0.1), (5000, 0.03)):
        runner.iter = done
        hook.before_train_iter(runner)
        assert {norm.momentum for norm in batch_norms(runner.model).values()} == {expected}
