"""Kills, signals, damaged files and full disks."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import toolbox
from tests.killing import finish, outcome, read_until, soak, start, survivors
from tests.support import DEMO, ROOT, TINY, results, saved, train
from toolbox import UserError
from toolbox.apis.training import train_here
from toolbox.config import load_config
from toolbox.engine import work_dir
from toolbox.engine.hooks import Hook
from toolbox.errors import DetboxError
from toolbox.registry import HOOKS


@pytest.fixture
def at():
    """Options that have `action(runner)` called before an iteration."""

    def options(iteration, action):
        @HOOKS.register_module(force=True)
        class Fault(Hook):
            def before_train_iter(self, runner, **_):
                if runner.iter == iteration and not done:
                    done.append(True)
                    action(runner)

        done = []
        return {"custom_hooks": [{"type": "Fault"}], "data.samples_per_gpu": 2, "runner.max_epochs": 3}

    return options


def fail(error):
    raise error


def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(shapes, tmp_path):
    soak(shapes, tmp_path, kills=2, epochs=16, processes=1)


@pytest.mark.parametrize(
    "length", [{}, {"runner.max_epochs": None, "runner.max_iters": 11}], ids=["epochs", "iterations"]
)
@pytest.mark.parametrize("iteration", [1, 7])
def test_ctrl_c_saves_within_an_epoch_and_the_run_goes_on_exactly(shapes, at, length, iteration, logged):
    more = length | {
        "workflow": [("train", 1 if not length else 4), ("val", 1)],
        "optimizer_config.cumulative_iters": 2,
    }
    more["data.image_weights"] = iteration > 1
    train(shapes, at(None, None) | more, work_dir="whole")
    options = at(iteration - 1, lambda _: signal.raise_signal(signal.SIGINT)) | more
    with pytest.raises(KeyboardInterrupt):
        train(shapes, options, work_dir="cut")
    assert f"Saved after iteration {iteration + 1}, in cut/weights/last.pt" in logged
    train(shapes, options, work_dir="cut", auto_resume=True)
    assert outcome("whole") == outcome("cut")


def test_sigterm_to_every_process_of_two_ranks_loses_no_step_and_leaves_none_behind(shapes):
    """The two jobs start together, which is pitfall 37."""
    options = ["runner.max_epochs=8", "data.workers_per_gpu=1"]
    whole = start(shapes, "whole", *options, processes=2)
    read_until(run := start(shapes, "cut", *options, processes=2), "Epoch 2/8")
    for process in (family := [run, *run.children(recursive=True)]):
        process.terminate()
    assert "Saved after iteration" in finish(run, 130)
    assert not survivors(family, 5)
    finish(start(shapes, "cut", *options, processes=2))
    finish(whole)
    assert outcome("whole") == outcome("cut")


def test_one_machines_ranks_listen_on_loopback_only_and_restart_after_a_worker_dies(shapes):
    options = ["runner.max_epochs=12", "data.workers_per_gpu=1", "evaluation=None"]
    read_until(run := start(shapes, "run", *options, processes=2, MAX_RESTARTS="1"), "Epoch 3/12")
    family = run.children(recursive=True)
    listening = [c.laddr.ip for process in (run, *family) for c in process.net_connections() if c.status == "LISTEN"]
    assert set(listening) <= {"127.0.0.1", "::1"}
    family[-1].kill()
    assert "A loader worker died" in read_until(run, "starts again")
    assert not survivors(family, 5)
    assert "Resuming from" in finish(run)
    assert [int(row["epoch"]) for row in results("run")] == list(range(1, 13))


@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: data[:99_999] + b"x" * 9 + data[100_008:]])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(shapes, at, damage, logged):
    options = at(7, lambda _: fail(KeyboardInterrupt)) | {"checkpoint_config.iters": 1}
    with pytest.raises(KeyboardInterrupt):
        train(shapes, options, work_dir="run")
    (last := Path("run/weights/last.pt")).write_bytes(damage(last.read_bytes()))
    train(shapes, options, work_dir="run", auto_resume=True)
    assert any("last.pt is damaged, so the run goes on from previous.pt" in line for line in logged)
    assert any("after epoch 1 and 2 iterations" in line for line in logged)
    assert outcome("run") == outcome(train(shapes, options).work_dir)


@pytest.mark.parametrize("stage", ["after_train_iter", "after_train_epoch"])
def test_a_signal_at_the_very_end_is_answered_and_changes_nothing(shapes, stage):
    class Stop(Hook):
        pass

    setattr(Stop, stage, lambda _, runner, **__: runner.iter >= 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        train_here(load_config(DEMO, TINY | {"work_dir": "cut"}, shapes), device="cpu", extra_hooks=[Stop()])
    assert outcome(train(shapes, work_dir="cut", auto_resume=True).work_dir) == outcome(train(shapes).work_dir)


def test_a_restart_before_a_folder_was_taken_leaves_other_runs_alone(shapes, monkeypatch):
    first = train(shapes, {"runner.max_epochs": 1})
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    assert train(shapes, {"runner.max_epochs": 1}).work_dir != first.work_dir


def test_a_save_is_due_by_the_clock(shapes, at):
    with pytest.raises(KeyboardInterrupt):
        train(shapes, at(2, lambda _: fail(KeyboardInterrupt)) | {"checkpoint_config.minutes": 1e-9}, work_dir="run")
    assert saved("run/weights/last.pt")["meta"]["position"] == 2


def test_on_a_full_disk_the_last_checkpoint_survives_and_the_cause_is_named(shapes, at, monkeypatch):
    def half_written(path, data):
        with path.open("wb") as file:
            file.write(data[:999])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(runner):
        runner.call_hook("settle")
        monkeypatch.setattr(Path, "write_bytes", half_written)

    with pytest.raises(DetboxError, match="Cannot write to run: No space left on device"):
        train(shapes, at(5, fill), work_dir="run")
    assert saved("run/weights/last.pt")["meta"]["epoch"] == 1
    assert not list(Path("run").rglob("*.tmp"))


def test_out_of_memory_says_what_to_set(shapes, at):
    with pytest.raises(DetboxError, match="data.samples_per_gpu=1 optimizer_config.cumulative_iters=2"):
        train(shapes, at(1, lambda _: fail(torch.OutOfMemoryError("CUDA out of memory"))))


def test_a_second_run_on_a_live_work_directory_is_refused(shapes, at, monkeypatch):
    def second(_):
        with pytest.raises(UserError, match="Another run is using run"):
            train(shapes, options, work_dir="run", auto_resume=True)
        refused.append(True)

    monkeypatch.setattr(work_dir, "_LOCK_SECONDS", 0.1)
    options, refused = at(5, second), []
    assert len(results(train(shapes, options, work_dir="run").work_dir)) == 3
    assert refused


@pytest.mark.parametrize("version", sorted(path.name for path in (ROOT / "tests/fixtures").iterdir()))
def test_a_work_directory_of_each_format_version_opens_resumes_and_predicts(version):
    shutil.copytree(ROOT / "tests/fixtures" / version, ".", dirs_exist_ok=True)
    assert f"format_{saved('run/weights/last.pt')['version']}" == version
    (found,) = toolbox.Predictor("run/weights/best.pt", 0, "cpu")("data/val/0001.jpg")
    assert found.scores[:5] == pytest.approx(saved("scores.pt"), rel=1e-3)
    before, options = results("run"), {"runner.max_epochs": 3, "report": None}
    run = toolbox.train(
        "run/config.py", "data", work_dir="run", resume_from="run/weights/last.pt", device="cpu", cfg_options=options
    )
    assert [row["loss"] for row in results(run.work_dir)][: len(before)] == [row["loss"] for row in before]
    assert len(results(run.work_dir)) == 3


def test_the_slurm_script_starts_one_launcher_on_each_machine(tmp_path):
    stubs = {
        "srun": 'echo "$@"; while [[ $1 == --* ]]; do shift; done; '
        'SLURM_JOB_NUM_NODES=2 SLURM_NODEID=1 SLURM_JOB_ID=7 "$@"',
        "scontrol": "printf 'first\\nsecond\\n'",
        "python3": 'echo "$NNODES $NODE_RANK $MASTER_ADDR $PORT"; printf "[%s]" "$@"',
    }
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "VIRTUAL_ENV": "x", "NODES": "2"}
    said = subprocess.check_output(
        [ROOT / "tools/slurm_train.sh", "gpu", "job", "a b.py", "$out"], env=variables, text=True
    )
    assert all(
        part in said for part in ("--nodes=2", "2 1 first 20007", "[a b.py]", "[--work-dir][$out][--auto-resume]")
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs the proportional set size")
def test_memory_stays_flat_with_four_workers(tmp_path):
    """Pitfall 33. Without the libraries' pages, whose share moves as other tests start and end."""
    code = "import pathlib, tests.growing as g; print(*g.memory_by_epoch(pathlib.Path('data'), 3000, 4, 'Pss_Anon'))"
    said = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)})
    _, second, _, last = map(int, said.splitlines()[-1].split())
    assert last < 1.02 * second
