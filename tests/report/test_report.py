import csv
import json
import os
import re
import shlex
import time
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml
from lxml import html
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import toolbox
from tests.support import DEMO, TINY, saved, train, write_coco
from toolbox.cli import main
from toolbox.report import fonts, label_plots, score_plots
from toolbox.report.drawing import draw_boxes
from toolbox.report.studio import Studio

NAMES = ["<b>x</b>", "$x^$", "=1+1", "кошка 猫 고양이", "a very long name " * 8]
OF_EVALUATION = {
    *(f"{name}_curve.png" for name in ("PR", "P", "R", "F1")),
    *(f"val_batch{number}_{kind}.jpg" for number in range(3) for kind in ("labels", "pred")),
    *("confusion_matrix.png", "per_class.csv", "report.html", "detections.json", "metrics.json"),
}
OF_TRAINING = {
    *(f"train_batch{number}.jpg" for number in range(3)),
    *("labels.jpg", "labels_correlogram.jpg", "results.png", "hyp.yaml", "opt.yaml"),
}


@pytest.fixture(scope="module")
def odd_data(tmp_path_factory):
    images = [[(1 + number % 5, (10, 10, 40, 30))] for number in range(20)]
    return write_coco(tmp_path_factory.mktemp("odd"), dict(enumerate(NAMES, 1)), train=images[:8], val=images)


@pytest.fixture(scope="module")
def run(odd_data, tmp_path_factory):
    return train(odd_data, {"report": {}}, work_dir=tmp_path_factory.mktemp("runs") / "it's $mine")


def test_a_run_leaves_every_file(run):
    assert {file.name for file in run.work_dir.iterdir()} >= OF_EVALUATION | OF_TRAINING
    assert "could not be made" not in (run.work_dir / "train.log").read_text()
    for file in (*run.work_dir.glob("*.jpg"), *run.work_dir.glob("*.png")):
        assert np.asarray(Image.open(file)).std() > 10, file
    recipe, invocation = (yaml.safe_load((run.work_dir / name).read_bytes()) for name in ("hyp.yaml", "opt.yaml"))
    assert (recipe["optimizer"]["type"], recipe["decided"]["max_epochs"], invocation["seed"]) == ("Muon", 2, 0)
    tags = EventAccumulator(str(run.work_dir)).Reload().Tags()
    assert (tags["histograms"], "pictures/val_batch0_pred" in tags["images"]) == (["labels/classes"], True)


def test_the_page_stands_alone_and_names_stay_text(run):
    page = html.parse(run.work_dir / "report.html")
    assert [cell.text_content() for cell in page.xpath("//table[@id='classes']//td[1]")] == [n.strip() for n in NAMES]
    assert not page.xpath("//b[text()='x']")
    assert all(link.startswith("data:") for link in page.xpath("//@src | //@href"))
    assert page.xpath("//dd")[0].text == f"{run.metrics['mAP']:.3f}"
    with (run.work_dir / "per_class.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows][:4] == ["<b>x</b>", "$x^$", "'=1+1", NAMES[3]]
    assert [float(row["score_thr"]) for row in rows] == saved(run.checkpoint)["meta"]["thresholds"]


def test_the_pages_commands_run_as_they_stand(run, odd_data):
    predict, export, _ = (shlex.split(pre.text)[1:] for pre in html.parse(run.work_dir / "report.html").xpath("//pre"))
    assert main([word.replace("YOUR_IMAGES", str(odd_data / "train")) for word in predict]) == 0
    assert len(json.loads(Path("predictions/predictions.json").read_text())) == 8
    assert main(export) == 0
    assert run.checkpoint.with_suffix(".onnx").stat().st_size > 10**6


def test_testing_writes_the_evaluations_files(run, odd_data):
    toolbox.evaluate(DEMO, run.checkpoint, odd_data, work_dir="out", cfg_options=TINY | {"report": {}})
    assert set(os.listdir("out")) == OF_EVALUATION  # noqa: PTH208


def test_a_plot_that_fails_is_reported_and_costs_nothing_else(shapes, logged):
    for name in ("PR_curve.png", "val_batch0_labels.jpg", "hyp.yaml"):
        Path("run", name).mkdir(parents=True)
    run = train(shapes, {"report": {}}, work_dir="run")
    assert saved(run.checkpoint)["meta"]["epoch"] == 2
    assert len([line for line in logged if "could not be made" in line]) == 3
    assert "PR_curve.png could not be made" in Path("run/report.html").read_text()
    assert Path("run/R_curve.png").is_file()


def test_ordering_a_picture_does_not_wait_for_it_and_a_crash_costs_only_that_picture(tmp_path):
    with closing(Studio(tmp_path)) as studio:
        studio.order("crash.png", os._exit, 1)
        studio.order("after.png", Image.new, "RGB", (4, 4))
        studio.wait()
        studio.order("never.png", time.sleep, 10**6)
    assert (list(studio.failures), os.listdir(tmp_path)) == (["crash.png"], ["after.png"])  # noqa: PTH208


@pytest.mark.parametrize("installed", [True, False])
def test_no_name_lacks_a_glyph_or_is_read_as_a_formula(installed, monkeypatch):
    if not installed:
        monkeypatch.setattr(fonts, "_installed", list)
    for cached in (fonts.font_of, fonts.legible):
        cached.cache_clear()
    names = [*NAMES, "बिल्ली", "قطة", "🐈", "tab\there"]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        label_plots.labels(np.full((9, 4), 0.5), np.arange(9), names)
        score_plots.confusion(np.eye(10, dtype=int), names, np.zeros(9))
    assert all(fonts.font_of(letter) for name in names for letter in fonts.legible(name))
    assert re.fullmatch(r"a very long name…\s?\w* ?long name", fonts.legible(NAMES[4]))
    assert installed or fonts.legible("고양이").lower() == "goyangi"


def test_captions_never_hide_each_other():
    boxes, labels = np.array([(20, 40, 90, 90)] * 6), np.arange(6)
    picture = np.asarray(draw_boxes(np.zeros((140, 200, 3), np.uint8), boxes, labels, [" " * 30] * 6))
    colours, areas = np.unique(picture[:, 100], axis=0, return_counts=True)
    assert len(colours) == 1 + 4
    assert len(set(areas[1:])) == 1
