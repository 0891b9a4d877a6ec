"""A backbone gives feature maps, and states their channels and strides."""

from torch import Tensor, nn

from toolbox.registry import MODELS


@MODELS.register_module()
class PlainBackbone(nn.Module):
    """Five convolutions, each of which halves the picture."""

    out_strides = (8, 16, 32)

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        widths = [channels * 2**stage for stage in range(5)]
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in zip([3, *widths], widths, strict=False)
        )
        self.out_channels = widths[2:]

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features[2:]
