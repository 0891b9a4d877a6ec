import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import toolbox
from toolbox.cli import main

KITCHEN = "coco_50/val2017/000000397133.jpg"


@pytest.fixture
def photos(shared):
    for name in ("photos/a/one.JPG", "photos/b/one.JPG"):
        Path(name).parent.mkdir(parents=True)
        shutil.copyfile(shared / KITCHEN, name)
    return "photos"


def test_a_folder_gives_a_picture_and_boxes_in_source_pixels_for_each_file(nano_weights, photos):
    assert main(["predict", str(nano_weights), photos, "--out-dir", "out", "--score-thr", "0.8"]) == 0
    first, second = json.loads(Path("out/predictions.json").read_text())
    assert (Path(first["file"]), Path(second["file"])) == (Path("photos/a/one.JPG"), Path("photos/b/one.JPG"))
    assert first["names"] == ["person"]
    assert first["boxes"][0] == pytest.approx([381.7, 67.28, 498.89, 352.45], abs=0.5)
    assert first["scores"] == pytest.approx([0.834], abs=0.002)
    drawn, plain = cv2.imread("out/b/one.JPG"), cv2.imread(second["file"])
    assert cv2.absdiff(drawn, plain)[100:300, 381:384].mean() > 30


def test_an_unreadable_file_is_named_and_the_rest_are_done(nano_weights, photos, capsys):
    Path("photos/a/empty.png").touch()
    assert main(["predict", str(nano_weights), photos]) == 1
    assert "empty.png" in capsys.readouterr().err
    assert len(json.loads(Path("predictions/predictions.json").read_text())) == 2


@pytest.mark.parametrize(("source", "out_dir"), [("photos", "photos"), ("photos/a/one.JPG", "photos/b")])
def test_no_image_of_the_users_is_overwritten(nano_weights, photos, shared, source, out_dir):
    assert main(["predict", str(nano_weights), source, "--out-dir", out_dir]) == 2
    assert Path("photos/b/one.JPG").read_bytes() == (shared / KITCHEN).read_bytes()


def test_a_path_a_pil_image_and_arrays_give_the_same_boxes(nano_weights, shared):
    predictor, path = toolbox.Predictor(nano_weights), shared / KITCHEN
    expected, *others = predictor([path, Image.open(path), np.asarray(Image.open(path))])
    for found in (*others, *predictor(cv2.imread(str(path)), bgr=True)):
        assert found.names == expected.names != []
        assert found.boxes == pytest.approx(expected.boxes, abs=0.5)


def test_only_earlier_pictures_are_replaced_or_passed_over(nano_weights, photos, shared):
    def predict(source, out_dir):
        return main(["predict", str(nano_weights), str(source), "--out-dir", out_dir])

    assert [predict(shared / KITCHEN, "photos/a") for _ in range(2)] == [0, 0]
    assert predict("photos/b", "photos/a") == 2
    assert predict("photos", "out") == 0
    assert sorted(file.name for file in Path("out/a").iterdir()) == ["one.JPG"]
