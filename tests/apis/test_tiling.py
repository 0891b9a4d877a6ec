from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import toolbox
from tests.support import DEMO, TINY, loaded, report, train, write_coco
from toolbox.config.settings import PredictSettings
from toolbox.data.tiling import Tiling
from toolbox.inference.augmenting import merge_parts
from toolbox.inference.seams import merge_tiles
from toolbox.structures.detections import Detections
from toolbox.structures.geometry import Size


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(100, 900), st.floats(0.05, 0.7))
def test_tiles_cover_the_image_and_overlap(width, height, size, overlap):
    windows = np.array(Tiling(size, overlap).windows(Size(width, height)))
    assert (*windows.min(axis=0)[:2], *windows.max(axis=0)[2:]) == (0, 0, width, height)
    assert all(np.diff(np.unique(windows[:, axis])).max(initial=0) <= size * (1 - overlap) + 1 for axis in (0, 1))


@given(st.integers(0, 999))
def test_the_pieces_that_tiles_see_join_into_the_objects(seed):
    rng = np.random.default_rng(seed)
    corners = np.mgrid[:1000:250, :1000:250].reshape(2, -1).T + rng.uniform(0, 20, (16, 2))
    boxes, parts = np.hstack([corners, corners + rng.uniform(8, 225, (16, 2))]).astype("f4"), []
    for window in Tiling(200).windows(Size(1000, 1000)):
        seen = boxes.clip(window[:2] * 2, window[2:] * 2).astype("f4")
        seen = seen[(seen[:, 2:] > seen[:, :2]).all(axis=1)]
        parts.append((window, Detections(seen, rng.uniform(0.6, 1, len(seen)).astype("f4"), np.zeros(len(seen), int))))
    merged = merge_tiles(parts, 0.65).boxes
    assert len(merged) == 16
    assert np.abs(merged[:, None] - boxes).max(axis=2).min(axis=0).max() < 2.01


def test_a_tiny_object_on_a_seam_of_a_large_image_gives_one_box():
    """Pitfall 27."""
    # One in each of nine cells, since dots that touch are a single blob.
    corners = np.mgrid[:390:130, :390:130].reshape(2, -1).T + np.random.default_rng(0).integers(0, 110, (6, 9, 2))
    images = [[(1, (x, y, 12, 12)) for x, y in image] for image in corners.tolist()]
    root = write_coco(Path("set"), {1: "dot"}, (400, 400), train=images[:4], val=images[4:])

    def paint(size, boxes):
        picture = Image.new("RGB", (size, size), (90, 90, 90))
        for x, y, *_ in boxes:
            picture.paste("yellow", (x, y, x + 12, y + 12))
        return picture

    for file, items in zip([*sorted(root.glob("train/*")), *sorted(root.glob("val/*"))], images, strict=True):
        paint(400, [box for _, box in items]).save(file)
    assert "or set data.tile" in report(loaded(root, input_size=96))
    assert "too small" not in report(loaded(root, input_size=96, tile=96))
    same = {"data.input_size": 96, "test_cfg.nms_iou": 0.2}
    options = {"data.tile": 96, "runner.max_epochs": 12, "evaluation.interval": "end"} | same
    run = train(root, options | {"data.train.pipeline.mosaic.prob": 0, "data.train.pipeline.affine": None})
    assert run.metrics["mAP50"] > 0.9
    tested = toolbox.evaluate(DEMO, run.checkpoint, root, device="cpu", cfg_options=TINY | same)
    assert tested["mAP"] == pytest.approx(run.metrics["mAP"], abs=1e-6)
    x, y = (edge - 6 for edge in Tiling(96).windows(Size(3000, 3000))[700][2:])
    (found,) = toolbox.Predictor(run.checkpoint, device="cpu", batch_size=64)(paint(3000, [(x, y)]))
    assert found.boxes == pytest.approx(np.array([[x, y, x + 12, y + 12]]), abs=2.5)


def test_with_several_views_the_limit_on_detections_is_still_each_tiles():
    windows = Tiling(200).windows(Size(1000, 1000))
    one = np.ones(1, "f4"), np.zeros(1, int)
    parts = [(w, Detections(np.array([[w[0] + 95, w[1] + 95, w[0] + 99, w[1] + 99]], "f4"), *one)) for w in windows]
    assert len(merge_parts(parts * 3, PredictSettings(max_per_img=2))) == len(windows)
