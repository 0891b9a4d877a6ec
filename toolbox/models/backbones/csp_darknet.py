"""YOLOX's backbone."""

from typing import Annotated

from msgspec import Meta
from torch import Tensor, nn

from toolbox.models.layers.blocks import CSP, SPP, Blocks, Focus
from toolbox.registry import MODELS


@MODELS.register_module()
class CSPDarknet(nn.Module):
    """The first `frozen_stages` of the stem and dark2 to dark5 keep their weights and BatchNorm statistics."""

    out_strides = (8, 16, 32)

    def __init__(self, blocks: Blocks, frozen_stages: Annotated[int, Meta(ge=0, le=5)] = 0) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = (blocks.channels(64 * 2**stage) for stage in range(5))
        repeats = blocks.repeats(3)
        self.stem = Focus(blocks, c1)
        self.dark2 = nn.Sequential(blocks.spatial(c1, c2, 2), CSP(blocks, c2, c2, repeats, residual=True))
        self.dark3 = nn.Sequential(blocks.spatial(c2, c3, 2), CSP(blocks, c3, c3, 3 * repeats, residual=True))
        self.dark4 = nn.Sequential(blocks.spatial(c3, c4, 2), CSP(blocks, c4, c4, 3 * repeats, residual=True))
        self.dark5 = nn.Sequential(
            blocks.spatial(c4, c5, 2), SPP(blocks, c5), CSP(blocks, c5, c5, repeats, residual=False)
        )
        self.out_channels = (c3, c4, c5)
        self.frozen_stages = frozen_stages
        for stage in self._frozen():
            stage.requires_grad_(False).eval()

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
