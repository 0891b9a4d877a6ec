import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import toolbox
from tests.support import ROOT, train
from toolbox import UserError
from toolbox.apis import exporting
from toolbox.cli import main
from toolbox.errors import DetboxError
from toolbox.extras import import_extra

NANO = "configs/yolox/yolox_nano_coco.py"


@pytest.fixture(scope="module")
def nano(nano_weights, tmp_path_factory):
    return toolbox.export(nano_weights, out=tmp_path_factory.mktemp("export") / "best.onnx")


def assert_same(ours, theirs, least=1):
    for own, other in zip(ours, theirs, strict=True):
        assert own.names == other.names
        assert other.boxes == pytest.approx(own.boxes, abs=0.1)
        assert other.scores == pytest.approx(own.scores, abs=1e-3)
    assert sum(map(len, ours)) >= least


def test_a_wide_a_tall_and_an_empty_image_give_pytorchs_boxes_at_any_batch_size(nano, nano_weights, shared):
    """Pitfall 42."""
    wide = Image.open(shared / "coco_50/val2017/000000397133.jpg")
    pictures = [wide, wide.crop((330, 0, 560, 427)), Image.new("RGB", (300, 300))]
    expected = toolbox.Predictor(nano_weights, device="cpu")(pictures)
    assert [bool(len(found)) for found in expected] == [True, True, False]
    for batch_size in (1, 3):
        assert_same(expected, toolbox.Predictor(nano, batch_size=batch_size)(pictures))


def test_the_lines_in_the_docs_run_an_export_with_onnxruntime_alone(nano, shared):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    shutil.copy(nano, "best.onnx")
    shutil.copy(shared / "coco_50/val2017/000000397133.jpg", "photo.jpg")
    (expected,), scope = toolbox.Predictor(nano)("photo.jpg"), {}
    exec(code, scope)
    assert len(list(filter(None, code.splitlines()))) <= 10
    assert [name for name, _, _ in scope["found"]] == expected.names != []
    assert np.array([box for *_, box in scope["found"]]) == pytest.approx(expected.boxes, abs=0.1)
    assert str(ROOT).encode() not in nano.read_bytes()


def test_the_test_command_scores_an_export_as_pytorch(nano, shared):
    assert (
        main(
            [
                "test",
                NANO,
                str(nano),
                "--data",
                str(shared / "coco_50"),
                "--work-dir",
                "out",
                "--cfg-options",
                "report=None",
            ]
        )
        == 0
    )
    assert json.loads(Path("out/metrics.json").read_text())["mAP"] == pytest.approx(0.3237, abs=0.002)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ("configs/finetune/faster_rcnn_r18.py", {}),
        ("configs/finetune/retinanet_r18.py", {"format": "openvino", "raw": True}),
        ("projects/configs/fcos/r18.py", {}),
    ],
)
def test_the_detectors_with_a_pyramid_export_for_any_shape_and_take_tta(config, flags, shapes, logged):
    if "faster_rcnn" in config and torch.__version__ < (2, 7):
        pytest.skip("the exporter of torch 2.6 fails on it, as the docs say")
    options = {
        "model.backbone": {"name": "test_resnet", "pretrained": False, "frozen_stages": 0},
        "model.norm_eval": False,
    }
    options |= {
        "model.neck.channels": 64,
        "runner.max_epochs": 6,
        "evaluation.interval": "end",
        "test_cfg.max_per_img": 5,
    }
    data = shutil.copytree(shapes, Path("unsplit"), ignore=shutil.ignore_patterns("*val*"))
    run = train(data, options, config)
    exported = toolbox.export(run.checkpoint, **flags)
    pictures = [Image.open(shapes / "val/0001.jpg"), Image.open(shapes / "val/0002.jpg").crop((0, 0, 90, 212))]
    ours, theirs = (toolbox.Predictor(file, 0.001, "cpu")(pictures) for file in (run.checkpoint, exported))
    assert_same(ours, theirs, 6)
    assert len(toolbox.Predictor(run.checkpoint, 0.001, "cpu", tta=True)(pictures[0])[0]) == 5
    with pytest.raises(UserError, match="precision that it was made in"):
        toolbox.Predictor(exported, precision="bf16")
    same = {"report": None, "test_cfg.max_per_img": 5}
    scores = (toolbox.evaluate(config, file, data, cfg_options=same) for file in (run.checkpoint, exported))
    assert next(scores) == pytest.approx(next(scores), abs=0.02)
    assert sum("the one that this run made is used" in line for line in logged) >= 2


def test_int8_reports_its_cost_is_smaller_and_reports_to_nobody(shared, logged):
    file = toolbox.export(shared / "weights/yolov5n.pt", out="small.xml", int8=True, data=shared / "coco_50")
    (change,) = (float(line.split()[4]) for line in logged if line.startswith("INT8 changes"))
    assert change > -0.02
    assert file.with_suffix(".bin").stat().st_size < 3e6
    assert sys.modules["openvino_telemetry"] is None
    file.with_suffix(".bin").unlink()
    with pytest.raises(UserError, match="small.bin, are not beside it"):
        toolbox.Predictor(file)


def test_an_export_whose_boxes_differ_is_not_written(nano, nano_weights, monkeypatch):
    graph = import_extra("onnx").load(nano)
    bias = next(tensor for tensor in graph.graph.initializer if "box_outputs.0.bias" in tensor.name)
    bias.raw_data = (np.frombuffer(bias.raw_data, "f4") + 0.2).tobytes()
    monkeypatch.setattr(exporting, "to_onnx", lambda *_: graph)
    with pytest.raises(DetboxError, match="of PyTorch's boxes, so out/model.onnx was not written"):
        toolbox.export(nano_weights, out="out/model.onnx")
    assert not list(Path("out").iterdir())


def test_a_damaged_export_and_a_missing_library_are_named(nano, nano_weights, monkeypatch):
    Path("cut.onnx").write_bytes(nano.read_bytes()[:9999])
    with pytest.raises(UserError, match="cut.onnx: it is damaged"):
        toolbox.Predictor("cut.onnx")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match="Run: pip install onnxscript openvino nncf"):
        toolbox.export(nano_weights, "openvino", int8=True)
