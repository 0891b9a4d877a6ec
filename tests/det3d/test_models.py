import colorsys
import copy
import itertools
import math

import numpy as np
import pytest
import torch
from det3d_plugin.models import coder
from det3d_plugin.models.attention import CameraAttention, GraphAttention, Scene
from det3d_plugin.models.deformable import DeformableAttention, _position_code
from det3d_plugin.models.distortion import grid_mask, shift_hsv
from det3d_plugin.models.loss import SetLoss
from det3d_plugin.models.pillars import PillarEncoder
from det3d_plugin.models.resnet import DeformableResNet
from det3d_plugin.models.views import Cameras, cell_centres

from tests.support import noise
from toolbox.models.layers.folding import fold_norms
from toolbox.registry import POLICIES
from toolbox.structures.batch import Targets
from toolbox.structures.schedule import IterSchedule


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def randomised(module):
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.3)
    return module


@pytest.mark.parametrize("most", [1000, 12])
def test_pillars_equal_the_padded_ones_of_the_paper_in_values_statistics_and_gradients(most):
    encoder = randomised(PillarEncoder([0, 0, -1, 16, 16, 1], 4, channels=6, cells=16, slots=3, most=most))
    other, points = copy.deepcopy(encoder), torch.rand(2, 150, 4) * torch.tensor([7, 7, 2.4, 1]) - 1
    pillars = {}
    for frame, point in zip([0] * 150 + [1] * 150, points.flatten(0, 1), strict=True):
        place = frame, math.floor(point[1]), math.floor(point[0])
        has_room = place in pillars or sum(key[0] == frame for key in pillars) < most
        if min(place) >= 0 and -1 <= point[2] < 1 and has_room:
            pillars[place] = [*pillars.get(place, []), point][:3]
    padded = torch.zeros(len(pillars), 3, 9)
    for slots, ((_, row, column), own) in zip(padded, pillars.items(), strict=True):
        own = torch.stack(own)
        slots[: len(own)] = torch.cat(
            [own, own[:, :3] - own[:, :3].mean(0), own[:, :2] - torch.tensor([column, row]) - 0.5], 1
        )
    expected = torch.zeros(2, 16, 16, 6)
    expected[tuple(zip(*pillars, strict=True))] = other.norm(other.linear(padded).mT).relu().amax(dim=2)
    canvas = encoder(points).permute(0, 2, 3, 1)
    assert torch.allclose(canvas, expected, atol=1e-4)
    assert torch.allclose(encoder.norm.running_var, other.norm.running_var, atol=1e-5)
    (canvas.square().sum() + expected.square().sum()).backward()
    assert torch.allclose(encoder.linear.weight.grad, other.linear.weight.grad, atol=2e-3)
    assert not encoder(torch.full((1, 8, 4), 1e9)).any()


def test_the_loss_equals_a_search_of_every_assignment_and_reads_the_device_once(monkeypatch):
    logits, codes, boxes = torch.randn(2, 3, 5, 4), torch.randn(2, 3, 5, 10), torch.rand(3, 8, 9) + 0.5
    boxes[0, 0, 7:] = math.nan
    valid, labels = torch.arange(8) < torch.tensor([3, 0, 2])[:, None], torch.randint(4, (3, 8))
    expected, wanted, p = {"loss_cls": 0, "loss_box": 0}, coder.encode(boxes), logits.sigmoid()
    as_object, as_background = -0.25 * (1 - p) ** 2 * p.log(), -0.75 * p**2 * (1 - p).log()
    for layer, frame in itertools.product(range(2), range(3)):
        gaps = (codes[layer, frame, :, None] - wanted[frame]).abs().nan_to_num()
        gains = 2 * (as_object - as_background)[layer, frame][:, labels[frame]]
        costs = gains + 0.25 * gaps[..., :8].sum(2)
        choices = (list(zip(q, itertools.count())) for q in itertools.permutations(range(5), int(valid[frame].sum())))
        pairs = min(choices, key=lambda pairs, costs=costs: sum(costs[pair] for pair in pairs))
        expected["loss_cls"] += (2 * as_background[layer, frame].sum() + sum(gains[pair] for pair in pairs)) / 5
        expected["loss_box"] += sum(0.25 * (gaps[pair][:8].sum() + 0.2 * gaps[pair][8:].sum()) for pair in pairs) / 5
    transfers, cpu = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: transfers.append(1) or cpu(tensor))
    targets = Targets(boxes, labels, valid, valid & False, valid[:, :0])
    losses = SetLoss()(logits, codes, targets, True)
    assert {k: float(v) for k, v in losses.items()} == pytest.approx(
        {k: float(v) for k, v in expected.items()}, rel=1e-4
    )
    assert len(transfers) == 1
    assert SetLoss()(logits, codes * math.nan, targets, True)["loss_box"].isnan()


def test_graph_attention_equals_convolutions_over_the_farthest_pairs():
    part, queries, position = randomised(GraphAttention(8, 0, neighbours=3)), *torch.randn(2, 2, 7, 8)
    x, expected = queries + position, 0
    for edge, norm in zip(part.edges, copy.deepcopy(part.norms), strict=True):
        theirs = torch.stack([own[torch.cdist(own, own).argsort(descending=True)[:, :3]] for own in x])
        pairs = edge(torch.cat([theirs, x[:, :, None].expand_as(theirs)], dim=3))
        x = norm(pairs.flatten(0, 2)).view_as(pairs).relu().amax(dim=2)
        expected += x
    assert torch.allclose(part(queries, Scene([], None, position, None, None)), expected, atol=1e-5)


def test_deformable_attention_reads_the_cells_that_its_offsets_name():
    part, features = (
        DeformableAttention(16, 0, levels=2, points=1),
        [torch.randn(1, 16, 4, 6), torch.randn(1, 16, 3, 2)],
    )
    for layer in (part.value_proj, part.output_proj):
        torch.nn.init.eye_(layer.weight)
    part.attention_weights.bias.data = torch.tensor([0, -99.0] * 8)
    reference, queries = cell_centres(features[0])[None, 8:9], torch.zeros(1, 1, 16)  # row 1, column 2
    steps = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]
    expected = torch.cat([features[0][0, 2 * head : 2 * head + 2, 1 + y, 2 + x] for head, (x, y) in enumerate(steps)])
    assert torch.allclose(part(queries, Scene(features, None, queries, reference, None))[0, 0], expected, atol=1e-5)
    v, u = math.tau * 1.5 / 4, math.tau * 2.5 / 6
    waves = [wave(angle / period) for angle in (v, u) for period in (1, 100) for wave in (math.sin, math.cos)]
    assert _position_code(reference[0], 8)[0].tolist() == pytest.approx(waves, abs=1e-5)


def test_a_query_samples_the_cameras_that_see_it_and_a_place_lifts_back_to_its_point():
    ahead = torch.tensor([[0.5, -1, 0, 0], [0.5, 0, -1, 0], [1, 0, 0, 0]])
    cameras = Cameras(torch.stack([ahead * torch.tensor([-1, -1, 1, 1]), ahead, ahead * 0])[None])
    part, features = CameraAttention(4, 0, levels=2, cameras=3), [torch.randn(3, 4, 4, 4), torch.randn(3, 4, 2, 2)]
    torch.nn.init.eye_(part.output_proj.weight)
    torch.nn.init.zeros_(part.position_encoder[4].weight)
    part.attention_weights.bias.data = torch.tensor([9, 9, 0, -99, 9, 9.0])
    point, queries = torch.tensor([[[8, -3, 1.0]]]), torch.zeros(1, 1, 4)  # at u = 7 / 8 and v = 3 / 8
    assert torch.allclose(
        part(queries, Scene(features, cameras, queries, point, point))[0, 0], features[0][1, :, 1, 3] / 2
    )
    assert torch.allclose(cameras.lift(cameras.locate(point)[0])[:, 1], point, atol=1e-5)


def test_a_deformable_resnet_is_the_same_recomputed_and_folded():
    part = randomised(
        DeformableResNet(name="test_resnet", strides=(8, 16, 32), pretrained=False, recompute=False)
    ).eval()
    other, images = copy.deepcopy(part), noise().float() / 255
    other.recompute = True
    outputs = [network(images)[-1] for network in (part, other, fold_norms(copy.deepcopy(part)))]
    assert torch.allclose(outputs[0], outputs[2], atol=1e-4)
    (outputs[0].sum() + outputs[1].sum()).backward()
    assert part.network.layer3[0].conv2.conv_offset.weight.grad.any()
    assert all(
        torch.allclose(a.grad, b.grad, atol=1e-5) for a, b in zip(part.parameters(), other.parameters(), strict=True)
    )


def test_hue_and_saturation_change_as_in_colorsys_and_the_grid_mask_drops_about_a_quarter():
    images = torch.rand(9, 3, 1, 1) * 255
    for (b, g, r), shifted in zip(images.flatten(1).tolist(), shift_hsv(images, torch.tensor(-18), 1.4), strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(r, g, b)
        assert shifted.flatten().tolist()[::-1] == pytest.approx(
            colorsys.hsv_to_rgb((hue - 0.05) % 1, saturation * 1.4, value), abs=0.01
        )
    kept = np.array([grid_mask(64, 96, 0.7, "cpu").float().mean() for _ in range(300)])
    assert ((kept < 1).mean(), kept[kept < 1].mean()) == pytest.approx((0.7, 0.72), abs=0.07)


def test_one_cycle_peaks_where_it_is_told():
    policy = POLICIES.build({"policy": "onecycle"})
    factors = [policy.factor(iteration, IterSchedule(10, 100, 0)) for iteration in (0, 2, 4, 7, 10)]
    assert factors == pytest.approx([1, 5.5, 10, 5.00005, 1e-4])
