"""Starting the queries at objects that a small dense head finds, as TransFusion (Bai et al., 2022) does.

Neither published model has this. With it they learn in minutes, because every cell of a map is taught at each step.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from toolbox.models.grid import pick
from toolbox.models.layers.plain import Conv, initialised, with_norm
from toolbox.registry import MODELS, NonNegative
from toolbox.structures.batch import Targets

from .attention import normed_layers
from .loss import mean_count
from .views import View, cell_centres

_OFF_PEAK = 0.3
"""A cell beside a higher one may still be another object, so its score is only lowered."""
_NEIGHBOURS = {(0, 0): 1, (1, 0): 0.25, (-1, 0): 0.25, (0, 1): 0.25, (0, -1): 0.25}
"""The cells about an object's own that learn its place, with their weights."""


class Dense(NamedTuple):
    logits: Tensor
    """(B, V, H, W, C)."""
    values: Tensor
    """(B, V, H, W, 7) the offset to the centre in cells; the view's third value; and the sine and cosine of twice the
    heading, and of the heading. The first pair can be learnt even where front and back look alike.
    """
    view: View


class Starts(NamedTuple):
    queries: Tensor
    metres: Tensor
    headings: Tensor
    """(B, Q) from the view's bearing."""
    dense: Dense


@MODELS.register_module()
class CentreProposals(nn.Module):
    def __init__(self, num_classes: int, width: int, weight: NonNegative = 2) -> None:
        super().__init__()
        self.weight = weight
        self.tower = nn.Sequential(with_norm(Conv(width + 2, width, 3, bias=False)))
        self.class_output = initialised(nn.Linear(width, num_classes), 0.01, -4)
        self.place_output = initialised(nn.Linear(width, 7), 0.01)
        self.query, self.position = nn.Linear(width + 2, width), nn.Sequential(*normed_layers(3, width))

    def forward(self, feature: Tensor, view: View, batch: int, count: int) -> Starts:
        """From the finest map, (B * V, D, H, W)."""
        (rows, columns), uv = feature.shape[2:], cell_centres(feature)
        cues = view.cues(uv).flatten(0, 1).mT.unflatten(2, (rows, columns)).expand(len(feature), -1, -1, -1)
        x = self.tower(
            torch.cat([feature, cues.to(feature.dtype)], dim=1).contiguous(memory_format=torch.channels_last)
        )
        x = x.permute(0, 2, 3, 1).unflatten(0, (batch, -1))
        dense = Dense(self.class_output(x).float(), self.place_output(x).float(), view)
        with torch.no_grad():
            scores, (across, down, third) = (
                dense.logits.amax(dim=4).sigmoid(),
                dense.values[..., :3].flatten(2, 3).unbind(3),
            )
            ranks = torch.where(scores == functional.max_pool2d(scores, 3, 1, 1), scores, _OFF_PEAK * scores).flatten(1)
            ranks, cells = ranks.topk(min(count, ranks.shape[1]))
            places = torch.stack([uv[:, 0] + across / columns, uv[:, 1] + down / rows, third], dim=3)
            metres = pick(view.lift(places).flatten(1, 2), cells)
            standing = torch.stack([ranks, scores.flatten(1).gather(1, cells) - ranks], dim=2) * 8
            double_sin, double_cos, sin, cos = pick(dense.values.flatten(1, 3), cells)[..., 3:].unbind(2)
            axes = double_sin.atan2(double_cos) / 2
            headings = axes + math.pi * (axes.sin() * sin + axes.cos() * cos < 0)
        return Starts(self.query(torch.cat([pick(x.flatten(1, 3), cells), standing], dim=2)), metres, headings, dense)

    def loss(self, dense: Dense, targets: Targets) -> dict[str, Tensor]:
        """CenterNet's focal loss (Zhou et al., 2019), L1 on the place, and L2 on the heading."""
        logits, outputs, (rows, columns) = dense.logits, torch.cat(dense[:2], dim=4), dense.logits.shape[2:4]
        places, seen = dense.view.locate(targets.boxes[..., :3])
        yaws = (targets.boxes[..., 6] - dense.view.bearings(targets.boxes))[:, None].expand_as(seen)
        waves = [(2 * yaws).sin(), (2 * yaws).cos(), yaws.sin(), yaws.cos()]
        counted = (seen & targets.valid[:, None]).float()
        x, y = places[..., 0] * columns, places[..., 1] * rows
        column, row = x.long().clamp(0, columns - 1), y.long().clamp(0, rows - 1)
        classes = functional.one_hot(targets.labels, logits.shape[4])[:, None] * counted[..., None]
        across, down = (
            (-((torch.arange(side, device=x.device) - own[..., None]) ** 2) / 1.5).exp()
            for side, own in ((columns, column), (rows, row))
        )
        nearness = torch.einsum("bvgh,bvgwc->bvhwc", down, across[..., None] * classes[..., None, :]).clamp(max=1)
        background = (1 - nearness) ** 4 * logits.sigmoid() ** 2 * functional.softplus(logits)

        def at(right: int, below: int) -> tuple[Tensor, Tensor, Tensor]:
            u, v = (column + right).clamp(0, columns - 1), (row + below).clamp(0, rows - 1)
            return (
                pick(outputs.flatten(0, 1).flatten(1, 2), (v * columns + u).flatten(0, 1)).unflatten(0, x.shape[:2]),
                u,
                v,
            )

        own, sums = at(0, 0)[0][..., :-7], x.new_zeros(7)
        objects = classes * (-own).sigmoid() ** 2 * functional.softplus(-own)
        for step, weight in _NEIGHBOURS.items():
            values, u, v = at(*step)
            gaps = values[..., -7:] - torch.stack([x - u - 0.5, y - v - 0.5, places[..., 2], *waves], dim=3)
            gaps = torch.cat([gaps[..., :3].abs(), gaps[..., 3:].square()], dim=3)
            sums = sums + weight * (gaps * counted[..., None]).sum(dim=(0, 1, 2))
        scale = self.weight / mean_count(counted.sum(), self.training)
        return {
            "loss_heat": scale * (objects.sum() + background.sum()),
            "loss_place": scale * sums[:3].sum() / 2,
            "loss_heading": scale * (sums[3:5].sum() + sums[5:].sum() / 2) / 2,
        }
