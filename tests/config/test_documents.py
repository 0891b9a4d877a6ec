"""Configs in YAML and JSON, and those of other toolboxes."""

from pathlib import Path

import pytest

from tests.support import DEMO, write_files
from toolbox import UserError
from toolbox.config import load_config

YAML = f"_base_: {DEMO}\noptimizer: {{lr: 1e-3}}\nseed: 1\ndata:\n  classes: [no, on, 010, 1:30]\n  progressive: None\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_defaults_files_of_any_kind_and_overrides_merge_in_that_order(encoding):
    Path("a.YML").write_text(YAML, encoding, newline="\r\n")
    Path("b.json").write_text('{"_base_": "a.YML", "seed": 2, "runner": {"max_iters": 5}}', encoding)
    Path("c.py").write_text("_base_ = 'b.json'\nprecision = 'bf16'")
    cfg = load_config("c.py", {"precision": "fp32"})
    assert (cfg.optimizer.lr, cfg.seed, cfg.precision, cfg.log_level) == (1e-3, 2, "fp32", "INFO")
    assert (cfg.data.classes, cfg.data.progressive, "max_epochs" in cfg.runner) == (
        ("no", "on", "010", "1:30"),
        None,
        False,
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", YAML + "sead: 3", "Did you mean 'seed'"),
        ("a.yaml", YAML + "runner: {max_epoch: 3}", "Did you mean 'max_epochs'"),
        ("a.yaml", YAML + "seed: 3", "`seed` stands twice"),
        ("a.yaml", YAML + "ema:", "line 7: `ema` has no value"),
        ("a.yaml", YAML + "ema: {1: 2}", "ema.1 is not a setting"),
        ("a.yaml", YAML.replace("_base_", "_base"), "Did you mean '_base_'"),
        ("a.py", "_base_ = './faster-rcnn_r50_fpn_1x_coco.py'", "MMDetection.*docs/migrating.md"),
        ("a.py", f"_base_ = '{DEMO}'\ndata = dict(ann_file='a.json')", "data.ann_file is not a setting"),
        ("a.yaml", YAML + "ema: [", "Cannot read .*a.yaml.*line 7"),
        ("a.yaml", "ema: !!python/name:os.getcwd", "Cannot read"),
        ("a.yaml", "ema: &a [*a, *a]", "over a million"),
        ("a.json", '{"seed": 1,}', "Cannot read .*a.json"),
        ("a.json", "[]", "must hold a mapping"),
        ("a.yaml", "_BASE_: ../Base-RCNN-FPN.yaml\nMODEL:\n  MASK_ON: False", "Detectron2.*docs/migrating.md"),
        ("a.py", "_base_ = ['../_base_/models/retinanet_r50_fpn.py']", "MMDetection.*docs/migrating.md"),
        ("a.py", "model = dict(type='RetinaNet', bbox_head=dict(num_classes=3))", "MMDetection.*docs/migrating.md"),
        ("a.py", "from yolox.exp import Exp as Base\nclass Exp(Base): pass", "YOLOX.*docs/migrating.md"),
        ("a.yaml", "nc: 80\ndepth_multiple: 0.33", "YOLOv5.*docs/migrating.md"),
        ("a.yaml", "train: images/train\nnames: [cat]", "describes a data set.*--data"),
    ],
)
def test_a_mistake_or_another_toolboxs_config_is_named(name, text, message):
    with pytest.raises(UserError, match=message):
        load_config(write_files(".", {name: text}) / name)


def test_a_size_of_another_form_replaces_the_inherited_one():
    assert load_config(DEMO, {"data.input_size": {"short": 64, "long": 99}}).data.input_size == {
        "short": 64,
        "long": 99,
    }
