import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy, one_hot
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import box_iou

from tests.support import random_targets
from toolbox.models.grid import Grid, flatten
from toolbox.models.yolox import SimOTA
from toolbox.models.yolox.decoding import decode_boxes, encode_boxes

STRIDES = (8, 16, 32)
CLASSES = 4


def scene(seed, counts, width=128, height=96, rows=None):
    """In float64, where adding the penalty leaves no two costs equal."""
    rng = np.random.default_rng(seed)
    shapes = [(len(counts), 5 + CLASSES, height // stride, width // stride) for stride in STRIDES]
    maps = [torch.from_numpy(rng.normal(0.5, 0.7, shape)) for shape in shapes]
    outputs, grid = flatten(maps).double(), Grid.of(maps, STRIDES)
    targets = random_targets(rng, counts, width, height, CLASSES, rows)
    boxes = decode_boxes(outputs[..., :4], grid.cells, grid.strides)
    return boxes, outputs[..., 4:], grid, targets._replace(boxes=targets.boxes.double())


def plain_simota(boxes, logits, grid, objects, labels, rule):
    """One image, one object at a time, as the method is published: {anchor: object}."""
    if not len(objects):
        return {}
    points = (grid.cells + 0.5) * grid.strides
    radius, penalty = (1.5, 1e6) if rule == "current" else (2.5, 1e5)
    near = torch.stack([((points - (box[:2] + box[2:]) / 2).abs() < radius * grid.strides).all(1) for box in objects])
    inside = torch.stack([((points > box[:2]) & (points < box[2:])).all(1) for box in objects])
    eligible, preferred = (near, near) if rule == "current" else (near | inside, near & inside)
    candidates = eligible.any(0).nonzero()[:, 0]
    scores = (logits[candidates, :1].sigmoid() * logits[candidates, 1:].sigmoid()).sqrt()
    ious = box_iou(objects, boxes[candidates])
    costs, claims = [], {}
    for number, label in enumerate(labels):
        wanted = one_hot(label, CLASSES).to(scores).expand_as(scores)
        cost = binary_cross_entropy(scores, wanted, reduction="none").sum(1) - 3 * (ious[number] + 1e-8).log()
        costs.append(cost + penalty * ~preferred[number, candidates])
        k = max(1, int(ious[number].sort(descending=True).values[:10].sum()))
        for place in costs[-1].argsort()[:k].tolist():
            claims.setdefault(place, []).append(number)
    cheapest = torch.stack(costs).argmin(0).tolist()
    return {int(candidates[at]): who[0] if len(who) == 1 else cheapest[at] for at, who in claims.items()}


def assigned(assigner, *arguments):
    anchors, objects, valid = assigner(*arguments)
    return [
        dict(zip(a[v].tolist(), o[v].tolist(), strict=True)) for a, o, v in zip(anchors, objects, valid, strict=True)
    ]


def assert_equals_the_loop(rule, boxes, logits, grid, targets):
    expected = [
        plain_simota(boxes[i], logits[i], grid, targets.boxes[i, valid], targets.labels[i, valid], rule)
        for i, valid in enumerate(targets.valid)
    ]
    assert assigned(SimOTA(rule), boxes, logits, grid, targets) == expected


@pytest.mark.parametrize("rule", ["current", "paper"])
@given(seed=st.integers(0, 2**32), counts=st.lists(st.integers(0, 12), min_size=1, max_size=4))
def test_the_batch_equals_a_plain_loop(rule, seed, counts):
    assert_equals_the_loop(rule, *scene(seed, counts))


@pytest.mark.parametrize("rule", ["current", "paper"])
@pytest.mark.parametrize(("counts", "size"), [([0, 0], 128), ([300, 0, 2], 256), ([1, 3], 32)])
def test_empty_crowded_and_tiny_batches_equal_the_loop(rule, counts, size):
    assert_equals_the_loop(rule, *scene(1, counts, size, size))


def test_neither_padding_nor_chunking_changes_the_result():
    expected = assigned(SimOTA(), *scene(2, [9, 4]))
    assert len(expected[0]) >= 9
    assert assigned(SimOTA(), *scene(2, [9, 4], rows=64)) == expected
    assert assigned(SimOTA(max_pairs=1), *scene(2, [9, 4])) == expected


class Watch(TorchDispatchMode):
    """Records the largest tensor made, and each operation that would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.largest, self.reads = 0, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if any(word in str(operation) for word in ("nonzero", "_local_scalar", "masked_select", "unique")):
            self.reads.append(operation)
        self.largest = max(self.largest, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_2000_boxes_among_empty_images_stay_within_the_budget():
    """Pitfall 29. All pairs at once would be 4 x 2,000 x 2,100."""
    arguments = scene(3, [0, 2000, 0, 0], 320, 320)
    with Watch() as watch:
        chunked = SimOTA()(*arguments)
    assert watch.largest <= 2**19
    assert all(map(torch.equal, chunked, SimOTA(max_pairs=2**30)(*arguments)))


@pytest.mark.parametrize("batch", [2, 32])
def test_nothing_is_read_back_at_any_batch_size(batch):
    """Pitfall 32."""
    arguments = scene(4, [5] * batch)
    with Watch() as watch:
        SimOTA()(*arguments)
    assert not watch.reads


@given(st.integers(0, 2**32))
def test_encoding_undoes_decoding(seed):
    boxes, _, grid, _ = scene(seed, [0])
    again = decode_boxes(encode_boxes(boxes, grid.cells, grid.strides), grid.cells, grid.strides)
    assert torch.allclose(again, boxes, atol=1e-4)
