"""The real files are not at hand, so these are built from the published layout of their keys."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import toolbox
from tests.support import noise, runner_for
from toolbox import UserError
from toolbox.checkpoint import load_checkpoint
from toolbox.models.weights import restore_model

BLOCKS = [(stage, block) for stage, count in zip(range(2, 6), (3, 4, 6, 3), strict=True) for block in range(count)]
NORM = ("weight", "bias", "running_mean", "running_var")


def resnet_shapes():
    shapes = {"stem.conv1": (64, 3, 7, 7)}
    for stage, block in BLOCKS:
        inner = 16 * 2**stage
        inputs = 4 * inner if block else max(64, 2 * inner * (stage > 2))
        own = {"conv1": (inner, inputs, 1, 1), "conv2": (inner, inner, 3, 3), "conv3": (4 * inner, inner, 1, 1)}
        own |= {} if block else {"shortcut": (4 * inner, inputs, 1, 1)}
        shapes |= {f"res{stage}.{block}.{name}": shape for name, shape in own.items()}
    return shapes


def zoo_state(is_retinanet):
    rng, state, square = np.random.default_rng(0), {"pixel_mean": np.zeros(3)}, (256, 256, 3, 3)

    def weight(shape):
        return (rng.random(shape, "f4") - 0.5) * float(5 / np.prod(shape[1:])) ** 0.5

    for name, shape in resnet_shapes().items():
        state[f"backbone.bottom_up.{name}.weight"] = weight(shape)
        state |= {f"backbone.bottom_up.{name}.norm.{key}": rng.random(shape[0], "f4") + 0.5 for key in NORM}
    layers = {}
    for level in range(2 + is_retinanet, 6):
        layers |= {f"backbone.fpn_lateral{level}": (256, 64 * 2**level, 1, 1), f"backbone.fpn_output{level}": square}
    if is_retinanet:
        layers |= {"backbone.top_block.p6": (256, 2048, 3, 3), "backbone.top_block.p7": square}
        layers |= {f"head.{tower}_subnet.{i}": square for tower in ("cls", "bbox") for i in (0, 2, 4, 6)}
        layers |= {"head.cls_score": (720, 256, 3, 3), "head.bbox_pred": (36, 256, 3, 3)}
    else:
        rpn = {"conv": square, "objectness_logits": (3, 256, 1, 1), "anchor_deltas": (12, 256, 1, 1)}
        layers |= {f"proposal_generator.rpn_head.{name}": shape for name, shape in rpn.items()}
        layers |= {"roi_heads.box_head.fc1": (1024, 12544), "roi_heads.box_head.fc2": (1024, 1024)}
        layers |= {"roi_heads.box_predictor.cls_score": (81, 1024), "roi_heads.box_predictor.bbox_pred": (320, 1024)}
        state["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4))
    for name, shape in layers.items():
        state |= {f"{name}.weight": weight(shape), f"{name}.bias": rng.random(shape[0], "f4") - 0.5}
    return state


def written(content, protocol=2):
    Path("model.pkl").write_bytes(pickle.dumps(content, protocol))
    return "model.pkl"


def plain_pyramid(state, images, is_retinanet):
    """Straight from the file's arrays."""
    state = {key: torch.from_numpy(value) for key, value in state.items()}

    def conv(x, name, stride=1):
        weight = state[f"backbone.{name}.weight"]
        return functional.conv2d(x, weight, state.get(f"backbone.{name}.bias"), stride, weight.shape[2] // 2)

    def unit(x, name, stride=1):
        scale, shift, mean, variance = (state[f"backbone.bottom_up.{name}.norm.{key}"] for key in NORM)
        return functional.batch_norm(conv(x, f"bottom_up.{name}", stride), mean, variance, scale, shift)

    x = images - torch.tensor([103.53, 116.28, 123.675]).view(3, 1, 1)
    x, stages = functional.max_pool2d(unit(x, "stem.conv1", 2).relu(), 3, 2, 1), {}
    for stage, block in BLOCKS:
        name, stride = f"res{stage}.{block}", 2 if stage > 2 and not block else 1
        y = unit(unit(unit(x, f"{name}.conv1", stride).relu(), f"{name}.conv2").relu(), f"{name}.conv3")
        x = stages[stage] = (y + (x if block else unit(x, f"{name}.shortcut", stride))).relu()
    above, levels = None, []
    for level in range(5, 1 + is_retinanet, -1):
        above = conv(stages[level], f"fpn_lateral{level}") + (
            functional.interpolate(above, scale_factor=2) if levels else 0
        )
        levels.insert(0, conv(above, f"fpn_output{level}"))
    if not is_retinanet:
        return [*levels, levels[-1][:, :, ::2, ::2]]
    return [*levels, p6 := conv(x, "top_block.p6", 2), conv(p6.relu(), "top_block.p7", 2)]


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
def test_a_zoo_file_gives_the_pyramid_that_its_arrays_describe_and_predicts(name):
    state, config = zoo_state(name == "retinanet"), f"configs/{name}/{name}_r50_fpn_coco.py"
    checkpoint = load_checkpoint(file := written({"model": state, "__author__": "Detectron2 Model Zoo"}))
    model = restore_model(checkpoint, file, toolbox.config.load_config(config).model)
    with torch.no_grad():
        for ours, theirs in zip(
            model.features(noise()), plain_pyramid(state, noise(), name == "retinanet"), strict=True
        ):
            assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    predictor = toolbox.Predictor(file, score_thr=0.01)
    assert predictor.input.framing.canvas(type(predictor.input.framing.size)(480, 640)) == (800, 1088)
    predictor.input.framing = predictor.input.framing.scaled(0.08)
    (found,) = predictor(noise(1)[0].permute(1, 2, 0).numpy())
    assert (len(found), checkpoint.classes[0], checkpoint.class_ids[-1]) == (100, "person", 90)


def test_a_missing_or_unexplained_key_and_a_foreign_name_are_refused():
    state = zoo_state(True)
    state["roi_heads.mask_head.deconv.weight"] = state.pop("backbone.fpn_output4.bias")
    with pytest.raises(UserError, match=r"lacks neck.outputs.1.bias.*unexplained.*mask_head"):
        load_checkpoint(written({"model": state}, 5))
    with pytest.raises(UserError, match=r"\.mkdir, which is not on the allow-list"):
        load_checkpoint(written({"model": os.mkdir}, 4))


def test_msras_resnet_starts_a_run_with_frozen_norms_and_cannot_predict(shapes, logged):
    blobs, branches = {"fc1000_w": np.zeros(1), "conv1_w_momentum": np.zeros(1)}, {"shortcut": "1"}
    branches |= {"conv1": "2a", "conv2": "2b", "conv3": "2c"}
    for name, shape in resnet_shapes().items():
        *block, layer = name.split(".")
        key = "res_conv1" if block == ["stem"] else f"{'_'.join(block)}_branch{branches[layer]}"
        blobs[f"{key.removeprefix('res_')}_w"] = np.full(shape, 1e-3, "f4")
        blobs |= {f"{key}_bn_s": np.full(shape[0], len(blobs) / 100, "f4"), f"{key}_bn_b": np.zeros(shape[0], "f4")}
    options = {"load_from": written({"blobs": blobs}), "runner.max_epochs": None, "runner.max_iters": 9}
    model = runner_for(shapes, options, "configs/retinanet/retinanet_r50_fpn_coco.py").model
    norm = model.backbone.network.layer3[1].bn2
    assert (norm.weight[0], norm.running_var[0]) == (blobs["res4_1_branch2b_bn_s"][0], 1)
    assert (norm.training, norm.weight.requires_grad) == (False, False)
    learning = {
        name.split(".")[2] for name, value in model.named_parameters() if value.requires_grad and "network" in name
    }
    assert learning == {"layer2", "layer3", "layer4"}
    with pytest.raises(UserError, match="only a backbone"):
        toolbox.Predictor("model.pkl")
