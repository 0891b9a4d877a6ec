"""Pitfall 38: data sets that label only some of the classes."""

import numpy as np
import pytest
import torch

from tests.support import loaded, report, runner_for, write_coco, write_voc
from toolbox import UserError
from toolbox.evaluation.scoring import Scorer
from toolbox.structures.detections import Detections

BOX = (8, 8, 24, 24)


@pytest.fixture
def roots(tmp_path):
    images = [[(1, BOX)], [(2, BOX)]]
    old = write_coco(tmp_path / "old", {1: "cat", 2: "dog"}, train=images, val=images)
    return [old, write_coco(tmp_path / "new", {1: "dog", 2: "fox"}, train=images, val=images)]


def test_a_data_set_labels_the_classes_that_it_lists_or_those_that_the_config_says(roots):
    data = loaded(roots)
    assert data.indexes["train"].unlabelled.tolist() == [[False, False, True]] * 2 + [[True, False, False]] * 2
    assert "does not label" in report(data)
    assert loaded(roots, classes={"fox": "cat"}).indexes["train"].unlabelled is None
    marks = loaded(roots, labelled_classes={str(roots[0]): ["cat", "dog", "fox"], str(roots[1]): "fox"})
    # An image that has a box of a class is labelled for it, whatever the config says.
    assert marks.indexes["val"].unlabelled.tolist() == [[False] * 3] * 2 + [[True, False, False], [True, True, False]]
    for choice, message in ((["foxx"], "Did you mean 'fox'"), ({"elsewhere": ["fox"]}, "the data sets are")):
        with pytest.raises(UserError, match=message):
            loaded(roots[1], labelled_classes=choice)


def test_a_cat_found_where_cats_are_not_labelled_is_no_mistake(roots):
    index = loaded(roots).indexes["val"]
    cat = Detections(np.array([[8.0, 8, 32, 32]]), np.ones(1), np.zeros(1, int))
    precisions = [
        Scorer(index, ["coco"], None, "hotcoco").score({0: cat, i: cat}).per_class["precision"][0] for i in (1, 2)
    ]
    assert precisions == [0.5, 1]


@pytest.mark.parametrize("config", ["configs/demo.py", "configs/yolov5/yolov5_n_coco.py"])
def test_nor_is_it_taught_as_background(roots, config):
    options = {"data.train.pipeline.mosaic": None, "data.train.pipeline.affine": None, "model.width": 0.125}
    runner = runner_for(list(map(str, roots)), options, config)
    batch = next(runner.batches)
    maps = [torch.zeros_like(raw) for raw in runner.model(**batch.inputs)]
    for raw in maps:
        raw[:, 5::8] = 3  # everything looks like a cat
        raw.requires_grad_()
    runner.model.loss(maps, batch.targets, runner.progress)["loss_obj"].backward()
    is_taught = (maps[0].grad[:, 4] > 0).float().mean(dim=(1, 2)) > 0.5
    assert is_taught.tolist() == ["/old/" in meta.file for meta in batch.meta]
    assert is_taught.sum() == 2


def test_a_set_that_lists_no_class_is_background_for_all(roots, tmp_path):
    backgrounds = write_voc(tmp_path / "backgrounds", train={"a": [], "b": []}, val={"c": []})
    assert loaded([roots[0], backgrounds]).indexes["train"].unlabelled is None
