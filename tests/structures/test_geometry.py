import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import random_boxes
from toolbox.structures.geometry import Size, transform_boxes, xywh_to_xyxy, xyxy_to_xywh
from toolbox.structures.schedule import Schedule

seeds = st.integers(0, 2**32)


@given(seeds)
def test_a_moved_box_bounds_its_four_moved_corners(seed):
    rng = np.random.default_rng(seed)
    matrix = np.vstack([rng.normal(size=(2, 3)), [0, 0, 1]])
    x0, y0, x1, y1 = box = random_boxes(rng, 1, 200, 100)[0]
    corners = (matrix @ [[x0, x1, x0, x1], [y0, y0, y1, y1], [1, 1, 1, 1]])[:2]
    assert transform_boxes(box[None], matrix)[0] == pytest.approx([*corners.min(axis=1), *corners.max(axis=1)])


@given(seeds)
def test_decimal_boxes_come_back_bit_for_bit(seed):
    boxes = np.random.default_rng(seed).uniform(0, 5000, (50, 4)).round(2)
    assert (xyxy_to_xywh(xywh_to_xyxy(boxes)) == boxes).all()


def test_fitting_truncates_the_sides():
    assert Size(640, 427).fitted(Size(416, 416)) == (416, 277)
    assert Size(5000, 2).fitted(Size(416, 416)) == (416, 1)


@pytest.mark.parametrize(
    ("epochs", "last_phase", "start"),
    [(300, 0.05, 2850), (12, 0.2, 100), (4, 0.05, 38), (1, 0.01, 9), (2, 0.9, 2), (10, 4, 60), (3, 15, 0), (9, 0, 90)],
)
def test_the_last_phase_is_a_fraction_or_a_count_of_epochs(epochs, last_phase, start):
    assert Schedule(epochs, 10, last_phase).last_phase_iter == start
