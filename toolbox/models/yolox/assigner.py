"""SimOTA for a whole batch, with fixed shapes: no loop over images or objects, and no host read."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from toolbox.models.boxes import iou
from toolbox.models.grid import Grid, pick
from toolbox.registry import MODELS, NonNegative, PositiveInt
from toolbox.structures.batch import Targets


class Matches(NamedTuple):
    """Each image's positive anchors, padded to P. Every field is (B, P)."""

    anchors: Tensor
    """Distinct within an image, padding included."""
    objects: Tensor
    valid: Tensor


class _Candidates(NamedTuple):
    """The K anchors of each image that may be matched, laid out for pairing with (B, G, 1) objects."""

    boxes: Tensor
    """(B, 1, K, 4) predictions. Padding has no area, and so overlaps nothing."""
    x: Tensor
    y: Tensor
    reach: Tensor
    """(B, 1, K) anchor points, and how far from one a centre counts as near."""
    class_costs: Tensor
    """(B, C, K) the cost of calling each anchor each class. Infinite for padding."""


@MODELS.register_module()
@dataclass(frozen=True)
class SimOTA:
    """Each object claims its k cheapest anchors, k being the sum of its `top_k` best IoUs.

    Under the `current` rule an anchor should lie within 1.5 strides of the object's centre. Under the `paper`
    rule, which trained the published weights, it should lie within 2.5 and inside the box. At most `max_pairs`
    pairs of object and anchor are in memory at once; the result does not depend on it.
    """

    rule: Literal["current", "paper"] = "current"
    top_k: PositiveInt = 10
    iou_weight: NonNegative = 3.0
    max_pairs: PositiveInt | None = None

    @property
    def radius(self) -> float:
        return 1.5 if self.rule == "current" else 2.5

    @torch.no_grad()
    def __call__(self, boxes: Tensor, logits: Tensor, grid: Grid, targets: Targets) -> Matches:
        """boxes: (B, A, 4) predictions; logits: (B, A, 1 + C), objectness then classes."""
        batch, objects = targets.labels.shape
        anchors, candidates = self._candidates(boxes, logits, grid, targets)
        count = anchors.shape[1]
        top_k = min(self.top_k, count)
        ranks = torch.arange(top_k, device=boxes.device)

        claims = torch.zeros_like(anchors)
        claimant, cheapest = torch.zeros_like(anchors), torch.zeros_like(anchors)
        lowest = torch.full_like(anchors, torch.inf, dtype=boxes.dtype)
        # A CPU is fastest on chunks that stay in its cache; a GPU on as few as possible.
        chunk = max(1, (self.max_pairs or 2 ** (18 if boxes.is_cpu else 24)) // (batch * count))
        for number in range((objects + chunk - 1) // chunk):  # a compiled loss then depends on this count alone
            first = number * chunk
            part = targets.objects(first, first + chunk)
            ious, costs = self._costs(candidates, part)
            k = ious.topk(top_k, sorted=False).values.sum(dim=2, keepdim=True).floor().clamp(min=1)
            best_costs, claimed = costs.topk(top_k, largest=False)
            holds = ((ranks < k) & best_costs.isfinite()).long()
            numbers = torch.arange(first, first + holds.shape[1], device=boxes.device)[:, None]
            claims.scatter_add_(1, claimed.flatten(1), holds.flatten(1))
            claimant.scatter_add_(1, claimed.flatten(1), (holds * numbers).flatten(1))
            part_lowest, part_cheapest = costs.min(dim=1)
            cheapest = torch.where(part_lowest < lowest, part_cheapest + first, cheapest)
            lowest = torch.minimum(lowest, part_lowest)

        # A contested anchor goes to the cheapest of all objects, even one that did not claim it.
        owners = torch.where(claims > 1, cheapest, claimant)
        valid, positives = _first(claims > 0, objects * top_k)
        return Matches(anchors.gather(1, positives), owners.gather(1, positives), valid)

    def _candidates(self, boxes: Tensor, logits: Tensor, grid: Grid, targets: Targets) -> tuple[Tensor, _Candidates]:
        centres = _centres(targets.boxes)
        eligible = grid.covered(torch.cat([centres, centres], dim=-1), targets.valid, self.radius)
        most = len(grid.levels) * 3 * 3 * centres.shape[1]
        if self.rule == "paper":
            eligible, most = eligible | grid.covered(targets.boxes, targets.valid), boxes.shape[1]
        real, anchors = _first(eligible, most)

        logits = pick(logits, anchors).mT.contiguous()
        scores = (logits[:, :1].sigmoid() * logits[:, 1:].sigmoid()).sqrt()
        log_yes, log_no = scores.log().clamp(min=-100), (-scores).log1p().clamp(min=-100)
        # The BCE against a one-hot label, summed over classes, for every label at once.
        class_costs = (log_no - log_yes - log_no.sum(dim=1, keepdim=True)).masked_fill(~real[:, None], torch.inf)
        strides = grid.strides[:, 0][anchors][:, None]
        x, y = ((cell[anchors][:, None] + 0.5) * strides for cell in grid.cells.unbind(1))
        planar = (pick(boxes, anchors) * real[..., None]).mT.contiguous().mT  # each coordinate in a row of its own
        return anchors, _Candidates(planar[:, None], x, y, self.radius * strides, class_costs)

    def _costs(self, candidates: _Candidates, targets: Targets) -> tuple[Tensor, Tensor]:
        """IoUs and costs, each (B, G, K). Padded objects and anchors cost infinity."""
        boxes = targets.boxes[:, :, None]
        ious = iou(boxes, candidates.boxes)
        centres = _centres(boxes)
        dx, dy = (candidates.x - centres[..., 0]).abs_(), (candidates.y - centres[..., 1]).abs_()
        far, penalty = torch.maximum(dx, dy).ge_(candidates.reach), 1e6
        if self.rule == "paper":
            halves = (boxes[..., 2:] - boxes[..., :2]) / 2
            far, penalty = far.maximum(dx.ge_(halves[..., 0])).maximum(dy.ge_(halves[..., 1])), 1e5
        costs = pick(candidates.class_costs, targets.labels)
        costs.sub_((ious + 1e-8).log_(), alpha=self.iou_weight).add_(far, alpha=penalty)
        return ious, costs.add_(torch.where(targets.valid, 0, torch.inf)[..., None])


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _first(mask: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Up to `most` positions in each row of `mask`, the true ones first and in order, and their values."""
    values, positions = mask.byte().sort(dim=1, descending=True, stable=True)
    return values[:, :most].bool(), positions[:, :most]
