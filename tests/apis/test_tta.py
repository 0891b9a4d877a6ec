import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import toolbox
from tests.support import DEMO, TINY, loaded, train, write_coco
from toolbox.config.settings import Augmenting, PredictSettings
from toolbox.inference.augmenting import merge_views
from toolbox.structures.detections import Detections
from toolbox.structures.process import Process


@pytest.mark.parametrize(
    "settings",
    [
        {"input_size": 160},
        {
            "input_size": 160,
            "rect": True,
            "rect_margin": 16,
            "val": {"pipeline": [{"type": "Letterbox", "centred": True}]},
        },
        {"input_size": {"short": 100, "long": 170}, "val": {"pipeline": [{"type": "Resize"}]}},
    ],
)
def test_each_view_maps_a_known_box_back_exactly(tmp_path, settings):
    root = write_coco(tmp_path, {1: "a"}, (201, 133), train=[[(1, (9, 9, 9, 9))]], val=[[(1, (20, 30, 50, 60))]])
    pixels = np.zeros((133, 201), np.uint8)
    pixels[30:90, 20:70] = 255
    Image.fromarray(pixels).save(root / "val/1.png")
    data, seen = loaded(root, **settings), set()
    for view in Augmenting().views():
        (batch,) = data.eval_loader("val", Process(), view=view)
        rows, columns = np.nonzero(batch.inputs["images"][0, 0].numpy() > 127)
        box = batch.targets.boxes[0, :1].numpy()
        assert box[0] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.3)
        back = batch.meta[0].to_source(Detections(box, np.ones(1), np.zeros(1, int)))
        assert back.boxes[0] == pytest.approx([20, 30, 70, 90], abs=1e-4)
        seen.add(tuple(box[0]))
    assert len(seen) == 6


def test_views_vote_on_the_box_and_the_score():
    first = Detections(np.float32([[0, 0, 10, 10], [50, 50, 60, 60]]), np.float32([0.6, 0.7]), np.array([0, 0]))
    second = Detections(np.float32([[1, 0, 11, 10], [0, 0, 10, 10]]), np.float32([0.2, 0.1]), np.array([0, 1]))
    merged = merge_views([first, second], PredictSettings())
    assert (merged.scores.tolist(), merged.labels.tolist()) == (pytest.approx([0.4, 0.35, 0.05]), [0, 0, 1])
    assert merged.boxes[0].tolist() == pytest.approx([0.25, 0, 10.25, 10])
    assert not len(merge_views([first[:0], second[:0]], PredictSettings(max_per_img=5)))


def test_training_testing_and_prediction_share_one_augmentation(shapes):
    options = {"runner.max_epochs": 1, "test_cfg": {"score_thr": 0, "max_per_img": 20}}
    run = train(shapes, options | {"tta.at_end": True})
    metrics = toolbox.evaluate(
        DEMO, run.checkpoint, shapes, tta=True, work_dir="out", cfg_options=TINY | options, device="cpu"
    )
    assert json.loads((run.work_dir / "metrics_tta.json").read_text()) == metrics
    plain, augmented = (
        toolbox.Predictor(run.checkpoint, 0, "cpu", tta=flag)(sorted((shapes / "val").iterdir()))[0]
        for flag in (False, True)
    )
    written = [row["score"] for row in json.loads(Path("out/detections.json").read_text())][:20]
    assert augmented.scores == pytest.approx(written, rel=1e-3)
    assert augmented.scores != pytest.approx(plain.scores, rel=1e-5)
