import json
import math
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torchvision.ops import batched_nms, complete_box_iou_loss

import toolbox
from tests.support import noise, on_each_device, random_targets, results, runner_for, saved, train, write_coco
from toolbox import UserError
from toolbox.checkpoint import load_checkpoint
from toolbox.config import load_config
from toolbox.engine.briefing import count_flops
from toolbox.engine.step import Objective
from toolbox.models.boxes import complete_iou
from toolbox.models.suppression import suppress
from toolbox.models.weights import load_for_fine_tuning
from toolbox.models.yolov5 import YOLOv5Head
from toolbox.models.yolov5.anchors import COCO_ANCHORS
from toolbox.registry import MODELS
from toolbox.structures.batch import Progress

PUBLISHED = "configs/yolov5/yolov5_n_coco.py"
SMALL = {"model.width": 0.125}
STRIDES = (8, 16, 32)


@pytest.fixture
def weights(shared):
    return shared / "weights/yolov5n.pt"


def build(size="n", classes=80, **overrides):
    cfg = load_config(f"configs/yolov5/yolov5_{size}_coco.py", {f"model.{k}": v for k, v in overrides.items()})
    return MODELS.build(cfg.model, "model", num_classes=classes)


@pytest.mark.parametrize(
    ("size", "parameters", "keys", "gflops"),
    [
        ("n", 1_872_157, 349, 4.5),
        ("s", 7_235_389, 349, 16.5),
        ("m", 21_190_557, 481, 49.0),
        ("l", 46_563_709, 613, 109.1),
        ("x", 86_749_405, 745, 205.7),
    ],
)
def test_each_size_has_its_published_counts(size, parameters, keys, gflops):
    with torch.device("meta"):
        model = build(size)
        flops = count_flops(model, {"images": torch.zeros(1, 3, 640, 640, dtype=torch.uint8)})
    assert (sum(map(torch.numel, model.parameters())), len(model.state_dict())) == (parameters, keys)
    assert flops / 1e9 == pytest.approx(gflops, rel=0.02)


def test_the_authors_weights_give_the_originals_detections(shared, weights, logged):
    options = {"data.rect": False, "precision": "fp32", "report": None}
    metrics = toolbox.evaluate(
        PUBLISHED, weights, shared / "coco_50", work_dir="out", cfg_options=options, device="cpu"
    )
    assert (metrics["mAP"], metrics["mAP50"]) == pytest.approx((0.3718, 0.5512), abs=2e-4)
    ours, theirs = (
        np.array([[row["image_id"], row["category_id"], *row["bbox"], 250 * row["score"]] for row in json.loads(text)])
        for text in map(Path.read_text, (Path("out/detections.json"), shared / "coco_50/expected/yolov5n.json"))
    )
    for first, second in ((ours, theirs), (theirs, ours)):
        for row in first[first[:, 6] > 250 * 0.05]:
            assert np.abs(second[second[:, 0] == row[0]] - row).max(axis=1).min() < 0.1
    assert any("AGPL" in line for line in logged)


def plain_loss(maps, targets, smoothing, iou_ratio):
    """One level, object, anchor and cell at a time."""
    classes = maps[0].shape[1] // 3 - 5
    box = obj = cls = 0
    for raw, stride, anchors, balance in zip(maps, STRIDES, COCO_ANCHORS, (4, 1, 0.4), strict=True):
        raw, (height, width) = raw.unflatten(1, (3, -1)), raw.shape[2:]
        wanted, box_terms, class_terms = torch.zeros_like(raw[:, :, 4]), [], []
        for image, row in targets.valid.nonzero().tolist():
            truth = targets.boxes[image, row]
            x, y = ((truth[:2] + truth[2:]) / 2 / stride).tolist()
            shifts = [(0, 0)]
            shifts += [(-0.5, 0)] * (x % 1 < 0.5 and x > 1) + [(0.5, 0)] * ((width - x) % 1 < 0.5 and width - x > 1)
            shifts += [(0, -0.5)] * (y % 1 < 0.5 and y > 1) + [(0, 0.5)] * ((height - y) % 1 < 0.5 and height - y > 1)
            for number, anchor in enumerate(torch.tensor(anchors)):
                ratios = (truth[2:] - truth[:2]) / anchor
                for dx, dy in shifts if max(*ratios, *(1 / ratios)) < 4 else ():
                    i, j = int(x + dx), int(y + dy)
                    out = raw[image, number, :, j, i]
                    centre = (2 * out[:2].sigmoid() - 0.5 + torch.tensor([i, j])) * stride
                    half = (2 * out[2:4].sigmoid()) ** 2 * anchor / 2
                    box_terms.append(complete_box_iou_loss(torch.cat([centre - half, centre + half]), truth))
                    target = 1 - iou_ratio + iou_ratio * max(0, 1 - box_terms[-1].item())
                    wanted[image, number, j, i] = max(wanted[image, number, j, i], target)
                    one_hot = torch.eye(classes)[targets.labels[image, row]]
                    class_terms.append(bce(out[5:], one_hot * (1 - smoothing) + smoothing / 2))
        box += sum(box_terms) / max(1, len(box_terms))
        cls += sum(class_terms) / max(1, len(class_terms)) * (classes > 1)
        obj += balance * bce(raw[:, :, 4], wanted)
    area = maps[0].shape[2] * maps[0].shape[3] * 64 / 640**2
    return {"loss_box": 0.05 * box, "loss_obj": area * obj, "loss_cls": 0.5 * classes / 80 * cls}


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([1, 4]), st.sampled_from([[3, 0], [20, 1]]), st.booleans())
def test_the_batched_loss_and_its_gradient_equal_a_plain_loop(seed, classes, counts, is_blended):
    torch.manual_seed(seed)
    smoothing, iou_ratio = (0.1, 0.5) if is_blended else (0, 1)
    head = YOLOv5Head(classes, [1] * 3, STRIDES, loss={"label_smoothing": smoothing, "iou_ratio": iou_ratio})
    maps = [torch.randn(2, 3 * (5 + classes), 64 // step, 96 // step, requires_grad=True) for step in STRIDES]
    targets = random_targets(np.random.default_rng(seed), counts, 96, 64, classes)
    targets.boxes[0, :2] = torch.tensor([[8.0, 8, 24, 40], [80, 50, 96, 64]])  # on a cell's edge, and in a corner
    ours, theirs = head.loss(maps, targets, Progress.at(0, False)), plain_loss(maps, targets, smoothing, iou_ratio)
    for name, value in ours.items():
        assert value.item() == pytest.approx(torch.as_tensor(theirs[name]).item(), rel=1e-4)
    for mine, plain in zip(*(torch.autograd.grad(sum(side.values()), maps) for side in (ours, theirs)), strict=True):
        assert torch.allclose(mine, plain, atol=1e-6, rtol=1e-3)


def test_complete_iou_by_hand():
    tall, wide = torch.tensor([0.0, 0, 2, 4]), torch.tensor([0.0, 0, 4, 2])
    aspect = 4 / math.pi**2 * (math.atan(2) - math.atan(0.5)) ** 2
    assert complete_iou(tall, wide).item() == pytest.approx(1 / 3 - 2 / 32 - aspect**2 / (aspect + 2 / 3))


def test_the_loss_is_one_graph_without_a_host_read():
    graphs = []
    objective = Objective(build("n", 3, width=0.125, **{"head.loss.class_balance": 0.5}), "cpu", "fp32")
    compiled = torch.compile(objective, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for seed, counts in enumerate([[3, 8], [0, 0]]):
        targets = random_targets(np.random.default_rng(seed), counts, 96, 64, 3, 8)
        assert compiled({"images": noise()}, targets, Progress.at(0, False))["loss"].isfinite()
    assert len(graphs) == 1
    assert not [node for node in graphs[0].graph.nodes if str(node.target) in ("item", "nonzero", "tolist")]


def test_an_ignored_region_is_not_learnt_as_background():
    head, maps = (
        YOLOv5Head(2, [1] * 3, STRIDES),
        [torch.zeros(1, 21, 64 // s, 96 // s, requires_grad=True) for s in STRIDES],
    )
    targets = random_targets(np.random.default_rng(0), [0], 96, 64, 2)
    targets.boxes[0, 0], targets.ignore[0, 0] = torch.tensor([0, 0, 32, 64]), True
    sum(head.loss(maps, targets, Progress.at(0, False)).values()).backward()
    assert not maps[0].grad[..., :4].any()
    assert maps[0].grad[:, 4::7, :, 4:].all()


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([None, 5, 40]))
def test_suppression_equals_nms_over_every_candidate(seed, multi_label, most):
    torch.manual_seed(seed)
    corners, scores = torch.rand(400, 2) * 60, torch.rand(400, 3)
    boxes = torch.cat([corners, corners + 30], dim=1)
    offered = (scores >= 0.3) & ((scores == scores.amax(dim=1, keepdim=True)) | multi_label)
    rows, labels = offered.nonzero(as_tuple=True)
    kept = batched_nms(boxes[rows], scores[offered], labels, 0.4)[:most]
    (found,) = suppress(boxes[None], scores[None], 0.3, 0.4, most, multi_label)
    assert found.scores.tolist() == scores[offered][kept].tolist()
    assert (found.labels.tolist(), found.boxes.tolist()) == (labels[kept].tolist(), boxes[rows][kept].tolist())


def test_autoanchor_fits_boxes_that_cocos_anchors_miss_and_the_checkpoint_keeps_them(tmp_path, logged):
    bars = [[(1, (2, 10 + 5 * i, 80 + i, 2.5))] for i in range(8)]
    data = write_coco(tmp_path / "bars", {1: "wire"}, train=bars, val=bars[:1])
    anchors = saved(train(data, SMALL | {"runner.max_epochs": 1}, PUBLISHED).checkpoint)["weights"]["head.anchors"]
    assert (anchors[..., 0] > 10 * anchors[..., 1]).all()
    assert any("which fit 100.0%" in line for line in logged)
    fixed = runner_for(data, SMALL | {"model.head.autoanchor": False}, PUBLISHED)
    assert fixed.model.head.anchors.tolist() == torch.tensor(COCO_ANCHORS).tolist()
    assert any("fit no anchor" in line for line in logged)


def test_anchors_that_fit_stay_and_written_ones_win_over_loaded_ones(shapes, weights):
    options = {"load_from": str(weights)}
    assert runner_for(shapes, options, PUBLISHED).model.head.anchors.tolist() == torch.tensor(COCO_ANCHORS).tolist()
    own = (torch.tensor(COCO_ANCHORS) + 1).tolist()
    assert runner_for(shapes, options | {"model.head.anchors": own}, PUBLISHED).model.head.anchors.tolist() == own


def test_a_class_keeps_its_logits_and_its_boxes_when_others_are_added(weights, logged):
    """Pitfall 38."""
    checkpoint, old, new = load_checkpoint(weights), build(), build(classes=2, **{"head.new_classes": "mean"})
    load_for_fine_tuning(old, checkpoint.classes, checkpoint, weights)
    load_for_fine_tuning(new, ["fox", "dog"], checkpoint, weights)
    (boxes, scores), (new_boxes, new_scores) = (model.decode(model.eval()(noise())) for model in (old, new))
    assert torch.allclose(new_scores[..., 1], scores[..., 16], rtol=1e-4, atol=0)
    assert torch.allclose(new_boxes, boxes, atol=1e-3)
    assert any("will not detect person" in line and "does not prevent forgetting" in line for line in logged)


@pytest.fixture
def their_classes(monkeypatch):
    """Stand-ins under the authors' names, with which to write a file like theirs."""
    module = types.ModuleType("models.yolo")
    for name in ("DetectionModel", "Segment"):
        setattr(module, name, type(name, (torch.nn.Module,), {"__module__": "models.yolo"}))
    monkeypatch.setitem(sys.modules, "models", types.ModuleType("models"))
    monkeypatch.setitem(sys.modules, "models.yolo", module)
    return module


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pickle_is_refused_with_the_name_that_is_not_allowed(their_classes):
    for name, content in ((r"models\.yolo\.Segment", their_classes.Segment()), (r"\.mkdir", Trap())):
        torch.save({"model": their_classes.DetectionModel(), "ema": content}, "theirs.pt")
        with pytest.raises(UserError, match=f"{name}, which is not on the allow-list"):
            load_checkpoint("theirs.pt")
    assert not Path("sprung").exists()


def test_another_architecture_is_refused_whatever_else_the_file_holds(their_classes):
    content = {"model": their_classes.DetectionModel(), "best_fitness": np.array([0.3]), "opt": {"data": Path("a")}}
    torch.save(content, "theirs.pt")
    with pytest.raises(UserError, match="not one of its three-level detectors"):
        load_checkpoint("theirs.pt")


def test_the_warm_up_moves_biases_weights_momentum_and_accumulation_as_published(shapes):
    options = {"runner.max_epochs": 20, "lr_config.warmup": 5, "momentum_config.warmup": 5, "data.samples_per_gpu": 3}
    runner = runner_for(shapes, SMALL | options, PUBLISHED)
    seen = []
    for runner.iter in (0, 5, 15):
        runner.call_hook("before_train_iter", batch_idx=0, data_batch=next(runner.batches))
        groups = runner.optimizer.param_groups
        seen.append([*(group["lr"] for group in groups), groups[0]["momentum"], runner.step.next_group])
    expected = [[0, 0, 0.1, 0.8, 1], [0.01 / 3, 0.01 / 3, 0.07, 0.8 + 0.137 / 3, 8], [0.01, 0.01, 0.01, 0.937, 21]]
    assert np.array(seen) == pytest.approx(np.array(expected))
    assert [group["weight_decay"] for group in groups] == pytest.approx([5e-4 * 63 / 64, 0, 0])
    assert [len(group["params"]) for group in groups] == [60, 57, 60]


def test_under_a_nominal_batch_gradients_are_summed_over_images(shapes):
    runner = runner_for(shapes, SMALL | {"optimizer_config.grad_clip": None, "optimizer.lr": 0}, PUBLISHED)
    batches, layer = [next(runner.batches) for _ in range(2)], runner.model.head.outputs[0]
    losses = [runner.step.objective(batch.inputs, batch.targets, runner.progress)["loss"] for batch in batches]
    (expected,) = torch.autograd.grad(4 * sum(losses), layer.bias)
    for position, batch in enumerate(batches):
        runner.step(batch, runner.progress, runner.optimizer, position, 2)
        assert runner.step.updated == bool(position)
    assert torch.allclose(layer.bias.grad, expected, atol=1e-6)


@on_each_device
def test_a_fine_tune_overfits_and_its_predictions_are_those_that_were_counted(shapes, weights, device):
    """Pitfall 41, from end to end: rectangular inputs, thresholds and all."""
    options = {"data.input_size": 160, "runner.max_epochs": 25, "data.val.split": "train", "data.progressive": None}
    options |= {"data.train.pipeline.mosaic": None, "data.train.pipeline.affine": None, "evaluation.interval": "end"}
    options |= {"checkpoint_config.interval": "end"}
    run = train(shapes, options, "configs/finetune/yolov5_n.py", load_from=weights, device=device)
    assert run.metrics["mAP50"] > 0.8
    assert float(results(run.work_dir)[-1]["val_loss"]) < float(results(run.work_dir)[0]["loss"])
    predictions = toolbox.Predictor(run.checkpoint, device=device)(sorted((shapes / "train").iterdir()))
    predicted = np.bincount(np.concatenate([found.labels for found in predictions]), minlength=3)
    objects = np.bincount(runner_for(shapes).data.indexes["train"].labels)
    table = toolbox.evaluate(run.work_dir / "config.py", run.checkpoint, cfg_options={"report": {}}, work_dir="out")
    assert table["precision"] == pytest.approx(run.metrics["precision"])
    columns = np.genfromtxt("out/per_class.csv", delimiter=",", names=True, encoding="utf-8-sig")
    assert predicted == pytest.approx(objects * columns["recall"] / columns["precision"])


def test_a_single_class_keeps_its_scores_when_a_second_is_added():
    old, new = build(classes=1).eval(), build(classes=2).eval()
    old.head.outputs[0].bias.data[5::6] = -3  # as a fine-tune leaves it: loaded, and never trained
    new.load_state_dict(old.state_dict() | new.adapt_classes(old.state_dict(), torch.tensor([-1, 0])))
    assert torch.allclose(new.decode(new(noise()))[1][..., 1], old.decode(old(noise()))[1][..., 0], rtol=0.011)


def test_the_other_familys_weights_are_refused(shapes, weights, nano_weights):
    for config, file in ((PUBLISHED, nano_weights), ("configs/yolox/yolox_s_coco.py", weights)):
        with pytest.raises(UserError, match="config of that family"):
            runner_for(shapes, {"model.width": 0.25, "load_from": str(file)}, config)
