"""The backbone of YOLOX and YOLOv5."""

from typing import Annotated, Literal

from msgspec import Meta
from torch import Tensor, nn

from toolbox.models.layers.blocks import CSP, SPP, Blocks, Focus
from toolbox.registry import MODELS


@MODELS.register_module()
class CSPDarknet(nn.Module):
    """The first `frozen_stages` of the stem and dark2 to dark5 keep their weights and BatchNorm statistics.

    The `yolov5` layout has a plain stem, a shallower dark3, and its pooling after the last block.
    """

    out_strides = (8, 16, 32)

    def __init__(
        self,
        blocks: Blocks,
        frozen_stages: Annotated[int, Meta(ge=0, le=5)] = 0,
        layout: Literal["yolox", "yolov5"] = "yolox",
    ) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = (blocks.channels(64 * 2**stage) for stage in range(5))
        repeats, is_yolox = blocks.repeats(3), layout == "yolox"

        def stage(inputs: int, outputs: int, depth: int) -> nn.Sequential:
            return nn.Sequential(blocks.spatial(inputs, outputs, 2), CSP(blocks, outputs, outputs, depth, True))

        self.stem = Focus(blocks, c1) if is_yolox else blocks.conv(3, c1, 6, 2)
        self.dark2 = stage(c1, c2, repeats)
        self.dark3 = stage(c2, c3, 3 * repeats if is_yolox else blocks.repeats(6))
        self.dark4 = stage(c3, c4, 3 * repeats if is_yolox else blocks.repeats(9))
        self.dark5 = (
            nn.Sequential(blocks.spatial(c4, c5, 2), SPP(blocks, c5), CSP(blocks, c5, c5, repeats, residual=False))
            if is_yolox
            else stage(c4, c5, repeats).append(SPP(blocks, c5))
        )
        self.out_channels = (c3, c4, c5)
        self.frozen_stages = frozen_stages
        for frozen in self._frozen():
            frozen.requires_grad_(False).eval()

    def _frozen(self) -> list[nn.Module]:
        return list(self.children())[: self.frozen_stages]

    def train(self, mode: bool = True) -> "CSPDarknet":
        super().train(mode)
        for stage in self._frozen():
            stage.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        c3 = self.dark3(self.dark2(self.stem(images)))
        c4 = self.dark4(c3)
        return [c3, c4, self.dark5(c4)]
