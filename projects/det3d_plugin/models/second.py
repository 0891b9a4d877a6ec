"""The bird's-eye backbone of SECOND (Yan et al., 2018)."""

from collections.abc import Sequence

from torch import Tensor, nn

from toolbox.models.layers.plain import Conv, with_norm
from toolbox.registry import MODELS, Count, PositiveInt


@MODELS.register_module()
class SECOND(nn.Module):
    """Each block halves the map, and then has as many more 3 x 3 convolutions as `depths` says."""

    def __init__(
        self, inputs: int, widths: Sequence[PositiveInt] = (64, 128, 256), depths: Sequence[Count] = (3, 5, 5)
    ) -> None:
        super().__init__()
        if len(widths) != len(depths):
            raise ValueError("Give as many depths as widths.")
        self.out_channels, self.out_strides = tuple(widths), tuple(2 ** (n + 1) for n in range(len(widths)))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                with_norm(Conv(before, width, 3, 2, bias=False)),
                *(with_norm(Conv(width, width, 3, bias=False)) for _ in range(depth)),
            )
            for before, width, depth in zip((inputs, *widths), widths, depths, strict=False)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := block(x) for block in self.blocks]
