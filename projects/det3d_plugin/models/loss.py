"""The set loss (Carion et al., 2020): each object is matched to one query, in every layer."""

from dataclasses import dataclass

import numpy as np
import torch
from mmengine import dist
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from toolbox.registry import NonNegative, Probability
from toolbox.structures.batch import Targets

from .coder import encode

_MATCHED_VALUES = 8
"""Velocity takes no part in matching."""


def mean_count(count: Tensor, is_training: bool) -> Tensor:
    """A loss's divisor, with which the ranks' mean gradient is that of their joined batch. Only training joins them."""
    if is_training:
        dist.all_reduce(count, "mean")
    return count.clamp(min=1)


@dataclass(frozen=True)
class SetLoss:
    class_weight: NonNegative = 2
    box_weight: NonNegative = 0.25
    velocity_weight: NonNegative = 0.2
    alpha: Probability = 0.25
    gamma: NonNegative = 2

    def __call__(self, logits: Tensor, codes: Tensor, targets: Targets, is_training: bool) -> dict[str, Tensor]:
        """logits: (L, B, Q, C), codes: (L, B, Q, 10)."""
        wanted, (layers, _, count, classes) = encode(targets.boxes), logits.shape
        queries = self.match(logits, codes, wanted, targets)
        matched, queries = queries >= 0, queries.clamp(min=0)
        places = queries * classes + targets.labels
        is_object = logits.new_zeros(*queries.shape[:2], count * classes).scatter_add(2, places, matched.float())
        focal = sigmoid_focal_loss(logits.flatten(2), is_object, self.alpha, self.gamma, "sum")
        own = codes.gather(2, queries[..., None].expand(-1, -1, -1, codes.shape[3]))
        distances = (own - wanted.nan_to_num()).abs() * (matched[..., None] & wanted.isfinite())
        l1 = distances[..., :_MATCHED_VALUES].sum() + self.velocity_weight * distances[..., _MATCHED_VALUES:].sum()
        divisor = mean_count(matched.sum() / layers, is_training)
        return {"loss_cls": self.class_weight * focal / divisor, "loss_box": self.box_weight * l1 / divisor}

    @torch.compiler.disable
    @torch.no_grad()
    def match(self, logits: Tensor, codes: Tensor, wanted: Tensor, targets: Targets) -> Tensor:
        """(L, B, G) each object's query, or -1. All layers and frames come to the host in one transfer."""
        (layers, batch, count, _), rows = logits.shape, targets.labels.shape[1]
        p = logits.gather(3, targets.labels[None, :, None].expand(layers, batch, count, rows)).sigmoid()
        as_object = -self.alpha * (1 - p) ** self.gamma * (p + 1e-12).log()
        as_background = -(1 - self.alpha) * p**self.gamma * (1 - p + 1e-12).log()
        distances = torch.cdist(codes[..., :_MATCHED_VALUES], wanted[None, ..., :_MATCHED_VALUES], p=1)
        costs = self.class_weight * (as_object - as_background) + self.box_weight * distances
        # A step that has diverged must still reach its loss, which reports it. NaN here marks padding instead.
        on_host = torch.where(targets.valid[:, None], costs.nan_to_num(1e6, 1e6, -1e6), torch.nan).cpu().numpy()
        queries = np.full((layers, batch, rows), -1)
        for place in np.ndindex(layers, batch):
            real = np.flatnonzero(~np.isnan(on_host[place][0]))
            chosen, objects = linear_sum_assignment(on_host[place][:, real])
            queries[place][real[objects]] = chosen
        return torch.from_numpy(queries).to(logits.device, non_blocking=True)
