import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support import CLASSES, index_of, random_case
from toolbox.evaluation.coco import STATISTICS, COCOMetric
from toolbox.evaluation.voc import VOCMetric
from toolbox.structures.detections import Detections


def score(kind, index, found, **arguments):
    metric = kind(index, **arguments)
    for image, rows in enumerate(found):
        rows = np.array(rows, float).reshape(-1, 6)
        metric.update(image, Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)))
    return metric.compute().summary


@pytest.mark.parametrize("backend", ["hotcoco", "pycocotools"])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_coco_statistics_equal_pycocotools_with_crowds_ties_and_empty_images(backend, seed):
    """Pitfall 40."""
    images, found, ids = random_case(seed, "crowd")

    def record(image, category, box):
        width, height = box[2] - box[0], box[3] - box[1]
        return dict(image_id=image, category_id=category, bbox=[box[0], box[1], width, height], area=width * height)

    truth = COCO()
    objects = [
        record(i, CLASSES[n], b) | {"iscrowd": f["crowd"]} for i, o in zip(ids, images, strict=True) for n, b, f in o
    ]
    truth.dataset = {
        "info": {},
        "images": [{"id": i} for i in ids],
        "categories": [{"id": i} for i in CLASSES.values()],
        "annotations": [item | {"id": number} for number, item in enumerate(objects, start=1)],
    }
    results = [
        record(i, [3, 7, 90][int(r[5])], r) | {"score": r[4]} for i, rows in zip(ids, found, strict=True) for r in rows
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        oracle = COCOeval(truth, truth.loadRes(results), "bbox")
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    ours = score(COCOMetric, index_of(images, ids), found, backend=backend)
    assert [-1 if ours[key] is None else ours[key] for key in STATISTICS] == pytest.approx(oracle.stats, abs=1e-9)


@pytest.mark.parametrize("backend", ["hotcoco", "pycocotools"])
def test_no_detections_score_zero_and_no_objects_score_nothing(backend):
    index = index_of([[("a", (0, 0, 9, 9), {})]], ids=["a string"])
    summary = score(COCOMetric, index, [[]], backend=backend)
    assert (summary["mAP"], summary["mAP_large"], summary["recall"]) == (0, None, 0)
    assert score(COCOMetric, index_of([[]]), [[(0, 0, 9, 9, 1, 0)]], backend=backend)["mAP"] is None


def test_three_objects_and_four_detections_by_hand():
    boxes = [(0, 0, 20, 20), (50, 50, 70, 70), (100, 100, 120, 120)]
    index = index_of([[("a", box, {}) for box in boxes]])
    found = [[(*boxes[0], 0.9, 0), (*boxes[0], 0.8, 0), (*boxes[1], 0.7, 0), (150, 0, 170, 20, 0.6, 0)]]
    # Hit, duplicate, hit, miss: precision is 1 up to a recall of 1/3, and 2/3 up to 2/3.
    voc, coco = score(VOCMetric, index, found), score(COCOMetric, index, found)
    assert voc["voc07_mAP50"] == pytest.approx((4 * 1 + 3 * 2 / 3) / 11)
    assert voc["voc12_mAP50"] == pytest.approx(1 / 3 + 2 / 9)
    assert coco["mAP50"] == pytest.approx((34 * 1 + 33 * 2 / 3) / 101)
    assert (coco["precision"], coco["recall"], coco["score_thr"]) == pytest.approx((2 / 3, 2 / 3, 0.7))


def plain_voc(images, found, name):
    """(11-point, area) AP50 of one class, one detection at a time."""
    wanted = sum(n == name and not flags["difficult"] for objects in images for n, _, flags in objects)
    rows = [(image, row) for image, rows in enumerate(found) for row in rows if "abc"[int(row[5])] == name]
    taken, hits = set(), []
    for image, row in sorted(rows, key=lambda pair: -pair[1][4]):
        best, best_iou = None, 0.5
        for number, (label, box, _) in enumerate(images[image]):
            overlap = np.prod(np.maximum(np.minimum(row[2:4], box[2:]) - np.maximum(row[:2], box[:2]) + 1, 0))
            iou = overlap / (np.prod(row[2:4] - row[:2] + 1) + np.prod(box[2:] - box[:2] + 1) - overlap)
            if label == name and iou > best_iou:
                best, best_iou = number, iou
        if best is None or not images[image][best][2]["difficult"]:
            hits.append(best is not None and (image, best) not in taken)
            taken.add((image, best))
    if not wanted:
        return np.nan, np.nan
    points = [(sum(hits[:n]) / wanted, sum(hits[:n]) / n) for n in range(1, len(hits) + 1)]

    def best_beyond(recall):
        return max((precision for reached, precision in points if reached >= recall), default=0)

    eleven = np.mean([best_beyond(tenth / 10) for tenth in range(11)])
    return eleven, np.mean([best_beyond(count / wanted) for count in range(1, wanted + 1)])


@given(st.integers(0, 2**32))
def test_voc_ap_equals_a_plain_loop_with_difficult_objects(seed):
    images, found, _ = random_case(seed, "difficult")
    summary = score(VOCMetric, index_of(images), found)
    expected = np.nanmean([plain_voc(images, found, name) for name in "ab"], axis=0)
    assert [summary["voc07_mAP50"], summary["voc12_mAP50"]] == pytest.approx(expected)
