"""Searching for settings, and comparing runs."""

import csv
from pathlib import Path

import pytest
from PIL import Image

import toolbox
from tests.support import DEMO, TINY, train
from toolbox import UserError
from toolbox.apis.comparing import compare
from toolbox.apis.tuning import tune
from toolbox.config import load_config
from toolbox.config.space import Choices, Range, default_space, parse_space
from toolbox.engine.hooks import Hook
from toolbox.evaluation.metric import Metric, Scores
from toolbox.registry import HOOKS, METRICS

FLIP = "data.train.pipeline.flip.prob"
OPTIONS = TINY | {"evaluation": {"metric": "bowl", "save_best": "mine", "interval": 1}, "data.samples_per_gpu": 8}
OPTIONS |= {"custom_hooks": [{"type": "Peek"}], "log_config.tensorboard": False, "model.depth": 0.1}


@HOOKS.register_module(force=True)
class Peek(Hook):
    flip, runs, stop_at = 0, 0, None

    def before_train(self, runner):
        Peek.flip, Peek.runs = runner.cfg.data.train.pipeline.flip.prob, Peek.runs + 1
        if Peek.runs == Peek.stop_at:
            raise KeyboardInterrupt


@METRICS.register_module("bowl", force=True)
class Bowl(Metric):
    main_key = "mine"

    def compute(self):
        return Scores({"mine": 1 - abs(Peek.flip - 0.7)})


def rows_of(file):
    with Path(file).open(encoding="utf-8-sig") as lines:
        return list(csv.DictReader(lines))


def test_a_search_resumes_prunes_and_leaves_a_config_that_repeats_its_best(shapes, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setattr(Peek, "stop_at", Peek.runs + 3)
    arguments = {"search": [f"{FLIP}=0..1", "optimizer.betas=[[0.9,0.99],[0.8,0.9]]"], "trials": 7, "device": "cpu"}
    with pytest.raises(KeyboardInterrupt):
        tune(DEMO, shapes, cfg_options=OPTIONS, **arguments)
    before = rows_of("work_dirs/demo_tune/tune.csv")
    best = tune(DEMO, shapes, cfg_options=OPTIONS, auto_resume=True, **arguments)
    rows = rows_of(best.with_name("tune.csv"))
    assert (len(before), rows[:2], [row["trial"] for row in rows]) == (2, before, list("1234567"))
    assert (rows[0][FLIP], len({row[FLIP] for row in rows})) == ("0.5", 7)
    assert {row["state"] for row in rows} == {"complete", "pruned"}
    assert len(list(best.parent.glob("trials/*/weights"))) == 1
    assert Image.open(best.with_name("tune.png")).width > 600
    assert toolbox.train(best, device="cpu").metrics["mine"] == pytest.approx(max(float(row["mine"]) for row in rows))
    with pytest.raises(UserError, match=r"another search.*seed"):
        tune(DEMO, shapes, cfg_options=OPTIONS | {"seed": 1}, work_dir=best.parent, **arguments)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (f"{FLIP}=0..2.5", "flip.prob cannot be 2.5"),
        ("optimizer.momentun=0.1..0.9", "not a setting"),
        *((f"{FLIP}={text}", "--search cannot read") for text in ("0.5", "1..0", "0..1:log", "a..b", "[1]", "[1,")),
    ],
)
def test_a_mistaken_search_is_refused_before_any_trial(shapes, option, message):
    pytest.importorskip("optuna")
    with pytest.raises(UserError, match=message):
        tune(DEMO, shapes, search=[option])
    assert not Path("work_dirs").exists()


def test_ranges_are_whole_only_where_the_setting_is():
    space = parse_space(["a=4..16", "b=1..3", "c=0..1", "d = 1e-4 .. 1e-2 : LOG", "e=[x, None]"], {"b": 1.5})
    assert [getattr(values, "is_whole", None) for values in space.values()] == [True, False, False, False, None]
    assert (space["d"], space["e"]) == (Range(1e-4, 1e-2, log=True), Choices(("x", None)))
    assert default_space(load_config(DEMO).tree())["auto_scale_lr.base_lr"] == Range(2e-3, 5e-2, log=True)


def test_runs_are_compared_by_their_scores_and_by_what_differs(shapes, logged):
    first = train(shapes, work_dir="a/=run")
    train(shapes, {"data.train.pipeline.flip.prob": 0, "runner.max_epochs": 1}, work_dir="b/=run", validate=False)
    resaved = Path("a/=run/results.csv")
    resaved.write_text(resaved.read_text().replace(",", ";").replace(".", ",") + "\n\n", "utf-8-sig")
    rows = rows_of(compare(["a/=run", "b/=run"], "out") / "compare.csv")
    assert list(rows[0])[-3:] == ["seconds", FLIP, "runner.max_epochs"]
    assert [(row["run"], row["epochs"], row[FLIP]) for row in rows] == [("a/=run", "2", "0.5"), ("b/=run", "1", "0")]
    assert (float(rows[0]["mAP"]), rows[1]["mAP"]) == (pytest.approx(first.metrics["mAP"]), "")
    assert Path("out/compare.png").exists()
    assert any(FLIP in line and "| b/=run" in line for line in logged)
    with pytest.raises(UserError, match="holds no run"):
        compare(["a"])
