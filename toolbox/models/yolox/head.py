"""YOLOX's decoupled head."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from torch import Tensor, nn

from toolbox.models.class_rows import NewClasses, carried_rows
from toolbox.models.grid import Grid, flatten
from toolbox.models.layers.blocks import Blocks
from toolbox.models.yolox.decoding import decode_boxes
from toolbox.models.yolox.loss import yolox_loss
from toolbox.registry import MODELS, NonNegative, Part, Probability, Spec
from toolbox.structures.batch import Progress, Targets

_PRIOR_BIAS = -math.log(99)
"""Objectness and every class start at a probability of 0.01."""


@MODELS.register_module()
class YOLOXHead(nn.Module):
    """`l1_weight` weighs the L1 loss of the last phase.

    `new_classes` says how fine-tuning starts a class that the loaded weights lack: at `random`, or from the
    `mean` of their classes. With a `class_balance` of 1, each class in a batch weighs the same, as it does in mAP.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        blocks: Blocks,
        assigner: Annotated[Spec | None, Part(MODELS, "SimOTA")] = None,
        box_loss: Annotated[Spec | None, Part(MODELS, "IoULoss")] = None,
        l1_weight: NonNegative = 1.0,
        new_classes: NewClasses = "random",
        class_balance: Probability = 0,
    ) -> None:
        super().__init__()
        self.strides, self.l1_weight, self.new_classes = tuple(strides), l1_weight, new_classes
        self.class_balance = class_balance
        self.assigner = MODELS.build(assigner or {}, "assigner", "SimOTA")
        self.box_loss = MODELS.build(box_loss or {}, "box_loss", "IoULoss")
        width = blocks.channels(256)

        def towers() -> nn.ModuleList:
            return nn.ModuleList(nn.Sequential(*(blocks.spatial(width, width) for _ in range(2))) for _ in strides)

        def outputs(count: int, bias: float | None = None) -> nn.ModuleList:
            layers = [nn.Conv2d(width, count, 1) for _ in strides]
            if bias is not None:
                for layer in layers:
                    layer.bias = nn.Parameter(torch.full((count,), bias))
            return nn.ModuleList(layers)

        self.stems = nn.ModuleList(blocks.conv(channels, width) for channels in in_channels)
        self.class_towers, self.box_towers = towers(), towers()
        self.class_outputs = outputs(num_classes, _PRIOR_BIAS)
        self.box_outputs = outputs(4)
        self.object_outputs = outputs(1, _PRIOR_BIAS)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """For each level, (B, 5 + C, H, W): box, objectness and classes."""
        maps = []
        for level, feature in enumerate(features):
            x = self.stems[level](feature)
            where, what = self.box_towers[level](x), self.class_towers[level](x)
            parts = self.box_outputs[level](where), self.object_outputs[level](where), self.class_outputs[level](what)
            # Joined with the channels last, which the one-channel objectness would otherwise undo.
            maps.append(torch.cat([part.permute(0, 2, 3, 1) for part in parts], dim=3).permute(0, 3, 1, 2))
        return maps

    def loss(self, maps: Sequence[Tensor], targets: Targets, progress: Progress) -> dict[str, Tensor]:
        outputs, grid = flatten(maps), Grid.of(maps, self.strides)
        fixed = outputs.detach()
        matches = self.assigner(decode_boxes(fixed[..., :4], grid.cells, grid.strides), fixed[..., 4:], grid, targets)
        l1_weight = self.l1_weight * progress.last_phase
        return yolox_loss(outputs, grid, targets, matches, self.box_loss, l1_weight, self.class_balance)

    def decode(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        outputs, grid = flatten(maps), Grid.of(maps, self.strides)
        scores = outputs[..., 4:5].sigmoid() * outputs[..., 5:].sigmoid()
        return decode_boxes(outputs[..., :4], grid.cells, grid.strides), scores

    def adapt_classes(self, old: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        """The class layers, with the `rows` of `old` for known classes. -1 marks a new class."""
        fresh = self.class_outputs.state_dict(prefix="class_outputs.")
        return {
            key: carried_rows(value, old[key], rows, self.new_classes)
            for key, value in fresh.items()
            if key in old and old[key].shape[1:] == value.shape[1:]
        }
