import hashlib
import shutil
from pathlib import Path

import pytest
import torch

import toolbox
from tests.support import results, same_tensors, saved, train, write_coco
from toolbox import UserError
from toolbox.engine.hooks import EvalHook, Hook
from toolbox.registry import HOOKS

FOUR = {"runner.max_epochs": 4, "runner.last_phase": 2}


@HOOKS.register_module(force=True)
class Witness(Hook):
    """Records each batch, and can pull the plug."""

    batches = []  # noqa: RUF012
    stop_at = None

    def before_train_iter(self, runner, data_batch, **_):
        if runner.iter == Witness.stop_at:
            raise KeyboardInterrupt
        Witness.batches.append((runner.iter, hashlib.md5(data_batch.inputs["images"].numpy().tobytes()).digest()))


def snapshot(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def untimed(run):
    return [row | {"seconds": 0} for row in results(run.work_dir)]


@pytest.mark.parametrize("stop_at", [3, 6])
def test_a_resumed_run_is_the_same_run(shapes, monkeypatch, stop_at):
    """Pitfall 34, with dropout so that the random state matters."""
    options = FOUR | {
        "plugin_dir": "projects/example_plugin",
        "model.head.type": "DropoutHead",
        "custom_hooks": [{"type": "Witness"}, {"type": "BoxCountHook"}],
        "workflow": [("train", 1), ("val", 1)],
        "data.workers_per_gpu": 1,
    }
    monkeypatch.setattr(Witness, "batches", [])
    whole = train(shapes, options, work_dir="whole")
    expected, Witness.batches = Witness.batches, []
    monkeypatch.setattr(Witness, "stop_at", stop_at)
    with pytest.raises(KeyboardInterrupt):
        train(shapes, options, auto_resume=True)
    Witness.stop_at = None
    resumed = train(shapes, options | {"data.workers_per_gpu": 2}, auto_resume=True)

    assert sorted(set(Witness.batches)) == expected
    first, second = (saved(run.work_dir / "weights/last.pt") for run in (whole, resumed))
    assert same_tensors(first["weights"], second["weights"])
    assert same_tensors(first["training"]["model"], second["training"]["model"])
    assert first["training"]["hooks"]["BoxCountHook.0"] == second["training"]["hooks"]["BoxCountHook.0"]
    assert untimed(whole) == untimed(resumed)
    assert whole.metrics == resumed.metrics
    assert [folder.name for folder in Path("work_dirs").iterdir()] == ["demo"]


def test_resuming_from_an_epoch_number_sets_the_later_files_aside(shapes):
    first = train(shapes, FOUR)
    rows, last = untimed(first), (first.work_dir / "weights/last.pt").read_bytes()
    again = train(shapes, FOUR, resume_from=2)
    assert again.work_dir.resolve() == first.work_dir.resolve()
    assert untimed(again) == rows
    assert (again.work_dir / "superseded/last.pt").read_bytes() == last
    with pytest.raises(UserError, match="no checkpoint numbered 9. It has those of: 1, 2, 3, 4"):
        train(shapes, FOUR, resume_from=9)


def test_a_run_can_be_made_longer_elsewhere_at_another_rate(shapes, logged):
    first = train(shapes)
    before = snapshot(first.work_dir)
    options = {"runner.max_epochs": 4, "optimizer.lr": 1e-5}
    longer = train(shapes, options, resume_from=first.work_dir / "weights/last.pt", work_dir="longer")
    assert [row["epoch"] for row in results(longer.work_dir)] == ["1", "2", "3", "4"]
    assert 0 < float(results(longer.work_dir)[2]["lr"]) < 1e-5
    assert any("runner.max_epochs: 2 -> 4" in line for line in logged)
    assert any("planned afresh" in line for line in logged)
    assert snapshot(first.work_dir) == before


def test_what_would_be_another_experiment_is_refused_and_touches_nothing(shapes, tmp_path):
    run = train(shapes)
    before, last = snapshot(run.work_dir), run.work_dir / "weights/last.pt"
    other = write_coco(tmp_path / "other", {1: "cat"}, train=[[(1, (1, 1, 20, 20))]], val=[[(1, (1, 1, 20, 20))]])
    for data, options, flags, message in [
        (shapes, {"optimizer.lr": 0.5}, {"auto_resume": True}, "optimizer.lr: None -> 0.5"),
        (shapes, {"model.width": 0.25}, {"resume_from": last}, "model.width: 0.125 -> 0.25"),
        (other, {}, {"resume_from": last}, "trained on circle, square, triangle"),
        (shapes, {}, {"resume_from": run.checkpoint}, "weights only"),
        (shapes, {"runner.max_epochs": 1}, {"auto_resume": True}, "already done 2 epochs"),
        (shapes, {}, {"work_dir": run.work_dir}, "already holds a run"),
    ]:
        with pytest.raises(UserError, match=message):
            train(data, options, **flags)
    assert snapshot(run.work_dir) == before


def test_a_second_run_takes_a_new_folder_and_the_saved_config_repeats_the_first(shapes):
    first = train(shapes)
    before = snapshot(first.work_dir)
    second = toolbox.train(first.work_dir / "config.py", device="cpu")
    assert second.work_dir.name == "demo_2"
    assert snapshot(first.work_dir) == before
    assert same_tensors(saved(first.checkpoint)["weights"], saved(second.checkpoint)["weights"])


def test_auto_resume_of_a_finished_run_trains_no_further(shapes):
    first = train(shapes)
    weights = torch.load(first.checkpoint)["weights"]
    again = train(shapes, auto_resume=True)
    assert again.metrics == first.metrics
    assert same_tensors(saved(again.checkpoint)["weights"], weights)


@HOOKS.register_module(force=True)
class Scripted(Hook):
    scores = ()

    def after_train_epoch(self, runner):
        runner.metrics["mAP"] = Scripted.scores[runner.epoch]


def test_going_back_restores_the_best_of_the_earlier_epochs_and_survives_an_interrupt(shapes, monkeypatch):
    options = FOUR | {"custom_hooks": [{"type": "Scripted"}, {"type": "Witness"}]}
    monkeypatch.delattr(EvalHook, "after_train")  # which would find the true score
    monkeypatch.setattr(Scripted, "scores", [0.1, 0.5, 0.2, 0.6])
    assert train(shapes, options).metrics["mAP"] == 0.6
    Scripted.scores[3] = 0.3
    monkeypatch.setattr(Witness, "stop_at", 6)
    with pytest.raises(KeyboardInterrupt):
        train(shapes, options, resume_from=3)
    Witness.stop_at = None
    run = train(shapes, options, auto_resume=True)
    assert (run.work_dir.name, run.metrics["mAP"], saved(run.checkpoint)["meta"]["epoch"]) == ("demo", 0.5, 2)


def test_resuming_never_takes_over_another_experiments_folder(shapes, tmp_path):
    first = train(shapes)
    before, other = snapshot(first.work_dir), shutil.copytree(shapes, tmp_path / "other")
    with pytest.raises(UserError, match="has other data"):
        train(other, resume_from=1)
    assert train(shapes, {"optimizer.lr": 1e-5}, resume_from=1).work_dir.name == "demo_2"
    assert snapshot(first.work_dir) == before


def test_a_runs_own_config_resumes_it_and_unevaluated_epochs_give_the_last_weights(shapes):
    train(shapes, work_dir="mine")
    run = toolbox.train("mine/config.py", auto_resume=True, validate=False, cfg_options={"runner.max_epochs": 3})
    assert run.checkpoint.resolve() == Path("mine/weights/last.pt").resolve()
    assert len(results("mine")) == 3


def test_the_best_is_scored_again_when_the_val_split_has_changed(logged):
    image = [(1, (9, 9, 30, 30))]
    data = write_coco(Path("d"), {1: "a"}, train=[image] * 4, val=[image])
    run = train(data, {"runner.max_epochs": 1})
    best = saved(run.checkpoint)
    best["meta"]["metrics"]["mAP"] = 1
    torch.save(best, run.checkpoint)
    write_coco(data, {1: "a"}, val=[image, [(1, (50, 9, 30, 30))]])
    train(data, {"runner.max_epochs": 2}, auto_resume=True)
    assert any("The val split has changed" in line for line in logged)
    assert not [line for line in logged if "but scored" in line]


def test_a_recipes_frozen_stages_learn_when_they_get_no_weights(shapes):
    config, options = (
        "configs/finetune/yolox_nano.py",
        {"load_from": None, "model.width": 0.125, "runner.max_epochs": 1},
    )
    stem = "backbone.stem.unit.conv.weight"
    first = saved(train(shapes, options, config).checkpoint.with_name("last.pt"))["training"]
    run = train(shapes, options | {"runner.max_epochs": 2}, config, auto_resume=True)
    assert stem in first["parameters"]
    assert not torch.equal(first["model"][stem], saved(run.checkpoint.with_name("last.pt"))["training"]["model"][stem])
