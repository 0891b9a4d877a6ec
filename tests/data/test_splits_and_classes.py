import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import toolbox
from tests.support import (
    DEMO,
    TINY,
    loaded,
    objects,
    photo,
    report,
    runner_for,
    saved,
    train,
    voc_xml,
    write_coco,
    write_files,
)
from toolbox import UserError
from toolbox.data.catalog.scanning import FACTS
from toolbox.data.catalog.splitting import default_splits, hold_out
from toolbox.data.image_data import ImageData, Sides

ROW = "0 0.5 0.5 0.4 0.4"
LEFT, RIGHT = (5, 10, 30, 30), (55, 20, 35, 35)


def unsplit(numbers, root="d"):
    return write_files(
        root, {f"{n}.{k}": v for n in numbers for k, v in (("jpg", None), ("txt", ROW))} | {"classes.txt": "a"}
    )


def names(data, role):
    return {Path(file).name for file in data.indexes[role].files}


@pytest.mark.parametrize(
    ("splits", "train", "val"),
    [
        ("train val trainval test", ["train"], ["val"]),
        ("trainval test", ["trainval"], ["test"]),
        ("Training Validation", ["Training"], ["Validation"]),
        ("train2014 val2014 train2017 val2017 test-dev2017", ["train2017"], ["val2017"]),
        ("2007/train 2007/trainval 2007/test 2012/trainval", ["2007/trainval", "2012/trainval"], ["2007/test"]),
        ("monday tuesday", ["monday", "tuesday"], []),
        ("interval contest", ["contest", "interval"], []),
    ],
)
def test_roles_follow_from_the_names_of_the_splits(splits, train, val):
    roles = default_splits(splits.split())
    assert (roles["train"], roles["val"]) == (train, val)


def test_with_only_train_and_test_validation_uses_test_and_says_so(logged):
    data = loaded(write_coco(Path("d"), {1: "a"}, train=[[(1, LEFT)]] * 2, test=[[(1, RIGHT)]]))
    assert {role: len(index) for role, index in data.indexes.items()} == {"train": 2, "val": 1}
    assert "validation uses test" in logged[0]


def test_a_made_split_is_seeded_and_stays_as_images_are_added_or_moved():
    before = loaded(unsplit(range(60)))
    assert 5 <= len(before.indexes["val"]) <= 20
    assert names(loaded("d", split_seed=1), "val") != names(before, "val")
    after = loaded(shutil.move(unsplit(range(60, 100)), "moved"))
    assert names(before, "val") < names(after, "val")
    assert names(before, "train") < names(after, "train")


def test_even_two_images_are_split():
    assert [len(index) for index in loaded(unsplit(range(2))).indexes.values()] == [1, 1]


def test_copies_of_one_photo_stay_on_one_side():
    root = unsplit(range(30))
    for n in range(30):
        shutil.copy(root / f"{n}.jpg", root / f"{n}_same.jpg")
        Image.open(root / f"{n}.jpg").resize((192, 128)).save(root / f"{n}_larger.jpg", quality=80)
        for tag in "ab":
            photo([n, ord(tag)]).save(root / f"r{n}_jpg.rf.{tag * 32}.jpg")
    write_files(root, {file.with_suffix(".txt").name: ROW for file in root.glob("*.jpg")})
    data = loaded(root)
    photos = [{name.split(".")[0].split("_")[0] for name in names(data, role)} for role in ("train", "val")]
    assert len(photos[1]) > 5
    assert not photos[0] & photos[1]


def test_testing_uses_the_split_that_the_run_made_and_all_of_any_other_folder():
    root = unsplit(range(20))
    run = train(root, {"runner.max_epochs": 1})
    made = json.loads((run.work_dir / "split.json").read_text())
    assert len(made["train"]) + len(made["val"]) == 20

    def tested(data):
        toolbox.evaluate(DEMO, run.checkpoint, data, work_dir="out", cfg_options=TINY | {"data.split_seed": 5})
        return {image["file_name"] for image in json.loads(Path("out/ground_truth.json").read_text())["images"]}

    assert tested(root) == {Path(file).name for file in made["val"]}
    assert len(tested(unsplit(range(50, 57), "other"))) == 7


def test_an_image_in_both_train_and_val_and_duplicates_are_reported():
    unsplit(range(3), "d/train"), unsplit(range(3, 5), "d/val")
    shutil.copy("d/train/0.jpg", "d/train/1.jpg"), shutil.copy("d/train/2.jpg", "d/val/3.jpg")
    found = {
        (problem.kind.split(",")[0], Path(problem.file).name, Path(problem.message).name)
        for problem in loaded("d").problems
    }
    assert found == {("duplicate files", "1.jpg", "0.jpg"), ("images in both train and val", "3.jpg", "2.jpg")}


def test_boxes_too_small_for_the_input_are_reported():
    root = write_coco(Path("d"), {1: "a"}, (1000, 1000), train=[[(1, (5, 5, 9, 9)), (1, LEFT)]], val=[[(1, LEFT)]])
    assert "1 of 2 training boxes" in report(loaded(root, input_size=320))
    assert "too small" not in report(loaded(root, input_size=640))


@pytest.fixture
def traffic():
    boxes = [[(1, LEFT), (2, RIGHT), (3, LEFT)]]
    return write_coco(Path("d"), {1: "Car", 2: "truck", 3: "uav"}, train=boxes, val=boxes)


@pytest.mark.parametrize(
    ("settings", "classes", "labels"),
    [
        ({"classes": ["uav", "Car"]}, ("uav", "Car"), [1, 0]),
        ({"classes": ("uav")}, ("uav",), [0]),
        ({"classes": {"Car": "vehicle", "truck": "vehicle"}}, ("vehicle", "uav"), [0, 0, 1]),
        ({"classes": {"truck": None}}, ("Car", "uav"), [0, 1]),
        ({"single_class": True}, ("object",), [0, 0, 0]),
        ({"single_class": "vehicle", "classes": ["Car", "truck"]}, ("vehicle",), [0, 0]),
    ],
)
def test_classes_are_selected_renamed_and_merged(traffic, settings, classes, labels):
    for index in loaded(traffic, **settings).indexes.values():
        assert (index.classes, index.labels.tolist()) == (classes, labels)


def test_a_name_that_the_data_lacks_stops_training_with_both_lists(traffic):
    """Pitfall 12."""
    with pytest.raises(UserError, match=r"\['car'\], but the data set has 'Car', 'truck', 'uav'. Did you mean 'Car'"):
        train(traffic, {"data.classes": ["car"]})


def test_one_class_without_its_comma_is_one_class_through_to_prediction(traffic):
    """Pitfall 8."""
    Path("c.py").write_text(f"_base_ = {DEMO!r}\ndata = dict(classes=('uav'))")
    run = train(traffic, {"runner.max_epochs": 1}, "c.py")
    assert saved(run.checkpoint)["classes"] == ["uav"]
    assert set(toolbox.Predictor(run.checkpoint, 0)(traffic / "val/1.png")[0].names) == {"uav"}


def test_classes_are_matched_by_name_across_splits():
    """Pitfall 14."""
    write_coco(Path("d"), {1: "cat", 2: "dog"}, train=[[(1, LEFT), (2, RIGHT)]])
    root = write_coco(Path("d"), {2: "cat", 1: "dog"}, val=[[(2, LEFT), (1, RIGHT)]])
    data = loaded(root, classes=["dog", "cat"])
    assert objects(data, "train") == objects(data, "val")
    assert data.indexes["train"].labels.tolist() == data.indexes["val"].labels.tolist() == [1, 0]
    rows = [{"image_id": 1, "category_id": c, "bbox": box, "score": 1} for c, box in ((2, LEFT), (1, RIGHT))]
    Path("truth.json").write_text(json.dumps(rows))
    assert toolbox.evaluate(DEMO, data=root, detections="truth.json")["mAP"] == pytest.approx(1)


def test_data_sets_of_different_formats_are_joined_by_class_name():
    first = write_coco(Path("first"), {1: "b", 2: "a"}, train=[[(1, LEFT), (2, RIGHT)]], val=[[(2, LEFT)]])
    data = loaded([first, unsplit(range(10), "second")])
    assert data.indexes["train"].classes == ("b", "a")
    assert [item[1] for item in objects(data)].count("a") == 12
    assert len(set(data.indexes["val"].image_ids)) == len(data.indexes["val"]) > 1
    assert "second: b" in report(data)
    assert train([first, "second"], {"runner.max_epochs": 1}).metrics["mAP"] is not None


@pytest.mark.parametrize(("setting", "is_masked"), [("ignore", True), ("drop", False)])
def test_a_crowd_survives_augmentation_and_gives_no_objectness_gradient(setting, is_masked):
    """Pitfall 25."""
    images = [[(1, (0, 0, 48, 64), {"iscrowd": 1})]] * 3 + [
        [(1, (0, 0, 48, 64), {"iscrowd": 1}), (1, (70, 20, 20, 20))]
    ]
    root = write_coco(Path("d"), {1: "a"}, train=images, val=images)
    options = {"data.train.pipeline.mosaic.prob": 1}
    batch = next(runner_for(root, options).batches)
    runner = runner_for(root, options | {"data.train.crowd": setting})
    targets = next(runner.batches).targets
    maps = [raw.detach().requires_grad_() for raw in runner.model(**batch.inputs)]
    sum(runner.model.loss(maps, targets, runner.progress).values()).backward()

    x, y = np.meshgrid(np.arange(4, 96, 8), np.arange(4, 64, 8))
    inside = torch.zeros(4, 8, 12, dtype=torch.bool)
    for image, row in batch.targets.ignore.nonzero().tolist():
        x0, y0, x1, y1 = batch.targets.boxes[image, row].tolist()
        inside[image] |= torch.from_numpy((x > x0) & (x < x1) & (y > y0) & (y < y1))
    pushed_down = maps[0].grad[:, 4] > 0
    assert inside.sum() > 20
    assert pushed_down[inside].any() != is_masked
    assert pushed_down[~inside].float().mean() > 0.9


@pytest.mark.parametrize(("width", "height"), [(320, 96), (96, 320)])
def test_a_non_square_input_overfits_four_images(width, height):
    """Pitfall 26."""
    root = Path("d")
    corners = [(10 + 70 * n, 20 + 8 * n)[:: 1 if width > height else -1] for n in range(4)]
    write_coco(root, {1: "a"}, (width, height), train=[[(1, (*corner, 40, 40))] for corner in corners])
    for number, (x, y) in enumerate(corners, start=1):
        picture = Image.new("RGB", (width, height))
        picture.paste("white", (x, y, x + 40, y + 40))
        picture.save(root / f"train/{number}.png")
    options = {"data.input_size": {"width": width, "height": height}, "data.val.split": "train"}
    options |= {"runner.max_epochs": 160, "runner.last_phase": 0.4, "data.train.pipeline.mosaic.prob": 0.25}
    run = train(root, options | {"evaluation.interval": "end", "checkpoint_config.interval": "end", "log_config": None})
    assert run.metrics["mAP50"] > 0.9
    assert saved(run.checkpoint)["preprocessing"]["size"] == [width, height]


def test_a_size_off_the_stride_is_rounded_up_with_a_notice(shapes, logged):
    """Pitfall 26."""
    assert ImageData(str(shapes), input_size=Sides(1920, 1080)).input_size == (1920, 1088)
    assert "rounded up to 1920x1088" in logged[0]


def test_roboflows_copies_stay_together_under_a_fixed_camera():
    facts = np.zeros(200, FACTS)
    facts["digest"], facts["thumbnail"] = (
        range(200),
        np.random.default_rng(0).integers(0, 250, facts["thumbnail"].shape[1:]),
    )
    files = [f"{n // 2}_jpg.rf.{'ab'[n % 2] * 32}.jpg" for n in range(200)]
    mask = hold_out(files, facts, np.ones(200, bool), 0.3, 0)
    assert 20 < mask.sum() < 100
    assert mask[::2].tolist() == mask[1::2].tolist()


def test_a_flat_folder_of_backgrounds_joins_a_data_set(shapes):
    write_files(root := Path("backgrounds"), {f"{n}.xml": voc_xml(f"{n}.jpg", []) for n in range(3)})
    for n in range(3):
        photo(n).save(root / f"{n}.jpg")
    data = ImageData((str(shapes), str(root)))
    data.load("train", "val")
    assert not data.has_errors
    assert len(data.indexes["train"]) == len(loaded(shapes).indexes["train"]) + 3
