"""A box as shifts and log scales from a reference box (Girshick et al., 2014)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)


@dataclass(frozen=True)
class BoxCoder:
    """Shifts are multiplied by `shift_weight`, and log scales by `scale_weight`. Boxes are (..., 4) and broadcast."""

    shift_weight: float = 1
    scale_weight: float = 1

    def encode(self, boxes: Tensor, references: Tensor) -> Tensor:
        (centres, sides), (origins, units) = _centred(boxes), _centred(references)
        return torch.cat(
            [self.shift_weight * (centres - origins) / units, self.scale_weight * (sides / units).log()], -1
        )

    def decode(self, codes: Tensor, references: Tensor) -> Tensor:
        origins, units = _centred(references)
        centres = origins + codes[..., :2] / self.shift_weight * units
        halves = (codes[..., 2:] / self.scale_weight).clamp(max=_MAX_LOG_SCALE).exp() * (units / 2)
        return torch.cat([centres - halves, centres + halves], dim=-1)


def _centred(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
