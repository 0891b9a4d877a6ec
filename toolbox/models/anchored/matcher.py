"""Matching reference boxes to objects by IoU, for a whole batch in bounded memory."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from toolbox.models.boxes import iou
from toolbox.registry import PositiveInt, Probability
from toolbox.structures.batch import Targets


class Matches(NamedTuple):
    """Each field is (B, N). A reference that is neither positive nor negative is ignored."""

    objects: Tensor
    """The one that it overlaps most."""
    positive: Tensor
    negative: Tensor


@dataclass(frozen=True)
class Matcher:
    """A reference is negative below an IoU of `low`, and positive from `high`.

    With `rescue`, those that overlap an object most are positive too. At most `max_pairs` pairs of object and
    reference are in memory at once; the result does not depend on it.
    """

    low: Probability = 0.5
    high: Probability = 0.5
    rescue: bool = False
    max_pairs: PositiveInt | None = None

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high:
            raise ValueError(f"low ({self.low}) must be above 0, and must not exceed high ({self.high}).")

    @torch.no_grad()
    def __call__(self, references: Tensor, targets: Targets) -> Matches:
        """references: (N, 4), or each image's own (B, N, 4)."""
        (batch, count), planar = targets.labels.shape, references.mT.contiguous().mT.unsqueeze(-3)
        best = references.new_zeros(batch, references.shape[-2])
        objects, rescued = torch.zeros_like(best, dtype=torch.int64), torch.zeros_like(best)
        boxes = targets.boxes * targets.valid[..., None]  # without area, padding overlaps nothing
        # A CPU is fastest on chunks that stay in its cache; a GPU on as few as possible.
        chunk = max(1, (self.max_pairs or 2 ** (19 if best.is_cpu else 25)) // best.numel())
        for number in range((count + chunk - 1) // chunk):
            ious = iou(boxes[:, number * chunk : (number + 1) * chunk, None], planar)
            values, places = ious.max(dim=1)
            objects, best = torch.where(values > best, places + number * chunk, objects), best.maximum(values)
            if self.rescue:
                highest = ious.amax(dim=2, keepdim=True)
                rescued = rescued.maximum(ious.eq_(torch.where(highest > 0, highest, -1)).amax(dim=1))
        positive = (best >= self.high) | (rescued > 0)
        return Matches(objects, positive, (best < self.low) & ~positive)
