"""Deformable attention (Zhu et al., 2020) over a bird's-eye pyramid, and the encoder that is built of it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from toolbox.registry import MODELS, PositiveInt, Probability

from .attention import Layer, Scene, xavier
from .views import cell_centres

_MOST_KEPT = 2**24
"""Above this many sampled values in a level, the backward pass samples them again: an encoder's would take GBs."""


@MODELS.register_module()
class DeformableAttention(nn.Module):
    dimensions = 2

    def __init__(
        self, width: int, dropout: float, levels: int, heads: PositiveInt = 8, points: PositiveInt = 4
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"The neck's {width} channels must be a multiple of the {heads} heads.")
        self.layout, self.dropout = (heads, levels, points), nn.Dropout(dropout)
        self.sampling_offsets = nn.Linear(width, heads * levels * points * 2)
        self.attention_weights = nn.Linear(width, heads * levels * points)
        self.value_proj, self.output_proj = nn.Linear(width, width), nn.Linear(width, width)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        xavier(nn.ModuleList([self.value_proj, self.output_proj]))
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = functional.normalize(torch.stack([angles.cos(), angles.sin()], dim=1), math.inf)
        offsets = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.data.copy_(offsets.expand(*self.layout, 2).flatten())

    def forward(self, queries: Tensor, scene: Scene) -> Tensor:
        (batch, count, width), (heads, levels, points) = queries.shape, self.layout
        asking = queries + scene.position
        offsets = (
            self.sampling_offsets(asking).float().view(batch, count, *self.layout, 2).transpose(1, 2).flatten(0, 1)
        )
        weights = self.attention_weights(asking).float().view(batch, count, heads, -1).softmax(dim=3)
        weights = weights.transpose(1, 2).reshape(batch * heads, 1, count, levels, points)
        centres, total = scene.references[..., None, :2].repeat_interleave(heads, dim=0), weights.new_zeros(())
        for level, feature in enumerate(scene.features):
            rows, columns = feature.shape[2:]
            values = self.value_proj(feature.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).float()
            across, down = offsets[:, :, level].unbind(3)
            grid = (centres + torch.stack([across / columns, down / rows], dim=3)) * 2 - 1
            parts = values.reshape(batch * heads, -1, rows, columns), grid, weights[:, :, :, level]
            is_large = torch.is_grad_enabled() and batch * count * width * points > _MOST_KEPT
            total = total + (checkpoint(_sample, *parts, use_reentrant=False) if is_large else _sample(*parts))
        return self.dropout(self.output_proj(total.view(batch, width, count).mT))


def _sample(values: Tensor, grid: Tensor, weights: Tensor) -> Tensor:
    return (functional.grid_sample(values, grid, align_corners=False) * weights).sum(dim=3)


@MODELS.register_module()
class DeformableEncoder(nn.Module):
    """Every cell of the pyramid attends to those around it."""

    def __init__(
        self, in_channels: Sequence[int], layers: PositiveInt = 2, hidden: PositiveInt = 512, dropout: Probability = 0.1
    ) -> None:
        super().__init__()
        width, levels = in_channels[0], len(in_channels)
        self.level_embeds = nn.Parameter(torch.randn(levels, width))
        self.layers = nn.ModuleList(
            Layer([DeformableAttention(width, dropout, levels)], width, hidden, dropout) for _ in range(layers)
        )

    def forward(self, features: Sequence[Tensor]) -> Sequence[Tensor]:
        centres = [cell_centres(feature) for feature in features]
        codes = [_position_code(uv, len(level)) + level for uv, level in zip(centres, self.level_embeds, strict=True)]
        tokens = torch.cat([feature.flatten(2).mT for feature in features], dim=1)
        references = torch.cat(centres).expand(len(tokens), -1, -1)
        for layer in self.layers:
            tokens = layer(tokens, Scene(features, None, torch.cat(codes)[None], references, references))
            parts = zip(tokens.split(list(map(len, centres)), dim=1), features, strict=True)
            features = [part.mT.unflatten(2, feature.shape[2:]) for part, feature in parts]
        return features


def _position_code(uv: Tensor, width: int) -> Tensor:
    """(N, `width`) sines and cosines in turn, of v and then of u."""
    periods = 10000 ** (torch.arange(0, width // 2, 2, device=uv.device) / (width // 2))
    angles = 2 * math.pi * uv.flip(1)[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=3).flatten(1)
