"""The parts of Faster R-CNN and RetinaNet, against torchvision where it agrees with Detectron2 and else by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models.detection import _utils as theirs
from torchvision.models.detection import retinanet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou, nms, roi_align

from tests.support import random_boxes, random_targets
from toolbox.config import load_config
from toolbox.models.anchored import Anchors, BoxCoder, Matcher, Sampler
from toolbox.models.anchored.anchors import place
from toolbox.models.faster_rcnn import RPN, RoIHead, pooling
from toolbox.models.faster_rcnn.rpn import Proposals
from toolbox.models.grid import Grid
from toolbox.models.retinanet import RetinaHead
from toolbox.registry import MODELS
from toolbox.structures.batch import Progress

seeds = st.integers(0, 2**32)
STRIDES = (8, 16)


def maps(channels, batch=2):
    return [torch.randn(batch, channels, 64 // stride, 96 // stride) for stride in STRIDES]


def boxes_of(rng, count):
    return torch.from_numpy(random_boxes(rng, count, 96, 64)).float()


@pytest.mark.parametrize(("name", "count"), [("faster_rcnn", 41_699_936), ("retinanet", 37_915_572)])
def test_each_has_its_published_count(name, count):
    with torch.device("meta"):
        model = MODELS.build(load_config(f"configs/{name}/{name}_r50_fpn_coco.py").model, "model", num_classes=80)
    layers = (layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear))
    assert sum(parameter.numel() for layer in layers for parameter in layer.parameters()) == count


def test_anchors_are_torchvisions_but_unrounded_and_ordered_by_size_first():
    ours = place(Anchors().shapes(), Grid.of(maps(1), STRIDES))
    generator = AnchorGenerator(((64,), (128,)), ((0.5, 1, 2),) * 2)
    assert (ours - generator(ImageList(torch.zeros(1, 3, 64, 96), [(64, 96)]), maps(1))[0]).abs().max() < 0.501
    assert ours[3].tolist() == pytest.approx([8 - 32 * 2**0.5, -16 * 2**0.5, 8 + 32 * 2**0.5, 16 * 2**0.5])
    assert Anchors((2, 4), (1, 4)).shapes()[:, 2:].tolist() == [[1, 1], [0.5, 2], [2, 2], [1, 4]]


@given(seeds)
def test_the_coder_equals_torchvisions(seed):
    rng, ours, oracle = np.random.default_rng(seed), BoxCoder(10, 5), theirs.BoxCoder((10, 10, 5, 5))
    boxes, references = boxes_of(rng, 9), boxes_of(rng, 9)
    codes = ours.encode(boxes, references)
    assert torch.allclose(codes, oracle.encode_single(boxes, references), atol=1e-4)
    assert torch.allclose(ours.decode(codes, references), boxes, atol=1e-3)
    assert torch.allclose(ours.decode(9 * codes, references), oracle.decode_single(9 * codes, references), atol=0.01)


@given(seeds, st.booleans(), st.sampled_from([None, 1, 2000]))
def test_the_matcher_equals_torchvisions_at_any_chunk_size(seed, rescue, max_pairs):
    targets = random_targets(np.random.default_rng(seed), [7, 2, 0], 96, 64, 3, rows=8)
    anchors = place(Anchors((3,)).shapes(), Grid.of(maps(1), STRIDES))
    objects, positive, negative = Matcher(0.3, 0.6, rescue, max_pairs)(anchors, targets)
    for image in range(2):
        expected = theirs.Matcher(0.6, 0.3, rescue)(box_iou(targets.boxes[image, targets.valid[image]], anchors))
        assert torch.where(positive[image], objects[image], -2 + negative[image].long()).tolist() == expected.tolist()
    assert negative[2].all()


def test_an_object_that_overlaps_no_anchor_rescues_none():
    targets = random_targets(np.random.default_rng(0), [1], 96, 64, 1)
    assert not Matcher(rescue=True)(torch.tensor([[200.0, 200, 210, 210]] * 3), targets).positive.any()


def test_a_crowded_image_is_matched_in_bounded_memory():
    """Pitfall 29."""
    largest = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            largest.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    targets = random_targets(np.random.default_rng(0), [2000, 0, 0], 96, 64, 3)
    anchors = place(Anchors((2, 3, 4)).shapes(), Grid.of(maps(1), STRIDES))
    with Watch():
        chunked = Matcher(rescue=True)(anchors, targets)
    assert max(largest) <= 2**19 < 2000 * len(anchors)
    assert all(map(torch.equal, chunked, Matcher(rescue=True, max_pairs=2**30)(anchors, targets)))


@given(seeds, st.integers(0, 30), st.integers(0, 30))
def test_the_sampler_takes_its_share_of_positives_and_fills_up_with_negatives(seed, positives, negatives):
    kinds = torch.from_numpy(np.random.default_rng(seed).permutation([1] * positives + [0] * negatives + [2] * 5))[None]
    rows, real = Sampler(16, 0.25)(kinds == 1, kinds == 0, True)
    assert len(rows.unique()) == rows.numel()
    taken = min(4, positives)
    assert kinds[0, rows[real]].bincount(minlength=3).tolist() == [min(negatives, 16 - taken), taken, 0]


@given(seeds)
def test_retinanets_losses_equal_torchvisions_but_for_the_moving_divisor(seed):
    torch.manual_seed(seed)
    head, targets = RetinaHead(3, [8, 8], STRIDES), random_targets(np.random.default_rng(seed), [5], 96, 64, 3)
    raw = maps(27, 1), maps(36, 1)
    logits, codes, _, anchors = head._by_anchor(raw)
    labelled = [{"boxes": targets.boxes[0], "labels": targets.labels[0]}]
    matched = [theirs.Matcher(0.5, 0.4, True)(box_iou(targets.boxes[0], anchors))]
    outputs = {"cls_logits": logits, "bbox_regression": codes}
    expected = retinanet.RetinaNetHead(8, 9, 3).compute_loss(labelled, outputs, [anchors], matched)
    positives, ours = int((matched[0] >= 0).sum()), head.loss(raw, targets, Progress.at(0, False))
    assert head.divisor.item() == pytest.approx(90 + 0.1 * positives)
    scaled = [value.item() * head.divisor.item() / positives for value in ours.values()]
    assert scaled == pytest.approx([value.item() for value in expected.values()], rel=1e-4)


def test_the_rpns_losses_by_hand():
    rpn = RPN([8], [32], anchors=Anchors((1,), (1,)))
    targets = random_targets(np.random.default_rng(0), [1], 96, 64, 1)
    targets.boxes[0, 0] = torch.tensor([18, 16, 50, 48])  # two pixels right of the anchor at (32, 32)
    losses = rpn.loss([torch.zeros(1, 5, 2, 3)], targets)
    assert [value.item() for value in losses.values()] == pytest.approx([6 * math.log(2) / 256, 2 / 32 / 256])


def test_the_roi_heads_losses_by_hand():
    head, targets = RoIHead(2, [4], [8], hidden=4), random_targets(np.random.default_rng(0), [1], 96, 64, 2)
    for layer in (head.class_output, head.box_output):
        torch.nn.init.zeros_(layer.weight)
    head.class_output.bias.data, head.box_output.bias.data[:4] = torch.tensor([1.0, 2, 5]).log(), 99
    targets.boxes[0, 0], targets.labels[0, 0] = torch.tensor([10, 10, 50, 50]), 1
    boxes = torch.tensor([[[14.0, 10, 54, 50], [60, 10, 90, 50], [10, 10, 50, 50]]])
    losses = head.loss(maps(4, 1)[:1], Proposals(boxes, torch.tensor([[True, True, False]])), targets)
    # The true box and the first proposal are of class 1, and the second is background, whose logit is the last.
    expected = [(2 * math.log(8 / 2) + math.log(8 / 5)) / 3, 10 * 4 / 40 / 3]
    assert [value.item() for value in losses.values()] == pytest.approx(expected)


@given(seeds)
def test_proposals_equal_a_plain_loop(seed):
    torch.manual_seed(seed)
    rpn, raw = RPN([8, 8], STRIDES, anchors=Anchors((3,)), candidates=40, proposals=30), maps(15)
    logits, codes, _, anchors = rpn._by_anchor(raw)
    for image, (boxes, valid) in enumerate(zip(*rpn.propose(raw), strict=True)):
        every, kept = rpn.coder.decode(codes[image], anchors).clamp(min=0).minimum(torch.tensor([96, 64] * 2)), []
        for level in torch.arange(len(anchors)).split([288, 72]):
            rows = level[logits[image, level].topk(40).indices]
            rows = rows[(every[rows, 2:] > every[rows, :2]).all(dim=1)]
            kept += rows[nms(every[rows], logits[image, rows], 0.7)].tolist()
        assert torch.allclose(boxes[valid], every[sorted(kept, key=lambda row: -logits[image, row])[:30]])


@given(seeds, st.booleans())
def test_pooling_and_its_gradient_equal_roi_align_on_the_level_of_each_boxs_size(seed, by_products):
    rng, strides = np.random.default_rng(seed), (4, 8, 16, 32)
    features = [torch.from_numpy(rng.random((2, 3, 480 // s, 512 // s), "f4")).requires_grad_() for s in strides]
    boxes = torch.from_numpy(random_boxes(rng, 12, 512, 480, 1)).float().view(2, 6, 4)
    boxes[0, :3] = torch.tensor([[0, 0, 512, 480], [0, 0, 111, 112], [0, 0, 113, 112]])
    expected = []
    for image, box in ((i, box) for i in range(2) for box in boxes[i]):
        level = min(5, max(2, math.floor(4 + math.log2(math.sqrt((box[2:] - box[:2]).prod()) / 224))))
        expected.append(roi_align(features[level - 2][image, None], [box[None]], 7, 2**-level, 0, True).flatten())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pooling, "_SMALL_MAP", 10**9 * by_products)
        ours, expected = pooling.pool(features, strides, boxes), torch.stack(expected)
    assert torch.allclose(ours, expected, atol=1e-4)
    gradients = (torch.autograd.grad(side.square().sum(), features[0])[0] for side in (ours, expected))
    assert torch.allclose(*gradients, atol=1e-3)
