import copy
import math
from pathlib import Path

import pytest

from tests.support import ROOT
from toolbox import UserError
from toolbox.cli import main
from toolbox.config import Config, declare_setting, load_config, settings
from toolbox.registry import check_arguments

NANO = "configs/finetune/yolox_nano.py"
SHIPPED = sorted(
    path.relative_to(ROOT).as_posix() for path in ROOT.glob("configs/**/*.py") if "_base_" not in path.parts
)


def child(text, name="child.py", base=NANO):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"_base_ = {base!r}\n{text}\n", encoding="utf-8")
    return name


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_config_fits_the_components_it_names_and_prints_as_itself(name):
    cfg = load_config(name)
    check_arguments(Config, cfg.tree(), nested=True)
    Path("again.py").write_text(cfg.source())
    assert load_config("again.py").tree() == cfg.tree()


def test_a_child_changes_only_what_it_names():
    cfg = load_config(child("data = dict(train=dict(pipeline=dict(flip=dict(prob=0))))"))
    assert cfg.data.train.pipeline.flip == {"type": "RandomFlip", "prob": 0}
    assert cfg.data.input_size == 416


def test_bases_are_found_beside_the_file_and_the_later_one_wins():
    Path("mine").mkdir()
    Path("mine/seed.py").write_text("seed = 7\ndata = dict(input_size=320)")
    cfg = load_config(child("", "mine/child.py", [NANO, "seed.py"]))
    assert (cfg.seed, cfg.data.input_size, cfg.model.width) == (7, 320, 0.25)


def test_a_dict_is_replaced_when_its_type_changes_or_it_says_so():
    cfg = load_config(child("optimizer = dict(type='SGD', lr=0.1)\nema = dict(_delete_=True, ramp=5)"))
    assert cfg.optimizer == {"type": "SGD", "lr": 0.1}
    assert cfg.ema == {"ramp": 5}


def test_a_child_can_read_and_edit_its_base():
    cfg = load_config(child("data = dict(test_size={{_base_.data.input_size}} * 2)\n_base_.model.width = 0.75"))
    assert (cfg.data.test_size, cfg.model.width) == (832, 0.75)


def test_a_file_from_windows_and_values_that_python_prints_oddly_survive():
    text = f"from pathlib import Path\r\n_base_ = {NANO!r}\r\ndata = dict(root=Path('é'))\r\nema = dict(ramp=1e999)"
    Path("a.py").write_bytes(text.encode("utf-8-sig"))
    Path("b.py").write_text(load_config("a.py").source(), encoding="utf-8")
    cfg = load_config("b.py")
    assert (cfg.data.root, cfg.ema.ramp) == ("é", math.inf)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", r"child.py, line 2"),
        ("\nseed = missing", r"child.py, line 3: NameError"),
        ("data = dict(root='a')\ndata = dict(input_size=64)", r"line 3: `data` replaces that of line 2"),
        ("max_epochs = 3", r"'max_epochs' is not a setting.*'runner.max_epochs'"),
        ("work_flow = []", r"Did you mean 'workflow'"),
        ("precision = 'fp64'", r"precision cannot be 'fp64'"),
        ("workflow = [('trian', 1)]", r"workflow cannot be"),
        ("test_cfg = dict(score_threshold=0.1)", r"test_cfg.score_threshold is not a setting.*'score_thr'"),
        ("model = dict(head=dict(type=int))", r"model.head.type holds"),
    ],
)
def test_a_faulty_config_names_the_place(text, message):
    with pytest.raises(UserError, match=message):
        load_config(child(text))


def test_bases_that_inherit_from_each_other_are_named():
    child("", "a.py", "b.py")
    child("", "b.py", "a.py")
    with pytest.raises(UserError, match=r"a.py -> b.py -> a.py"):
        load_config("a.py")


def test_a_missing_config_gets_the_nearest_shipped_one():
    with pytest.raises(UserError, match=r"Did you mean 'configs/yolox_voc.py'"):
        load_config("configs/yolox_vocc.py")


def test_a_resolved_config_is_read_only_but_can_be_copied():
    cfg = load_config(NANO)
    with pytest.raises(TypeError, match="read-only"):
        cfg.data.train["crowd"] = "drop"
    assert copy.deepcopy(cfg) == cfg


def test_another_data_set_keeps_the_pipelines_and_forgets_the_splits():
    old, new = load_config("configs/yolox_voc.py").data, load_config("configs/yolox_voc.py", data="mine").data
    assert new.train.pipeline == old.train.pipeline
    assert new.root == "mine"
    assert "split" not in new.train
    assert "format" not in new


def test_a_plugin_can_declare_a_top_level_key(monkeypatch):
    monkeypatch.setattr(settings, "_declared", {})
    declare_setting("voxel_size", 0.2)
    assert load_config(NANO).extras == {"voxel_size": 0.2}
    assert load_config(NANO, {"voxel_size": 0.5}).tree()["voxel_size"] == 0.5


def test_print_config_shows_the_overrides(capsys):
    assert main(["print-config", "configs/yolox_voc.py", "--cfg-options", "runner.max_epochs=3"]) == 0
    scope = {}
    exec(capsys.readouterr().out, scope)
    assert scope["runner"]["max_epochs"] == 3
    assert scope["data"]["train"]["split"] == ["2007/trainval", "2012/trainval"]


def test_a_helper_variable_works_in_its_file_and_cannot_be_overridden():
    """Pitfall 5."""
    base = child("data_root = 'old/'\ndata = dict(root=data_root + 'voc')", "base.py")
    assert load_config(base).data.root == "old/voc"
    with pytest.raises(UserError, match=r"child.py: setting 'data_root' would change nothing.*base.py"):
        load_config(child("data_root = 'x/'", base=base))
    with pytest.raises(UserError, match=r"--cfg-options: setting 'data_root' would change nothing"):
        load_config(base, {"data_root": "x/"})


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("runner.max_epoch", "Did you mean 'max_epochs'"),
        ("model.head.assigner.rul", "Did you mean 'rule'"),
        ("optimizer.momentum", "optimizer.momentum is not a setting"),
        ("data.train.pipeline.mosaic.probability", "Choose from: prob"),
        ("data.input_size.widht", "Did you mean 'width'"),
        ("data.batch_size", "data.batch_size is not a setting"),
        ("evaluation.intervall", "Did you mean 'interval'"),
        ("lr", "'lr' is not a setting"),
    ],
)
def test_an_unknown_key_is_refused_at_any_depth_even_by_print_config(capsys, key, message):
    """Pitfall 6."""
    assert main(["print-config", NANO, "--cfg-options", f"{key}=1"]) == 2
    assert message in capsys.readouterr().err


def test_a_config_keeps_its_classes_unless_another_data_set_replaces_its_own(logged):
    assert load_config(child("data = dict(classes=['a'])"), data="d").data.classes == ("a",)
    name = child("data = dict(root='d', classes=['a'])")
    assert load_config(name, data="./d").data.classes == ("a",)
    assert "classes" not in load_config(name, data="other").data
    assert len(logged) == 1


def test_a_size_can_be_given_one_side_at_a_time():
    cfg = load_config(NANO, {"data.input_size.width": 320, "data.input_size.height": 96})
    assert cfg.data.input_size == {"width": 320, "height": 96}
