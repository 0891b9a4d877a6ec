import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import index_of, random_case
from toolbox.evaluation.diagnosis import Diagnosis, Kind
from toolbox.evaluation.scoring import Scorer
from toolbox.structures.detections import Detections


def scored(index, found, backend="hotcoco", max_per_img=None):
    scorer = Scorer(index, ["coco"], None, backend, max_per_img)
    rows = (np.array(rows, float).reshape(-1, 6) for rows in found)
    scores = scorer.score({i: Detections(r[:, :4], r[:, 4], r[:, 5].astype(int)) for i, r in enumerate(rows)})
    return scorer, scores, Diagnosis(scorer.metrics[0].matching())


@given(st.integers(0, 2**32), st.sampled_from(["crowd", "difficult"]))
def test_curves_table_and_matrix_agree_with_each_other_and_with_pycocotools(seed, flag):
    """Pitfall 41."""
    images, found, ids = random_case(seed, flag)
    _, scores, diagnosis = scored(index_of(images, ids), found, "pycocotools")
    counts, columns = diagnosis.confusion(), scores.per_class
    for curve in diagnosis.matching.curves():
        label = curve.label
        assert curve.precision_at().mean() == pytest.approx(columns["AP50"][label])
        assert counts[label, label] == pytest.approx(columns["precision"][label] * counts[label].sum())
        assert counts[label, label] == pytest.approx(columns["recall"][label] * counts[:, label].sum())
    assert counts[:, :-1].sum(axis=0).tolist() == diagnosis.matching.wanted.tolist()
    false, missed = diagnosis.image_mistakes()
    assert (false.sum(), missed.sum()) == (counts[:-1].sum() - counts.trace(), counts[:, :-1].sum() - counts.trace())
    assert not (diagnosis.costs() < -1e-9).any()


def test_three_objects_and_four_predictions_by_hand():
    """Pitfall 41."""
    boxes = [(0, 0, 20, 20), (50, 50, 70, 70), (100, 100, 120, 120)]
    index = index_of([[(name, box, {}) for name, box in zip("aab", boxes, strict=True)]])
    found = [(*boxes[0], 0.9, 0), (*boxes[2], 0.8, 0), (*boxes[1], 0.7, 0), (150, 0, 170, 20, 0.6, 0)]
    scorer, scores, diagnosis = scored(index, [found])
    # Class a: hit, wrong class, hit, background. Its F1 peaks after the third.
    assert scores.per_class["score_thr"].tolist() == [0.7] * 3
    assert (scores.per_class["precision"][0], scores.per_class["recall"][:2].tolist()) == (2 / 3, [1, 0])
    assert diagnosis.confusion().tolist() == [[2, 1, 0, 0], [0] * 4, [0] * 4, [0] * 4]
    assert "0.6667 | 1.0000 |    0.7000" in scorer.describe(scores)


def test_each_class_has_its_own_threshold_unless_it_has_too_few_hits():
    boxes = [(20 * i, 0, 20 * i + 15, 15) for i in range(6)]
    index = index_of([[(name, box, {}) for box in boxes] for name in "ab"] + [[("c", boxes[0], {})]])
    found = [[(*box, 0.8, 0) for box in boxes], [(*box, 0.2, 1) for box in boxes], [(*boxes[0], 0.01, 2)]]
    found[2] += [(0, 50, 9, 59, score, label) for score, label in ((0.6, 0), (0.1, 1)) for _ in range(12)]
    found[2] += [(0, 50, 9, 59, 0.02, 2)] * 9
    assert scored(index, found)[1].per_class["score_thr"] == pytest.approx([0.701, 0.151, 0.2])


@pytest.mark.parametrize(
    ("kind", "second", "size"),
    [
        (Kind.WRONG_CLASS, [(100, 100, 140, 140, 0.9, 1)], 1),
        (Kind.POOR_LOCATION, [(100, 100, 140, 110, 0.9, 0)], 1),
        (Kind.DUPLICATE, [(0, 0, 20, 19, 0.4, 0), (100, 100, 140, 140, 0.3, 0)], 0),
        (Kind.BACKGROUND, [(0, 100, 99, 199, 0.9, 0), (100, 100, 140, 140, 0.3, 0)], 2),
        (Kind.MISS, [], 1),
    ],
)
def test_the_one_mistake_is_given_all_that_is_lost_under_its_kind_and_size(kind, second, size):
    index = index_of([[("a", (0, 0, 20, 20), {}), ("a", (100, 100, 140, 140), {})]])
    _, scores, diagnosis = scored(index, [[(0, 0, 20, 20, 0.5, 0), *second]])
    expected = np.zeros((5, 4))
    expected[kind, [0, 1 + size]] = lost = 1 - scores.summary["mAP50"]
    assert lost > 0.1
    assert diagnosis.costs()[..., 0] == pytest.approx(expected)
    assert len(diagnosis.without_label()) == (kind == Kind.BACKGROUND)


@pytest.mark.parametrize("backend", ["hotcoco", "pycocotools"])
@pytest.mark.parametrize(("cap", "ap"), [(300, 1), (None, 1), (150, 51 / 101)])
def test_three_hundred_objects_in_an_image_can_all_be_found(backend, cap, ap, logged):
    """Pitfall 39."""
    boxes = [(10 * x, 10 * y, 10 * x + 8, 10 * y + 8) for x in range(20) for y in range(15)]
    scorer, scores, _ = scored(index_of([[("a", b, {}) for b in boxes]]), [[(*b, 0.9, 0) for b in boxes]], backend, cap)
    assert (scores.summary["mAP"], scores.summary["AR100"]) == pytest.approx((ap, 1 / 3))
    assert scores.summary["recall"] == pytest.approx(ap, abs=0.01)
    assert (f"the best {cap} of each class" if cap else "counts all of them") in scorer.describe(scores)
    assert "mAP_large n/a" in scorer.describe(scores)
    assert any("300 objects, but test_cfg.max_per_img" in line for line in logged) == (cap == 150)
