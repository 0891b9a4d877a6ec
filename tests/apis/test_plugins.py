import json
import re
from pathlib import Path

import pytest
import torch

import toolbox
from tests.support import TINY, command, results, saved, train
from toolbox import UserError
from toolbox.config import import_plugins
from toolbox.config.tree import as_source

PLUGIN = """
from toolbox.models.yolox import YOLOXHead
from toolbox.registry import MODELS, PIPELINES

@MODELS.register_module()
class OwnHead(YOLOXHead):
    pass

@PIPELINES.register_module()
class Invert:
    def __call__(self, sample, context):
        sample.image = 255 - sample.image
        return sample
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    "option",
    [
        {"model.backbone.type": "PlainBackbone"},
        {"model.head.type": "DropoutHead", "model.head.dropout": 0.5},
        {"model.head.box_loss.type": "GIoULoss"},
        {"data.train.pipeline.cutout.type": "Cutout"},
        {"optimizer_config.type": "CentredStep"},
    ],
)
def test_each_part_of_the_example_plugin_changes_the_run(shapes, option):
    options = {"plugin_dir": "projects/example_plugin"}
    plain, changed = (train(shapes, options | extra, validate=False) for extra in ({}, option))
    assert results(plain.work_dir)[-1]["loss"] != results(changed.work_dir)[-1]["loss"]
    assert saved(changed.checkpoint)["plugins"] == ["projects/example_plugin"]


def test_a_checkpoint_finds_a_shipped_plugin_by_itself(shapes):
    options = {"plugin_dir": "projects/example_plugin", "model.backbone.type": "PlainBackbone"}
    run = train(shapes, options | {"custom_hooks": [{"type": "BoxCountHook"}]})
    assert "boxes so far" in (run.work_dir / "train.log").read_text()
    assert command("tools/predict.py", run.checkpoint, shapes / "val").returncode == 0


def test_a_users_plugin_serves_every_command_from_another_directory(shapes, tmp_path):
    """Pitfall 4, with loader workers that are spawned as on Windows."""
    write("mine/own_parts/parts.py", PLUGIN)
    write("mine/spawning.py", "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)")
    settings = {
        "_base_": "configs/demo.py",
        "plugin": True,
        "plugin_dir": ["own_parts/", "spawning.py"],
        "model": {"head": {"type": "OwnHead"}},
        "data": {"root": str(shapes), "input_size": 64, "train": {"pipeline": {"invert": {"type": "Invert"}}}},
        "runner": {"max_epochs": 1},
    }
    write("mine/own.py", as_source(settings))
    options = ["--no-validate", "--cfg-options", "data.workers_per_gpu=1"]
    assert command("tools/train.py", "mine/own.py", *options).returncode == 0
    last = tmp_path / "work_dirs/own/weights/last.pt"
    assert command("tools/test.py", tmp_path / "work_dirs/own/config.py", last, cwd="mine/own_parts").returncode == 0
    with pytest.raises(UserError, match=r"'OwnHead' is not a registered.*--plugin-dir"):
        toolbox.Predictor(last)  # the checkpoint's word is not enough to import a plugin
    assert command("tools/predict.py", last, shapes / "val", "--plugin-dir", "mine/own_parts").returncode == 0
    assert len(json.loads(Path("predictions/predictions.json").read_text())) == 5


def test_a_plugin_is_imported_once_however_it_is_named(tmp_path):
    write("counted_plugin/__init__.py", "open('imports', 'a').write('x')")
    import_plugins(["counted_plugin", "./counted_plugin/", tmp_path / "counted_plugin"])
    assert Path("imports").read_text() == "x"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("needs_more", "\nimport not_installed", r"__init__.py, line 2: ModuleNotFoundError: .*not_installed"),
        ("bad_syntax", "def f(:", r"__init__.py, line 1: SyntaxError"),
        ("json", "", r"name of another Python module"),
    ],
)
def test_a_broken_plugin_shows_its_own_error(shapes, name, text, message):
    write(f"{name}/__init__.py", text)
    with pytest.raises(UserError, match=message):
        toolbox.train("configs/demo.py", shapes, cfg_options=TINY | {"plugin_dir": name})


@pytest.mark.parametrize("where", ["model", "pipeline"])
def test_a_checkpoint_cannot_name_code_to_run(shapes, where):
    content = saved(train(shapes, {"runner.max_epochs": 1}, validate=False).checkpoint)
    spec = {"type": "os.makedirs", "name": "ran"}
    if where == "model":
        content["model"]["head"]["box_loss"] = spec
    else:
        content["preprocessing"]["pipeline"] = [spec]
    torch.save(content, "altered.pt")
    with pytest.raises(UserError, match=re.escape("'os.makedirs' is not a registered")):
        toolbox.Predictor("altered.pt")
    assert not Path("ran").exists()


def test_a_plugin_may_import_itself_by_its_full_name(tmp_path):
    write("my_projects/full_plugin/__init__.py", "from my_projects.full_plugin.part import *")
    write("my_projects/full_plugin/part.py", "open('imports', 'a').write('x')")
    import_plugins(tmp_path / "my_projects/full_plugin")
    assert Path("imports").read_text() == "x"
