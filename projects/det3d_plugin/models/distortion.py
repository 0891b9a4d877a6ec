"""DETR3D's augmentation of pictures. It runs on the model's device, on unclipped floats, while training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from toolbox.registry import NonNegative, Probability


@dataclass(frozen=True)
class ColourDistortion:
    """Each view takes each change with probability `prob`. `hue` is in degrees."""

    brightness: NonNegative = 32
    contrast: Probability = 0.5
    saturation: Probability = 0.5
    hue: NonNegative = 18
    swaps_channels: bool = True
    prob: Probability = 0.5

    def __call__(self, images: Tensor) -> Tensor:
        """images: (N, 3, H, W) float BGR. Contrast is a factor, so it is the same before and after the HSV steps."""

        def draw(reach: float) -> Tensor:
            amount, chance = torch.rand(2, len(images), 1, 1, 1, device=images.device)
            return (amount * 2 - 1) * reach * (chance < self.prob)

        x = images + draw(self.brightness)
        if self.saturation or self.hue:
            x = shift_hsv(x, draw(self.hue), 1 + draw(self.saturation))
        if self.swaps_channels:
            keys = torch.rand(len(x), 3, 1, 1, device=x.device) * (draw(1) != 0)
            x = x.gather(1, keys.argsort(dim=1, stable=True).expand_as(x))
        return x * (1 + draw(self.contrast))


def shift_hsv(images: Tensor, degrees: Tensor, saturation: Tensor) -> Tensor:
    (blue, green, red), value = images.split(1, dim=1), images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    turn = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, turn) / chroma.clamp(min=1e-6) + degrees / 60
    sector = (sixths + torch.arange(1, 6, 2, device=images.device).view(3, 1, 1)) % 6
    return value - chroma * saturation * torch.minimum(sector, 4 - sector).clamp(0, 1)


def grid_mask(height: int, width: int, prob: float, device: torch.device) -> Tensor:
    """(H, W) GridMask (Chen et al., 2020): crossing bands are kept, and the squares between them are not."""
    chance, share, *phases = torch.rand(4, device=device)
    period = (2 + share * (height - 2)).floor()
    band, kept = (period / 2 + 0.5).floor().clamp(min=1).minimum(period - 1), []
    for side, phase in zip((height, width), phases, strict=True):
        canvas = int(1.5 * side)
        places = torch.arange(side, device=device) + (canvas - side) // 2 - (phase * period).floor()
        kept.append((places >= 0) & (places % period < band) & (places // period < canvas // period))
    return kept[0][:, None] | kept[1] | (chance >= prob)
