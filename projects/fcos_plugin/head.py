"""Each cell predicts its class, its distances to the four sides of its object, and how central it is."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import generalized_box_iou_loss

from toolbox.models.class_rows import carried_rows
from toolbox.models.focal import focal_loss
from toolbox.models.grid import Grid, flatten, pick
from toolbox.models.layers.plain import Conv, initialised, tower
from toolbox.models.weighting import balanced
from toolbox.registry import MODELS, Count, NonNegative, Probability
from toolbox.structures.batch import Progress, Targets

from .assigner import Assigner, centreness, centres

_MOST_LOG_DISTANCE = 8


@MODELS.register_module()
class FCOSHead(nn.Module):
    """Two towers of `depth` convolutions, which all levels share."""

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        depth: Count = 4,
        assigner: Assigner = Assigner(),
        alpha: Probability = 0.25,
        gamma: NonNegative = 2,
        class_balance: Probability = 0,
    ) -> None:
        super().__init__()
        if len(set(in_channels)) > 1:
            raise ValueError("FCOSHead needs levels of one width. Use the neck FPN.")
        width, self.strides, self.assigner = in_channels[0], tuple(strides), assigner
        self.alpha, self.gamma, self.class_balance = alpha, gamma, class_balance
        self.class_tower, self.box_tower = (tower(width, depth, normalised=True) for _ in range(2))
        self.class_output = initialised(Conv(width, num_classes, 3), 0.01, -math.log(99))
        self.box_output = initialised(Conv(width, 5, 3), 0.01)
        self.scales = nn.Parameter(torch.ones(len(strides)))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """For each level (B, 5 + C, H, W): the logarithms of four distances in strides, centreness, and the classes."""
        return [
            torch.cat([self.box_output(self.box_tower(x)), self.class_output(self.class_tower(x))], 1) for x in features
        ]

    def loss(self, raw: list[Tensor], targets: Targets, progress: Progress) -> dict[str, Tensor]:
        grid, boxes, central, logits = self._by_cell(raw)
        objects, positive = self.assigner(grid, targets)
        labels, wanted, weights = targets.labels.gather(1, objects), pick(targets.boxes, objects), positive.float()
        quality, count = centreness(centres(grid), wanted) * weights, weights.sum().clamp(min=1)
        background = ~positive & ~grid.covered(targets.boxes, targets.ignore)
        shares = balanced(weights, labels, logits.shape[2], self.class_balance)
        focal = focal_loss(logits, labels, shares, background, targets.unlabelled, self.alpha, self.gamma)
        return {
            "loss_cls": focal / count,
            "loss_box": (generalized_box_iou_loss(boxes, wanted) * quality).sum() / quality.sum().clamp(min=1e-6),
            "loss_centre": binary_cross_entropy_with_logits(central, quality, weights, reduction="sum") / count,
        }

    def decode(self, raw: list[Tensor]) -> tuple[Tensor, Tensor]:
        _, boxes, central, logits = self._by_cell(raw)
        return boxes, (logits.sigmoid() * central.sigmoid()[..., None]).sqrt()

    def adapt_classes(self, old: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        fresh = self.class_output.state_dict(prefix="class_output.")
        fitting = (
            key for key in fresh if key in old and "scales" in old and old[key].shape[1:] == fresh[key].shape[1:]
        )
        return {key: carried_rows(fresh[key], old[key], rows, "random") for key in fitting}

    def _by_cell(self, raw: list[Tensor]) -> tuple[Grid, Tensor, Tensor, Tensor]:
        """The grid; xyxy boxes (B, A, 4); and the logits of centreness (B, A) and of the classes (B, A, C)."""
        grid, values = Grid.of(raw, self.strides), flatten(raw)
        logs = (values[..., :4] * grid.per_cell(self.scales[:, None])).clamp(max=_MOST_LOG_DISTANCE)
        distances, points = logs.exp() * grid.strides, centres(grid)
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=2)
        return grid, boxes, values[..., 4], values[..., 5:]
