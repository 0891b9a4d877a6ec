import pytest

from tests.support import write_coco, write_voc
from toolbox import UserError
from toolbox.config import load_config
from toolbox.data.image_data import ImageData
from toolbox.data.splits import default_splits
from toolbox.registry import DATASETS

BOX = (10, 20, 50, 60)


def loaded(root, *splits, **settings):
    data = DATASETS.build({"root": str(root), **settings}, "data", "ImageData")
    data.load(*splits)
    return data.indexes


def test_bccd_has_its_published_counts(shared):
    indexes = loaded(shared / "bccd", "train", "val", "test")
    assert [len(index) for index in indexes.values()] == [205, 87, 72]
    assert sum(len(index.boxes) for index in indexes.values()) == 4888
    assert indexes["val"].classes == ("Platelets", "RBC", "WBC")


def test_coco_keeps_its_crowds_empty_images_and_ids(shared):
    val = loaded(shared / "coco_50", "val")["val"]
    assert (len(val), len(val.boxes), val.crowd.sum(), len(set(val.images))) == (50, 382, 5, 48)
    assert (val.classes[-1], val.class_ids[-1]) == ("toothbrush", 90)


def test_the_voc_recipe_joins_two_years_and_shifts_by_a_pixel(tmp_path):
    devkit = tmp_path / "data/VOCdevkit"
    write_voc(devkit / "VOC2007", trainval={"a": [("dog", BOX)]}, test={"b": [("cat", BOX, True)]})
    write_voc(devkit / "VOC2012", trainval={"c": [("cat", BOX)], "d": []}, test={"e": None})
    data = DATASETS.build(load_config("configs/yolox_voc.py").data, "data", "ImageData")
    data.load("train", "val")
    train, val = data.indexes.values()
    assert (len(train), train.classes, train.labels.tolist()) == (3, ("cat", "dog"), [1, 0])
    assert train.boxes.tolist() == [[9, 19, 49, 59]] * 2
    assert (val.labels.tolist(), val.difficult.tolist()) == ([0], [True])
    assert not loaded(devkit, "2012/test")["2012/test"].labelled


@pytest.mark.parametrize(
    ("names", "train", "val"),
    [
        ("train val trainval test", ["train"], ["val"]),
        ("trainval test", ["trainval"], ["test"]),
        ("Training Validation", ["Training"], ["Validation"]),
        ("train2014 val2014 train2017 val2017 test-dev2017", ["train2017"], ["val2017"]),
        ("2007/train 2007/trainval 2007/test 2012/trainval", ["2007/trainval", "2012/trainval"], ["2007/test"]),
    ],
)
def test_roles_follow_from_the_names_of_the_splits(names, train, val):
    roles = default_splits(names.split())
    assert (roles["train"], roles["val"]) == (train, val)


def test_every_missing_or_resized_image_is_named_at_once(tmp_path):
    root = write_coco(tmp_path / "data", {1: "a"}, train=[[(1, BOX)]] * 3)
    (root / "train/1.png").unlink()
    (root / "train/3.png").write_bytes(b"")
    with pytest.raises(UserError, match=r"(?s)1\.png.*3\.png"):
        loaded(root, "train")


def test_a_size_off_the_stride_is_rounded_up_with_a_notice(shapes, logged):
    assert ImageData(str(shapes), input_size={"width": 1920, "height": 1080}).input_size == (1920, 1088)
    assert "rounded up to 1920x1088" in logged[0]
