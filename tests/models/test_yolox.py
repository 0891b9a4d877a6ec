import numpy as np
import pytest
import torch

from tests.support import noise, random_targets, runner_for, same_tensors
from toolbox import UserError
from toolbox.checkpoint import load_checkpoint
from toolbox.config import load_config
from toolbox.engine.briefing import count_flops
from toolbox.engine.step import Objective
from toolbox.models.layers.folding import fold_norms
from toolbox.models.weights import load_for_fine_tuning, restore_model
from toolbox.models.yolox.importer import rename
from toolbox.registry import MODELS
from toolbox.structures.batch import Progress

STEM = "backbone.backbone.stem.conv."


def build(size="nano", classes=80, **overrides):
    cfg = load_config(f"configs/yolox/yolox_{size}_coco.py", {f"model.{k}": v for k, v in overrides.items()})
    return MODELS.build(cfg.model, "model", num_classes=classes)


@pytest.mark.parametrize(
    ("size", "side", "parameters", "keys", "gflops"),
    [
        ("nano", 416, 912_159, 642, 1.08),
        ("tiny", 416, 5_055_855, 462, 6.45),
        ("s", 640, 8_968_255, 462, 26.8),
        ("m", 640, 25_326_495, 606, 73.8),
        ("l", 640, 54_208_895, 750, 155.6),
        ("x", 640, 99_071_455, 894, 281.9),
    ],
)
def test_each_size_has_its_published_counts(size, side, parameters, keys, gflops):
    with torch.device("meta"):
        model = build(size)
        flops = count_flops(model, {"images": torch.zeros(1, 3, side, side, dtype=torch.uint8)})
    assert (sum(map(torch.numel, model.parameters())), len(model.state_dict())) == (parameters, keys)
    assert flops / 1e9 == pytest.approx(gflops, rel=0.04)  # the published count includes BatchNorm


@pytest.mark.parametrize("activation", ["ReLU", "LeakyReLU", "Hardswish", "Mish"])
def test_depth_width_and_activation_are_free(activation):
    model = build("s", 2, depth=0.5, width=0.2, activation=activation)
    kinds = {type(module).__name__ for module in model.modules()}
    assert activation in kinds
    assert "SiLU" not in kinds
    assert model.decode(model(noise()))[1].shape == (2, 126, 2)


def test_the_loss_is_one_graph_without_a_host_read_and_is_not_retraced():
    graphs = []
    objective = Objective(build("s", 3, width=0.125), "cpu", "fp32")
    compiled = torch.compile(objective, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for seed, counts in enumerate([[3, 8], [0, 0]]):
        arguments = {"images": noise()}, random_targets(np.random.default_rng(seed), counts, 96, 64, 3, 8)
        progress = Progress.at(seed / 2, bool(seed))
        assert compiled(*arguments, progress)["loss"].item() == pytest.approx(
            objective(*arguments, progress)["loss"].item()
        )
    assert len(graphs) == 1
    assert not [node for node in graphs[0].graph.nodes if str(node.target) in ("item", "nonzero", "tolist")]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_batch_without_boxes_gives_finite_fp32_losses_and_every_gradient(precision):
    model = build("s", 3, width=0.125)
    targets = random_targets(np.random.default_rng(0), [0, 0], 96, 64, 3)
    losses = Objective(model, "cpu", precision)({"images": noise()}, targets, Progress.at(1, True))
    losses["loss"].backward()
    assert losses["loss"].dtype == torch.float32
    assert losses["loss"].item() == losses["loss_obj"].item() > 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("last_phase", [False, True])
def test_losses_and_gradients_equal_the_originals_on_a_real_batch(shared, nano_weights, last_phase):
    original = pytest.importorskip("yolox.config", reason="needs requirements/oracles.txt").YoloxNano().get_model()
    original.load_state_dict(torch.load(nano_weights)["model"])
    original.train().head.use_l1 = last_phase
    options = {"data.input_size": 256, "data.multiscale": None, "load_from": str(nano_weights)}
    runner = runner_for(shared / "coco_50", options, "configs/yolox/yolox_nano_coco.py")
    batch, model = next(runner.batches), runner.model.train()
    boxes, labels, valid, *_ = batch.targets
    rows = [labels[..., None], (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]]

    theirs = original(batch.inputs["images"].float(), torch.cat(rows, dim=2) * valid[..., None])
    ours = runner.step.objective(batch.inputs, batch.targets, Progress.at(0, last_phase))
    (theirs["total_loss"] + ours["loss"]).backward()
    assert valid.sum() > 20
    names = {"loss_box": "iou_loss", "loss_obj": "conf_loss", "loss_cls": "cls_loss", "loss_l1": "l1_loss"}
    for name, their_name in names.items():
        assert ours[name].item() == pytest.approx(torch.as_tensor(theirs[their_name]).item(), rel=1e-4)
    largest = max(parameter.grad.norm() for parameter in original.parameters())
    for name, parameter in original.named_parameters():
        error = (model.get_parameter(rename(name)).grad - parameter.grad).norm()
        assert error <= 2e-3 * parameter.grad.norm() + 1e-6 * largest, name


def test_a_full_convolution_model_of_the_authors_imports_with_the_same_outputs():
    original = pytest.importorskip("yolox.config", reason="needs requirements/oracles.txt").YoloxTiny().get_model()
    for _ in range(60):
        original.train().backbone.backbone.stem(noise().float())
    torch.save({"model": original.state_dict()}, "tiny.pth")
    model = restore_model(load_checkpoint("tiny.pth"), "tiny.pth")
    theirs = original.eval()(noise().float())
    boxes, scores = model.decode(model(noise()))
    assert torch.allclose((boxes[..., :2] + boxes[..., 2:]) / 2, theirs[..., :2], atol=1e-3)
    assert torch.allclose(scores, theirs[..., 4:5] * theirs[..., 5:], rtol=1e-4)


def test_folding_keeps_the_outputs(nano_weights):
    model = restore_model(load_checkpoint(nano_weights), nano_weights)
    before = model.decode(model(noise()))[1]
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in fold_norms(model).modules())
    assert torch.allclose(model.decode(model(noise()))[1], before, atol=1e-4)


def test_legacy_weights_are_refused(nano_weights):
    content = torch.load(nano_weights)
    state = content["model"]
    # The same network, trained on (pixels - 114) / 58.
    state[f"{STEM}bn.running_mean"] -= 114 * state[f"{STEM}conv.weight"].sum(dim=(1, 2, 3))
    state[f"{STEM}conv.weight"] *= 58
    torch.save(content, "legacy.pth")
    with pytest.raises(UserError, match=r"legacy YOLOX weights.*0.1.1rc0"):
        load_checkpoint("legacy.pth")


@pytest.mark.parametrize("change", ["missing", "unexplained"])
def test_an_import_must_explain_every_key(nano_weights, change):
    content = torch.load(nano_weights)
    content["model"]["head.extra"] = torch.zeros(1)
    if change == "missing":
        del content["model"]["head.extra"], content["model"]["head.obj_preds.2.bias"]
    torch.save(content, "odd.pth")
    with pytest.raises(UserError, match=r"head.extra|head.object_outputs.2.bias"):
        restore_model(load_checkpoint("odd.pth"), "odd.pth")


def test_fine_tuning_carries_classes_over_by_name_and_says_so(nano_weights, logged):
    checkpoint = load_checkpoint(nano_weights)
    model = build(classes=2, **{"head.new_classes": "mean"})
    load_for_fine_tuning(model, ["fox", "dog"], checkpoint, nano_weights)
    old, new = checkpoint.weights["head.class_outputs.1.weight"], model.head.class_outputs[1].weight
    assert torch.equal(new[1], old[16])
    assert torch.allclose(new[0], old.mean(dim=0))
    assert "carried over by name: dog. New classes: fox" in logged[1]


def test_weights_of_another_size_are_refused(nano_weights):
    with pytest.raises(UserError, match="another model or size"):
        load_for_fine_tuning(build("s", 1), ["cat"], load_checkpoint(nano_weights), nano_weights)


def test_a_frozen_stage_keeps_its_weights_and_statistics(shapes):
    runner = runner_for(shapes, {"model.backbone.frozen_stages": 2})
    backbone = runner.model.train().backbone
    stages = [backbone.stem, backbone.dark2, backbone.dark3]
    before = [{key: value.clone() for key, value in stage.state_dict().items()} for stage in stages]
    runner.step(next(runner.batches), runner.progress, runner.optimizer, 0, 1)
    assert [same_tensors(old, stage.state_dict()) for old, stage in zip(before, stages, strict=True)] == [
        True,
        True,
        False,
    ]


def test_the_scores_that_the_authors_trainer_stores_do_not_stand_in_the_way(nano_weights):
    torch.save(torch.load(nano_weights) | {"best_ap": np.float64(0.25), "curr_ap": np.float64(0.2)}, "best_ckpt.pth")
    assert load_checkpoint("best_ckpt.pth").classes[0] == "person"
