"""The neck of YOLOX and YOLOv5: one pass down the pyramid and one back up (Liu et al., PANet, 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from toolbox.errors import UserError
from toolbox.models.layers.blocks import CSP, Blocks
from toolbox.registry import MODELS


@MODELS.register_module()
class PAFPN(nn.Module):
    def __init__(self, in_channels: Sequence[int], blocks: Blocks) -> None:
        super().__init__()
        if len(in_channels) != 3:
            raise ValueError(f"PAFPN needs three feature maps, but the backbone gives {len(in_channels)}.")
        c3, c4, c5 = in_channels
        p3, p4, p5 = self.out_channels = tuple(blocks.channels(full) for full in (256, 512, 1024))
        repeats = blocks.repeats(3)
        self.lateral5 = blocks.conv(c5, p4)
        self.top_down4 = CSP(blocks, p4 + c4, p4, repeats, residual=False)
        self.lateral4 = blocks.conv(p4, p3)
        self.top_down3 = CSP(blocks, p3 + c3, p3, repeats, residual=False)
        self.down3 = blocks.spatial(p3, p3, 2)
        self.bottom_up4 = CSP(blocks, 2 * p3, p4, repeats, residual=False)
        self.down4 = blocks.spatial(p4, p4, 2)
        self.bottom_up5 = CSP(blocks, 2 * p4, p5, repeats, residual=False)
        self.up = nn.Upsample(scale_factor=2)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        c3, c4, c5 = features
        if c3.shape[2:] != (4 * c5.shape[2], 4 * c5.shape[3]):
            raise UserError("The input's sides must be multiples of the largest stride. Raise data.size_divisor.")
        l5 = self.lateral5(c5)
        l4 = self.lateral4(self.top_down4(torch.cat([self.up(l5), c4], dim=1)))
        p3 = self.top_down3(torch.cat([self.up(l4), c3], dim=1))
        p4 = self.bottom_up4(torch.cat([self.down3(p3), l4], dim=1))
        return [p3, p4, self.bottom_up5(torch.cat([self.down4(p4), l5], dim=1))]
