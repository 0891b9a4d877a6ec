"""The feature pyramid of Faster R-CNN and RetinaNet (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from toolbox.models.layers.plain import Conv, initialised, with_norm
from toolbox.registry import MODELS, Count, PositiveInt


@MODELS.register_module()
class FPN(nn.Module):
    """Adds `extra_levels` on top: by taking every second pixel, or by convolutions that start from the backbone or,
    without a ReLU between them, from the last output. If `normalised`, BatchNorm and ReLU follow the other layers.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        channels: PositiveInt = 256,
        extra_levels: Count = 0,
        extra_by: Literal["subsampling", "convolution", "output"] = "subsampling",
        normalised: bool = False,
    ) -> None:
        super().__init__()
        self.out_strides = (*strides, *(strides[-1] * 2 ** (level + 1) for level in range(extra_levels)))
        self.out_channels = (channels,) * len(self.out_strides)

        def layer(inputs: int, kernel: int) -> nn.Module:
            conv = initialised(Conv(inputs, channels, kernel, bias=not normalised))
            return with_norm(conv) if normalised else conv

        self.laterals = nn.ModuleList(layer(inputs, 1) for inputs in in_channels)
        self.outputs = nn.ModuleList(layer(channels, 3) for _ in in_channels)
        self.from_output = extra_by == "output"
        first = channels if self.from_output else in_channels[-1]
        widths = [first, *[channels] * extra_levels][: extra_levels * (extra_by != "subsampling")]
        self.extras = nn.ModuleList(initialised(Conv(inputs, channels, 3, 2)) for inputs in widths)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        sums = [lateral(feature) for lateral, feature in zip(self.laterals, features, strict=True)]
        for level in reversed(range(len(sums) - 1)):
            size = sums[level].shape[2:]  # older torch cannot export a resizing to a size that is left open
            target = {"size": size} if isinstance(size[0], int) else {"scale_factor": 2.0}
            sums[level] = sums[level] + nn.functional.interpolate(sums[level + 1], **target)  # type: ignore[arg-type]
        maps = [output(x) for output, x in zip(self.outputs, sums, strict=True)]
        for number, extra in enumerate(self.extras):
            maps.append(extra(maps[-1] if self.from_output else maps[-1].relu() if number else features[-1]))
        while len(maps) < len(self.out_strides):
            maps.append(nn.functional.max_pool2d(maps[-1], 1, 2))
        return maps
