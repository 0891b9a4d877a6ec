"""The convolution units and CSP blocks of the YOLO families."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from toolbox.models.layers.unit import ConvUnit

Activation = Literal["SiLU", "ReLU", "LeakyReLU", "Hardswish", "Mish"]


@dataclass(frozen=True)
class Blocks:
    """Makes the layers of one model size. A part that names `blocks` in its constructor is given the model's."""

    depth: float = 1.0
    width: float = 1.0
    depthwise: bool = False
    activation: Activation = "SiLU"

    def channels(self, full: int) -> int:
        """`full` is the count at width 1."""
        return math.ceil(full * self.width / 8 - 1e-9) * 8

    def repeats(self, full: int) -> int:
        """`full` is the count at depth 1."""
        return max(1, round(full * self.depth))

    def conv(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> ConvUnit:
        """Convolution, BatchNorm and the activation."""
        norm = {"type": "BN", "eps": 1e-3, "momentum": 0.03}
        unit = ConvUnit(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, norm_cfg=norm)
        unit.conv.reset_parameters()  # the recipes expect torch's initial weights, not mmcv's wider ones
        slope = {"negative_slope": 0.1} if self.activation == "LeakyReLU" else {}
        # In place, SiLU is slower: autograd has to copy its input first.
        unit.activate = getattr(nn, self.activation)(inplace="ReLU" in self.activation, **slope)
        return unit

    def spatial(self, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        """A 3 x 3 unit, or in a depthwise model its two halves."""
        if not self.depthwise:
            return self.conv(inputs, outputs, 3, stride)
        return nn.Sequential(self.conv(inputs, inputs, 3, stride, groups=inputs), self.conv(inputs, outputs))


class Bottleneck(nn.Module):
    def __init__(self, blocks: Blocks, channels: int, residual: bool) -> None:
        super().__init__()
        self.pointwise = blocks.conv(channels, channels)
        self.spatial = blocks.spatial(channels, channels)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.spatial(self.pointwise(x))
        return x + y if self.residual else y


class CSP(nn.Module):
    """Half of the channels pass through bottlenecks and half go round them (Wang et al., CSPNet, 2019)."""

    def __init__(self, blocks: Blocks, inputs: int, outputs: int, repeats: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.main = blocks.conv(inputs, half)
        self.bypass = blocks.conv(inputs, half)
        self.bottlenecks = nn.Sequential(*(Bottleneck(blocks, half, residual) for _ in range(repeats)))
        self.merge = blocks.conv(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.bottlenecks(self.main(x)), self.bypass(x)], dim=1))


class SPP(nn.Module):
    """Max pools of 5, 9 and 13, computed as three chained pools of 5."""

    def __init__(self, blocks: Blocks, channels: int) -> None:
        super().__init__()
        self.reduce = blocks.conv(channels, channels // 2)
        self.merge = blocks.conv(channels // 2 * 4, channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.reduce(x)]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(pooled, dim=1))


class Focus(nn.Module):
    """Stacks the pixels at (row, column) offsets (0,0), (1,0), (0,1), (1,1) as channels, then convolves."""

    def __init__(self, blocks: Blocks, outputs: int) -> None:
        super().__init__()
        self.unit = blocks.conv(12, outputs, 3)

    def forward(self, images: Tensor) -> Tensor:
        batch, channels, height, width = images.shape
        rows = images.permute(0, 2, 3, 1)
        pairs = torch.cat([rows[:, 0::2], rows[:, 1::2]], dim=3)  # the only copy, and it lands channels-last
        return self.unit(pairs.reshape(batch, height // 2, width // 2, 4 * channels).permute(0, 3, 1, 2))
