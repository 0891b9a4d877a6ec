import json
import sys
from pathlib import Path

import pytest

from tests.support import results, train
from toolbox import UserError
from toolbox.engine import trackers


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(monkeypatch, tmp_path):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    for name, value in {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))


def test_a_resumed_run_goes_on_with_its_mlflow_record_and_a_branch_has_its_own(shapes, logged):
    mlflow = pytest.importorskip("mlflow")
    options = {"log_config.mlflow": True}
    train(shapes, options | {"runner.max_epochs": 1})
    run = train(shapes, options, auto_resume=True)
    train(
        shapes, options | {"runner.max_epochs": 3}, resume_from="work_dirs/demo/weights/last.pt", work_dir="work_dirs/b"
    )
    assert not [line for line in logged if "failed" in line]
    client = mlflow.MlflowClient(f"sqlite:///{Path('work_dirs/mlflow.db').resolve()}")
    records = {r.info.run_name: r for r in client.search_runs(client.get_experiment_by_name("detbox").experiment_id)}
    assert (sorted(records), records["demo"].info.status) == (["b", "demo"], "FINISHED")
    assert records["demo"].data.params["optimizer.type"] == "Muon"
    losses = [
        (point.step, point.value) for point in client.get_metric_history(records["demo"].info.run_id, "train/loss")
    ]
    assert losses == [(2 * int(row["epoch"]), pytest.approx(float(row["loss"]))) for row in results(run.work_dir)]


def test_a_resumed_run_keeps_its_wandb_id(shapes, logged):
    wandb = pytest.importorskip("wandb")
    options = {"log_config.wandb": {"mode": "offline"}}
    try:
        train(shapes, options | {"runner.max_epochs": 1})
        folder = train(shapes, options, auto_resume=True).work_dir
    finally:
        wandb.teardown()
    assert not [line for line in logged if "failed" in line]
    files = list(folder.glob("wandb/offline-run-*/*.wandb"))
    assert [file.stem for file in files] == [f"run-{json.loads((folder / 'trackers.json').read_text())['wandb']}"] * 2
    assert all(b"val/mAP" in file.read_bytes() for file in files)


@pytest.mark.parametrize("method", ["__init__", "scalars", "close"])
def test_a_failing_tracker_is_reported_once_and_the_run_goes_on(shapes, monkeypatch, logged, method):
    monkeypatch.setattr(trackers.TensorBoard, method, lambda *_: 1 / 0)
    assert train(shapes).checkpoint.exists()
    assert sum("Logging to TensorBoard failed" in line for line in logged) == 1


def test_a_missing_extra_is_named_before_the_run_starts(shapes, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match="pip install wandb"):
        train(shapes, {"log_config.wandb": True})
    assert not Path("work_dirs").exists()
