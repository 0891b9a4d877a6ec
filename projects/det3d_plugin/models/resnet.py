"""A ResNet whose last stages have deformable convolutions (DCNv2: Zhu et al., 2019)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torchvision.ops import deform_conv2d

from toolbox.models.backbones.timm_backbone import TimmBackbone
from toolbox.models.layers.folding import batch_norms
from toolbox.models.layers.plain import Conv
from toolbox.models.layers.unit import folded
from toolbox.registry import MODELS


class DeformableConv(Conv):
    """Takes the place of a 3 x 3 `conv`. It starts with no offsets, and with every tap at half its weight."""

    def __init__(self, conv: Any) -> None:
        super().__init__(conv.in_channels, conv.out_channels, 3, conv.stride[0], bias=False)
        self.weight, self.follows = conv.weight, conv.follows
        self.conv_offset = Conv(conv.in_channels, 27, 3, conv.stride[0]).requires_grad_(conv.weight.requires_grad)
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        is_folded = self.follows and self.follows[0].is_absorbed(x)
        weight, bias = folded(self, self.follows[0]) if is_folded else (self.weight, self.bias)
        offsets, mask = self.conv_offset(x).float().split([18, 9], dim=1)
        y = deform_conv2d(x.float(), offsets, weight, bias, self.stride, self.padding, mask=mask.sigmoid())
        return y.contiguous(memory_format=torch.channels_last)


@MODELS.register_module()
class DeformableResNet(TimmBackbone):
    """With `recompute`, the backward pass runs each block again, to save memory. "auto" does so on a CPU."""

    def __init__(
        self,
        deformable_stages: Sequence[Annotated[int, Meta(ge=1, le=4)]] = (3, 4),
        recompute: bool | Literal["auto"] = "auto",
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.recompute = recompute
        if not hasattr(self.network, "layer4"):
            raise ValueError(f"{self.name} is no ResNet. For any other network, use TimmBackbone.")
        for block in (block for stage in deformable_stages for block in self.network[f"layer{stage}"]):
            block.conv2 = DeformableConv(block.conv2)

    def forward(self, images: Tensor) -> list[Tensor]:
        is_wanted = images.is_cpu if self.recompute == "auto" else self.recompute
        # A second pass would count a batch twice in the statistics.
        if not (is_wanted and torch.is_grad_enabled()) or any(norm.training for norm in batch_norms(self).values()):
            return super().forward(images)
        x, maps = images, []
        for name, part in self.network.items():
            for block in part if name.startswith("layer") else [part]:
                x = checkpoint(block, x, use_reentrant=False) if name.startswith("layer") else block(x)
            maps += [x] * (name in self.network.return_layers)
        return self.at_strides(maps, images)
