"""Choosing which references a loss looks at."""

from dataclasses import dataclass

import torch
from torch import Tensor

from toolbox.registry import PositiveInt, Probability


@dataclass(frozen=True)
class Sampler:
    """`count` of each image's, at random: positives up to the share `positive_share`, and then negatives."""

    count: PositiveInt = 256
    positive_share: Probability = 0.5

    def __call__(self, positive: Tensor, negative: Tensor, is_training: bool) -> tuple[Tensor, Tensor]:
        """(B, count) positions, and whether each is a real choice. Validation always chooses alike."""
        generator = None if is_training else torch.Generator(positive.device).manual_seed(0)
        draws = torch.rand(positive.shape, device=positive.device, generator=generator)
        count = min(self.count, positive.shape[1])
        values, places = torch.where(positive, draws, -1).topk(min(count, int(self.count * self.positive_share)))
        ranks = torch.where(negative, draws, -1).scatter_reduce(1, places, torch.where(values >= 0, 2.0, -1.0), "amax")
        values, places = ranks.topk(count)
        return places, values >= 0
