"""RetinaNet's head: two towers that all levels share, and the focal loss."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from toolbox.models.anchored import Anchors, BoxCoder, Matcher
from toolbox.models.anchored.anchors import place
from toolbox.models.class_rows import carried_rows
from toolbox.models.focal import focal_loss
from toolbox.models.grid import Grid, flatten, pick
from toolbox.models.layers.plain import Conv, initialised, tower
from toolbox.models.weighting import balanced
from toolbox.registry import MODELS, Count, NonNegative, Probability
from toolbox.structures.batch import Progress, Targets

Raw = tuple[list[Tensor], list[Tensor]]
"""For each level, class logits (B, K * C, H, W); and box codes (B, K * 4, H, W)."""


@MODELS.register_module()
class RetinaHead(nn.Module):
    """Each tower has `depth` convolutions, which if `normalised` are followed by GroupNorm, and learn sooner.

    Both losses are divided by a moving average of the number of positives, in which the past weighs `smoothing`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        depth: Count = 4,
        normalised: bool = False,
        anchors: Anchors = Anchors((4, 4 * 2 ** (1 / 3), 4 * 2 ** (2 / 3))),
        matcher: Matcher = Matcher(0.4, 0.5, rescue=True),
        alpha: Probability = 0.25,
        gamma: NonNegative = 2,
        box_weight: NonNegative = 1,
        smoothing: Probability = 0.9,
        class_balance: Probability = 0,
    ) -> None:
        super().__init__()
        if len(set(in_channels)) > 1:
            raise ValueError("RetinaHead needs levels of one width. Use the neck FPN.")
        width, self.strides, self.per_cell = in_channels[0], tuple(strides), anchors.per_cell
        self.matcher, self.coder, self.alpha, self.gamma = matcher, BoxCoder(), alpha, gamma
        self.box_weight, self.smoothing, self.class_balance = box_weight, smoothing, class_balance
        self.class_tower, self.box_tower = (tower(width, depth, normalised) for _ in range(2))
        self.class_output = initialised(Conv(width, self.per_cell * num_classes, 3), 0.01, -math.log(99))
        self.box_output = initialised(Conv(width, self.per_cell * 4, 3), 0.01)
        self.shapes: Tensor
        self.divisor: Tensor
        self.register_buffer("shapes", anchors.shapes(), persistent=False)
        self.register_buffer("divisor", torch.tensor([100.0]))

    def forward(self, features: Sequence[Tensor]) -> Raw:
        logits = [self.class_output(self.class_tower(feature)) for feature in features]
        return logits, [self.box_output(self.box_tower(feature)) for feature in features]

    def loss(self, raw: Raw, targets: Targets, progress: Progress) -> dict[str, Tensor]:
        logits, codes, grid, anchors = self._by_anchor(raw)
        objects, positive, negative = self.matcher(anchors, targets)
        negative = negative & ~grid.covered(targets.boxes, targets.ignore).repeat_interleave(self.per_cell, 1)
        labels, weights = targets.labels.gather(1, objects), positive.float()
        divisor = torch.lerp(weights.sum().clamp(min=1), self.divisor[0], self.smoothing)
        if self.training:
            self.divisor.copy_(divisor)
        if self.class_balance:
            weights = balanced(weights, labels, logits.shape[2], self.class_balance)
        classes = focal_loss(logits, labels, weights, negative, targets.unlabelled, self.alpha, self.gamma)
        distances = (codes - self.coder.encode(pick(targets.boxes, objects), anchors)).abs().sum(dim=2)
        return {
            "loss_cls": classes / divisor,
            "loss_box": self.box_weight * (distances * weights).sum() / divisor,
        }

    def decode(self, raw: Raw) -> tuple[Tensor, Tensor]:
        logits, codes, _, anchors = self._by_anchor(raw)
        return self.coder.decode(codes, anchors), logits.sigmoid()

    def adapt_classes(self, old: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        if (
            "class_output.weight" not in old
            or old["box_output.weight"].shape != self.box_output.state_dict()["weight"].shape
        ):
            return {}
        adapted = {}
        for key, fresh in self.class_output.state_dict(prefix="class_output.").items():
            parts = zip(fresh.chunk(self.per_cell), old[key].chunk(self.per_cell), strict=True)
            adapted[key] = torch.cat([carried_rows(own, loaded, rows, "random") for own, loaded in parts])
        return adapted

    def _by_anchor(self, raw: Raw) -> tuple[Tensor, Tensor, Grid, Tensor]:
        """Logits (B, N, C) and codes (B, N, 4) in float32, the grid, and the anchors (N, 4)."""
        grid = Grid.of(raw[0], self.strides)
        logits, codes = (flatten(maps).unflatten(2, (self.per_cell, -1)).flatten(1, 2) for maps in raw)
        return logits, codes, grid, place(self.shapes, grid)
