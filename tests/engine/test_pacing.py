"""`runner.max_minutes`, against a clock that only the test's hooks move."""

import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import DEMO, results, train
from toolbox import UserError
from toolbox.apis import training
from toolbox.config import load_config
from toolbox.engine import detection, runner
from toolbox.engine.hooks import Hook, evaluating, pacing, saving
from toolbox.engine.policies import Linear
from toolbox.registry import HOOKS
from toolbox.structures.schedule import TimedSchedule


@pytest.fixture
def clock(monkeypatch):
    """A step takes `step(iteration)` seconds, and detecting takes `image` for each image."""
    clock = SimpleNamespace(now=1000.0, step=lambda _: 1, image=0.4, steps=[])
    for module in (training, runner, detection, evaluating, pacing):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now, perf_counter=lambda: clock.now))
    monkeypatch.setattr(saving, "time", SimpleNamespace(perf_counter=lambda: 0))  # it writes while steps go on

    class Detect(detection.Detect):
        def __call__(self, batch, observe):
            clock.now += clock.image * len(batch)
            return super().__call__(batch, observe)

    @HOOKS.register_module(force=True)
    class Tick(Hook):
        def before_train_iter(self, runner, **_):
            clock.steps.append(
                (clock.now - 1000, runner.optimizer.param_groups[0]["lr"], runner.progress.last_phase > 0)
            )
            clock.now += clock.step(runner.iter)

    monkeypatch.setattr(detection, "Detect", Detect)
    return clock


def timed(data, minutes, options=None, **flags):
    length = {"runner.max_epochs": None, "runner.max_minutes": minutes, "custom_hooks": [{"type": "Tick"}]}
    return train(data, length | {"data.samples_per_gpu": 1, "data.input_size": 64} | (options or {}), **flags)


@pytest.mark.parametrize(
    ("step", "image", "options"),
    [
        (lambda i: 1, 0.4, {}),
        (lambda i: 15 if i == 0 else 0.5 + i / 40, 0.4, {"data.workers_per_gpu": 1}),
        (lambda i: 2 if i < 15 else 0.7, 3, {"optimizer_config.cumulative_iters": 2}),
    ],
    ids=["steady", "warms up, then slows down", "speeds up, with a slow validation"],
)
def test_the_whole_schedule_fits_the_time(shapes, clock, step, image, options):
    clock.step, clock.image = step, image
    run = timed(shapes, 1.5, options)
    assert clock.now - 1000 == pytest.approx(90, rel=0.05)
    assert results(run.work_dir)[-1]["mAP"]
    _, rates, last_phase = zip(*clock.steps, strict=True)
    peak = rates.index(max(rates))
    assert 0 < peak < len(rates) / 4
    assert all(a >= b for a, b in itertools.pairwise(rates[peak:]))
    assert rates[-1] < 0.15 * rates[peak]
    assert list(last_phase) == sorted(last_phase)
    assert 0.08 < sum(last_phase) / len(last_phase) < 0.4


@pytest.mark.parametrize("slow", [[20, 20], [26, 26], [12, 12, 12, 12]])
def test_slow_first_steps_neither_end_the_run_nor_skip_its_schedule(shapes, clock, slow):
    clock.step = lambda i: slow[i] if i < len(slow) else 0.5
    timed(shapes, 1.25, {"lr_config.warmup": 0.3})
    assert clock.now - 1000 == pytest.approx(75, rel=0.05)
    _, rates, last_phase = zip(*clock.steps[len(slow) + 1 :], strict=True)
    assert 2 < rates.index(max(rates)) < len(rates) / 2
    assert sum(last_phase) < len(last_phase) / 4


def test_an_epoch_longer_than_the_time_is_cut_short_and_validated(shapes, clock, logged):
    clock.step = lambda _: 10
    rows = results(timed(shapes, 1.1).work_dir)
    assert [bool(row["mAP"]) for row in rows] == [True]
    assert len(clock.steps) == 6
    assert any("Only 6 iterations" in line for line in logged)


def test_a_resumed_run_takes_only_the_time_that_is_left(shapes, clock):
    def interrupt(iteration):
        if iteration == 20:
            raise KeyboardInterrupt
        return 1

    clock.step = interrupt
    with pytest.raises(KeyboardInterrupt):
        timed(shapes, 1)
    spent, rate = float(results("work_dirs/demo")[-1]["seconds"]), clock.steps[16][1]
    clock.step, clock.now, clock.steps = lambda _: 1, 5000, []
    timed(shapes, 1, auto_resume=True)
    assert clock.now - 5000 + spent == pytest.approx(60, rel=0.05)
    assert clock.steps[0][1] == pytest.approx(rate, rel=0.15)

    clock.steps = []
    timed(shapes, 1, auto_resume=True)
    assert not clock.steps
    assert float(results(timed(shapes, 1.5, auto_resume=True).work_dir)[-1]["seconds"]) == pytest.approx(90, rel=0.05)


def test_too_little_time_is_refused_before_a_folder_is_taken(shapes):
    with pytest.raises(UserError, match="leaves no time to train"):
        train(shapes, {"runner.max_epochs": None, "runner.max_minutes": 1}, began=time.time() - 60)
    assert not Path("work_dirs").exists()


def test_one_length_replaces_an_inherited_other_and_two_are_refused(shapes):
    Path("timed.py").write_text(f"_base_ = {DEMO!r}\nrunner = dict(max_minutes=5)")
    assert "max_epochs" not in load_config("timed.py").runner
    assert "max_minutes" not in load_config("timed.py", {"runner.max_epochs": 3}).runner
    with pytest.raises(UserError, match="both set the run's length"):
        load_config(DEMO, {"runner.max_epochs": 3, "runner.max_minutes": 5})
    Path("both.py").write_text(f"_base_ = {DEMO!r}\nrunner = dict(max_minutes=5, max_epochs=2)")
    with pytest.raises(UserError, match="needs one length"):
        training.train("both.py", shapes)


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(100, 5000)), min_size=1, max_size=20))
def test_replanning_never_makes_the_rate_jump(moves):
    schedule, policy, iteration = TimedSchedule(10, 0.2), Linear(warmup=0.1), 0
    for steps, left in moves:
        iteration += steps
        before = schedule.fraction(iteration), policy.factor(iteration, schedule)
        schedule.replan(iteration, left, before[0])
        assert schedule.fraction(iteration) == pytest.approx(before[0], abs=1e-9)
        assert policy.factor(iteration, schedule) == pytest.approx(before[1], abs=1e-6)
