import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbox import UserError
from toolbox.config import load_config
from toolbox.data.framing import Framing
from toolbox.data.painting import paint
from toolbox.data.pipeline import Pipeline
from toolbox.data.sample import Context, Sample
from toolbox.data.transforms import Letterbox, MixUp, Mosaic, RandomAffine, RandomFlip, RandomHSV
from toolbox.structures.geometry import Size
from toolbox.structures.plan import Pixels, Recolour

seeds = st.integers(0, 2**32)
SIZE = Size(160, 96)
PUBLISHED = load_config("configs/yolox_voc.py").data.train.pipeline
YOLOV5 = load_config("configs/yolov5/yolov5_n_coco.py").data.train.pipeline


def marked(rng):
    """A grey picture with one white box on it."""
    width, height = rng.integers(100, 200, 2)
    x, y = rng.integers(5, 40, 2)
    pixels = np.full((height, width, 3), 114, np.uint8)
    pixels[y : y + 40, x : x + 50] = 255
    sample = Sample.of(Pixels(pixels))
    sample.boxes = np.array([[x, y, x + 50, y + 40]], np.float32)
    sample.labels, sample.ignore = np.zeros(1, np.int64), np.zeros(1, bool)
    return sample


def smooth(rng):
    sample = marked(rng)
    sample.image = cv2.resize(rng.integers(0, 256, (4, 4, 3), np.uint8), sample.size)
    return sample


def apply(transforms, seed, source=marked, last_phase=False, eager=False):
    rng = np.random.default_rng(seed)
    context = Context(SIZE, rng, last_phase, lambda _: source(rng))
    sample = source(rng)
    for transform in transforms:
        sample = transform(sample, context)
        if eager:
            sample.flatten()
    return sample


def covered(boxes, margin):
    x, y = np.arange(SIZE.width) + 0.5, np.arange(SIZE.height)[:, None] + 0.5
    mask = np.zeros((SIZE.height, SIZE.width), bool)
    for x0, y0, x1, y1 in boxes:
        mask |= (x > x0 - margin) & (x < x1 + margin) & (y > y0 - margin) & (y < y1 + margin)
    return mask


@given(seeds)
def test_boxes_stay_on_their_pixels_through_mosaic_affine_mixup_and_flips(seed):
    affine = RandomAffine(degrees=0, shear=0, scale=(0.5, 1.5))
    sample = apply([Mosaic(), affine, MixUp(), RandomFlip(), RandomFlip(direction="vertical")], seed)
    brightness = paint(sample.plan)[..., 0]
    # Half of white over half of black is 127; anything without a box is at most 114.
    assert (brightness[covered(sample.boxes, -1.5)] > 120).all()
    assert (brightness[~covered(sample.boxes, 1.5)] < 120).all()


@given(seeds)
def test_a_rotated_box_is_the_tight_bound_of_its_pixels(seed):
    sample = apply([RandomAffine(degrees=10, scale=(0.7, 0.9), translate=0, mosaic_only=False)], seed)
    rows, columns = np.nonzero(paint(sample.plan)[..., 0] > 184)
    if sample.boxes[0, :2].min() > 0:
        bound = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert sample.boxes[0] == pytest.approx(bound, abs=1)


STEPS = {
    "mosaic": Mosaic(),
    "affine": RandomAffine(scale=(0.6, 1.2), mosaic_only=False),
    "mixup": MixUp(mosaic_only=False),
    "flip": RandomFlip(1),
    "letterbox": Letterbox(),
}


@pytest.mark.parametrize("names", list(itertools.product(STEPS, repeat=2)), ids="-".join)
def test_painting_once_equals_painting_after_every_step_in_any_order(names):
    transforms = [*(STEPS[name] for name in names), STEPS["affine"]]
    for seed in range(3):
        once, stepwise = (apply(transforms, seed, smooth, eager=eager) for eager in (False, True))
        difference = cv2.absdiff(paint(once.plan), paint(stepwise.plan)).max(axis=2)
        assert (once.boxes == stepwise.boxes).all()
        assert cv2.erode(difference, np.ones((5, 5))).max() < 8  # only the edges between layers may differ


@pytest.mark.parametrize("size", [(640, 427), (333, 500), (50, 31), (160, 96), (160, 50)])
def test_the_letterbox_is_exactly_the_resize_of_yolox(size):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    ratio = min(160 / size[0], 96 / size[1])
    width, height = int(size[0] * ratio), int(size[1] * ratio)
    expected = np.full((96, 160, 3), 114, np.uint8)
    expected[:height, :width] = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    sample = apply([Letterbox()], 0, lambda _: Sample.of(Pixels(pixels)))
    assert (paint(sample.plan) == expected).all()
    assert np.diag(sample.meta.matrix) == pytest.approx([ratio, ratio, 1])


def test_a_layer_is_read_at_most_once_and_never_when_out_of_view():
    reads = []

    class Counted(Pixels):
        def read(self):
            reads.append(id(self))
            return self.array

    def source(_):
        return Sample.of(Counted(np.zeros((96, 160, 3), np.uint8)))

    sample = apply([Mosaic(), RandomAffine(0, (3, 3), 0, 0), RandomHSV(), RandomFlip(1), Letterbox()], 3, source)
    assert not reads
    paint(sample.plan)
    assert len(reads) <= 1  # at three times the size, only the first tile can be in view


@given(seeds)
def test_hsv_shifts_stay_within_their_limits(seed):
    def source(_):
        return Sample.of(Pixels(cv2.cvtColor(np.full((2, 2, 3), (2, 150, 240), np.uint8), cv2.COLOR_HSV2BGR)))

    hue, saturation, value = cv2.cvtColor(paint(apply([RandomHSV()], seed, source).plan), cv2.COLOR_BGR2HSV)[0, 0]
    assert hue <= 7 or hue >= 177
    assert 120 <= saturation <= 180
    assert value >= 210


@pytest.mark.parametrize("shifts", [(5, -30, 30), (-5, 30, -30), (75, 0, 0)])
def test_a_colour_shift_wraps_hue_and_clips_the_rest(shifts):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 99, 3), np.uint8)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV).astype(int) + shifts
    hsv[..., 0] %= 180
    expected = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2BGR)
    difference = cv2.absdiff(paint(replace(Sample.of(Pixels(pixels)).plan, colours=(Recolour(shifts),))), expected)
    assert (difference > 1).mean() < 0.03  # a hue that is halfway between two may round the other way


def test_the_last_phase_keeps_only_colour_flip_and_letterbox():
    samples = [apply([Pipeline(PUBLISHED)], seed, last_phase=True) for seed in range(20)]
    assert all(len(sample.boxes) == len(sample.plan.groups) == 1 and not sample.is_mosaic for sample in samples)
    assert {sample.meta.matrix[0, 0] > 0 for sample in samples} == {True, False}
    assert any(sample.plan.colours for sample in samples)


def test_a_pipeline_that_ends_at_another_size_is_refused():
    with pytest.raises(UserError, match="Letterbox"):
        apply([Pipeline([{"type": "RandomFlip"}])], 0)


@given(seeds)
def test_boxes_stay_on_their_pixels_through_yolov5s_mosaic_affine_and_mixup(seed):
    steps = [
        {"type": "Mosaic", "shuffled": True},
        dict(YOLOV5.affine, min_visible=0),
        {"type": "MosaicMixUp", "prob": 1},
    ]
    sample = apply([Pipeline(steps)], seed)
    brightness = paint(sample.plan)[..., 0]
    assert [len(group.layers) for group in sample.plan.groups] == [4, 4]
    assert (brightness[covered(sample.boxes, -1.5)] > 135).all()
    assert (brightness[~covered(sample.boxes, 1.5)] < 120).all()


def test_a_centred_affine_turns_about_the_middle_and_drops_what_is_mostly_out_of_view():
    def source(_):
        sample = Sample.of(Pixels(np.zeros((96, 160, 3), np.uint8)))
        sample.boxes = np.float32([[70, 38, 90, 58], [22, 38, 41, 58], [23, 38, 43, 58]])
        sample.labels, sample.ignore = np.arange(3), np.zeros(3, bool)
        return sample

    sample = apply([RandomAffine(0, (2, 2), 0, 0, mosaic_only=False, centred=True, min_visible=0.1)], 0, source)
    assert sample.boxes.tolist() == [[60, 28, 100, 68], [0, 28, 6, 68]]


def test_hsv_gains_multiply():
    pixels = cv2.cvtColor(np.full((2, 2, 3), (170, 100, 200), np.uint8), cv2.COLOR_HSV2BGR)
    painted = paint(replace(Sample.of(Pixels(pixels)).plan, colours=(Recolour(gains=(1.2, 0.5, 1.4)),)))
    assert cv2.cvtColor(painted, cv2.COLOR_BGR2HSV)[0, 0] == pytest.approx([24, 50, 255], abs=1)


@pytest.mark.parametrize(("margin", "canvas"), [(0, (640, 448)), (16, (672, 448))])
def test_a_rectangular_input_is_padded_by_its_margin_and_never_enlarged_to_fill_it(margin, canvas):
    framing, source = Framing(Size(640, 640), rect=True, margin=margin), Pixels(np.zeros((854, 1280, 3), np.uint8))
    assert framing.canvas(source.size) == canvas
    context = Context(Size(*canvas), np.random.default_rng(0), True, None, framing.size)
    rows, columns = np.nonzero(paint(Letterbox(centred=True)(Sample.of(source), context).plan)[..., 0] == 0)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (margin, 10, margin + 639, 436)
