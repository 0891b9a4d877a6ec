"""The authors' files are out of reach, so these are built from their published keys and shapes."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from det3d_plugin.models.importer import in_other_convention

import toolbox
from tests.support import same_tensors
from toolbox import UserError
from toolbox.checkpoint import load_checkpoint
from toolbox.models.weights import restore_model

HEAD, BODY = "pts_bbox_head", "pts_bbox_head.transformer"


class State(dict):
    def layer(self, name, *shape, bias=True):
        self[f"{name}.weight"] = torch.zeros(()).expand(shape)
        if bias:
            self[f"{name}.bias"] = torch.zeros(shape[0])

    def norm(self, name, width):
        self.update({f"{name}.{key}": torch.ones(width) for key in ("weight", "bias", "running_mean", "running_var")})

    def block(self, name, norms):
        self.layer(f"{name}.ffns.0.layers.0.0", 512, 256)
        self.layer(f"{name}.ffns.0.layers.1", 256, 512)
        for number in range(norms):
            self.layer(f"{name}.norms.{number}", 256)

    def deformable(self, name):
        for part, rows in (
            ("sampling_offsets", 256),
            ("attention_weights", 128),
            ("value_proj", 256),
            ("output_proj", 256),
        ):
            self.layer(f"{name}.{part}", rows, 256)

    def head(self, queries, axes):
        self.layer(f"{HEAD}.query_embedding", queries, 512, bias=False)
        self.layer(f"{BODY}.reference_points", axes, 256)
        for n in range(6):
            self.block(f"{BODY}.decoder.layers.{n}", 3)
            for part, shape in {"0": (256, 256), "1": (256,), "3": (256, 256), "4": (256,), "6": (10, 256)}.items():
                self.layer(f"{HEAD}.cls_branches.{n}.{part}", *shape)
            for part, rows in {"0": 256, "2": 256, "4": 10}.items():
                self.layer(f"{HEAD}.reg_branches.{n}.{part}", rows, 256)
            yield f"{BODY}.decoder.layers.{n}.attentions"


def camera_backbone():
    state, inputs = State(), 64
    state.layer("img_backbone.conv1", 64, 3, 7, 7, bias=False)
    state.norm("img_backbone.bn1", 64)
    for stage, depth in enumerate((3, 4, 23, 3), 1):
        for number in range(depth):
            name, width = f"img_backbone.layer{stage}.{number}", 32 * 2**stage
            for n, shape in enumerate([(width, inputs, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)], 1):
                state.layer(f"{name}.conv{n}", *shape, bias=False)
                state.norm(f"{name}.bn{n}", shape[0])
            if stage > 2:
                state.layer(f"{name}.conv2.conv_offset", 27, width, 3, 3)
            if not number:
                state.layer(f"{name}.downsample.0", 4 * width, inputs, 1, 1, bias=False)
                state.norm(f"{name}.downsample.1", 4 * width)
            inputs = 4 * width
    for n in range(4):
        state.layer(f"img_neck.fpn_convs.{n}.conv", 256, 256, 3, 3)
        if n < 3:
            state.layer(f"img_neck.lateral_convs.{n}.conv", 256, 512 * 2**n, 1, 1)
    return state


def pillar_backbone(features=10):
    state, inputs = State(), 64
    state.layer("pts_voxel_encoder.pfn_layers.0.linear", 64, features, bias=False)
    state.norm("pts_voxel_encoder.pfn_layers.0.norm", 64)
    for block, (width, depth) in enumerate(((64, 4), (128, 6), (256, 6))):
        for j in range(depth):
            state.layer(f"pts_backbone.blocks.{block}.{3 * j}", width, inputs, 3, 3, bias=False)
            state.norm(f"pts_backbone.blocks.{block}.{3 * j + 1}", inputs := width)
        for kind, shape in (("lateral", (width, 1, 1)), ("fpn", (256, 3, 3))):
            state.layer(f"pts_neck.{kind}_convs.{block}.conv", 256, *shape, bias=False)
            state.norm(f"pts_neck.{kind}_convs.{block}.bn", 256)
    return state


def dgcnn():
    state = pillar_backbone()
    state[f"{BODY}.level_embeds"] = torch.zeros(4, 256)
    for n in range(2):
        state.block(f"{BODY}.encoder.layers.{n}", 2)
        state.deformable(f"{BODY}.encoder.layers.{n}.attentions.0")
    for name in state.head(300, 2):
        state.deformable(f"{name}.1")
        for n in (1, 2):
            state.layer(f"{name}.0.conv{n}.0", 256, 512, 1, 1, bias=False)
            state.norm(f"{name}.0.conv{n}.1", 256)
    return state


def opened(state, **meta):
    torch.save({"meta": meta, "state_dict": dict(state)}, "authors.pth")
    return load_checkpoint("authors.pth")


def test_detr3d_is_imported_whole_and_has_the_published_size():
    state = camera_backbone()
    state[f"{HEAD}.code_weights"] = torch.ones(10)
    for name in state.head(900, 3):
        state |= {
            f"{name}.0.attn.in_proj_weight": torch.zeros(768, 256),
            f"{name}.0.attn.in_proj_bias": torch.zeros(768),
        }
        shapes = {"0.attn.out_proj": (256, 256), "1.attention_weights": (24, 256), "1.output_proj": (256, 256)}
        shapes |= {f"1.position_encoder.{n}": s for n, s in ((0, (256, 3)), (1, (256,)), (3, (256, 256)), (4, (256,)))}
        for part, shape in shapes.items():
            state.layer(f"{name}.{part}", *shape)
    assert sum(map(torch.numel, restore_model(opened(state), "").parameters())) == 53_665_545


@pytest.mark.parametrize(
    ("meta", "is_old"),
    [
        ({"mmdet3d_version": "0.17.1+a"}, True),
        ({}, True),
        ({"mmdet3d_version": "1.0.0rc6"}, False),
        ({"mmdet3d_version": "0.17.1", "detr3d_convert_tag": True}, False),
    ],
)
def test_a_car_keeps_its_length_along_its_heading_in_either_convention(meta, is_old):
    """Pitfall 44."""
    state, heading = dgcnn(), math.pi / 6
    sides, angle = ((2, 4), -heading - math.pi / 2) if is_old else ((4, 2), heading)
    state[f"{HEAD}.reg_branches.5.4.bias"] = torch.tensor(
        [0, 0, *map(math.log, sides), -1, 0, math.sin(angle), math.cos(angle), 3, 0]
    )
    checkpoint = opened(state, **meta)
    assert same_tensors(in_other_convention(in_other_convention(checkpoint.weights)), checkpoint.weights)
    checkpoint.model["pillars"] |= {"cells": 32}
    checkpoint.save(Path("small.pt"))
    (found,) = toolbox.Predictor("small.pt", 0, "cpu")(np.ones((9, 5)))
    assert found.boxes[0] == pytest.approx([0, 0, -1, 4, 2, 1, heading, 3, 0], abs=1e-4)


def test_the_starting_backbones_are_imported_and_an_unexplained_or_missing_key_is_refused():
    fcos3d = camera_backbone()
    fcos3d.layer("bbox_head.conv_depth", 1, 256, 1, 1)
    fcos3d.layer("img_neck.fpn_convs.4.conv", 256, 256, 3, 3)
    assert {key.split(".")[0] for key in opened(fcos3d).weights} == {"backbone", "neck"}
    assert opened(pillar_backbone(11) | {f"{HEAD}.conv_cls.bias": torch.ones(3)}).model["pillars"]["z_offset"]
    with pytest.raises(UserError, match="unexplained tensors: head.extra"):
        opened(dgcnn() | {f"{HEAD}.extra": torch.ones(1)})
    with pytest.raises(UserError, match="lacks encoder.level_embeds"):
        opened({key: value for key, value in dgcnn().items() if "level_embeds" not in key})
