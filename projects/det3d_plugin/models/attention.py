"""How queries look at each other, and at cameras. Each part returns what is added to the queries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from toolbox.models.grid import pick
from toolbox.registry import MODELS, PositiveInt


class Scene(NamedTuple):
    """What a layer's queries attend to, and where they stand."""

    features: Sequence[Tensor]
    """For each level, (B * V, D, H, W)."""
    view: Any
    position: Tensor
    """(B, Q, D)."""
    references: Tensor
    """(B, Q, 2 or 3), from 0 to 1 over the range."""
    metres: Tensor
    """The same places."""


def xavier(module: nn.Module) -> None:
    for parameter in module.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)


def normed_layers(inputs: int, width: int) -> list[nn.Module]:
    """Twice a linear layer, LayerNorm and ReLU."""
    return [layer for size in (inputs, width) for layer in (nn.Linear(size, width), nn.LayerNorm(width), nn.ReLU())]


def logit(x: Tensor) -> Tensor:
    x = x.clamp(0, 1)
    return (x.clamp(min=1e-5) / (1 - x).clamp(min=1e-5)).log()


@MODELS.register_module()
class SelfAttention(nn.Module):
    """If `local`, attention fades with distance: over a metre in the first head, and twice as far in each next."""

    def __init__(self, width: int, dropout: float, heads: PositiveInt = 8, local: bool = False) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"The neck's {width} channels must be a multiple of the {heads} heads.")
        self.attn, self.dropout = nn.MultiheadAttention(width, heads, dropout, batch_first=True), nn.Dropout(dropout)
        self.local = local
        xavier(self)

    def forward(self, queries: Tensor, scene: Scene) -> Tensor:
        keys, fading = queries + scene.position, None
        if self.local:
            distances = (scene.metres[:, :, None, :2] - scene.metres[:, None, :, :2]).norm(dim=3)
            reaches = 2 ** torch.arange(self.attn.num_heads, device=keys.device)[:, None, None]
            fading = (-distances[:, None] / reaches).flatten(0, 1)
        # With three different tensors torch keeps off its fused path, which takes no mask of numbers.
        return self.dropout(self.attn(keys, keys, queries, attn_mask=fading, need_weights=False)[0])


@MODELS.register_module()
class GraphAttention(nn.Module):
    """Two edge convolutions (Wang et al., 2019). The published weights link each query to the *farthest* others."""

    def __init__(self, width: int, dropout: float, neighbours: PositiveInt = 16, nearest: bool = False) -> None:
        super().__init__()
        self.edges = nn.ModuleList(nn.Linear(2 * width, width, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(2))
        self.neighbours, self.nearest, self.dropout = neighbours, nearest, nn.Dropout(dropout)
        xavier(self)

    def forward(self, queries: Tensor, scene: Scene) -> Tensor:
        x, total, count = queries + scene.position, torch.zeros_like(queries), min(self.neighbours, queries.shape[1])
        for edge, norm in zip(self.edges, self.norms, strict=True):
            links = torch.cdist(x.detach().float(), x.detach().float()).topk(count, largest=not self.nearest).indices
            # The layer is linear in the neighbour and the query, so it takes each query once, and not each pair.
            theirs, own = (functional.linear(x, half) for half in edge.get_parameter("weight").chunk(2, dim=1))
            pairs = pick(theirs, links.flatten(1)).unflatten(1, (-1, count)) + own[:, :, None]
            x = norm(pairs.flatten(0, 2)).view_as(pairs).max(dim=2).values.relu()
            total = total + x
        return self.dropout(total)


@MODELS.register_module()
class CameraAttention(nn.Module):
    """Samples every level of every camera where the query's point appears (Wang et al., DETR3D, 2021)."""

    dimensions = 3

    def __init__(self, width: int, dropout: float, levels: int, cameras: int) -> None:
        super().__init__()
        if not cameras:
            raise ValueError("CameraAttention needs cameras. Object DGCNN takes DeformableAttention.")
        self.attention_weights, self.output_proj = nn.Linear(width, cameras * levels), nn.Linear(width, width)
        self.position_encoder, self.dropout = nn.Sequential(*normed_layers(3, width)), nn.Dropout(dropout)
        xavier(self)
        for parameter in (*self.attention_weights.parameters(), self.output_proj.bias):
            nn.init.zeros_(parameter)

    def forward(self, queries: Tensor, scene: Scene) -> Tensor:
        places, seen = scene.view.locate(scene.metres)
        grid = (places[..., :2] * 2 - 1).flatten(0, 1)[:, :, None]
        samples = [functional.grid_sample(feature.float(), grid, align_corners=False) for feature in scene.features]
        weights = self.attention_weights(queries + scene.position).sigmoid().unflatten(2, (seen.shape[1], -1))
        weights = weights.transpose(1, 2) * seen[..., None]
        total = (torch.cat(samples, dim=3).unflatten(0, seen.shape[:2]) * weights[:, :, None]).sum(dim=(1, 4))
        return self.dropout(self.output_proj(total.mT)) + self.position_encoder(logit(scene.references))


class Layer(nn.Module):
    """Each of the `attentions` and then a feed-forward block, each added to its input before a LayerNorm."""

    def __init__(self, attentions: Sequence[nn.Module], width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(attentions)
        self.forward_block = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, width), nn.Dropout(dropout)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(len(attentions) + 1))
        xavier(self.forward_block)

    def forward(self, queries: Tensor, scene: Scene) -> Tensor:
        for attention, norm in zip(self.attentions, self.norms, strict=False):
            queries = norm(queries + attention(queries, scene))
        return self.norms[-1](queries + self.forward_block(queries))
