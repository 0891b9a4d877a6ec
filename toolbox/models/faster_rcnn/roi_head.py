"""The second stage: each proposal's class, and a better box for each class."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from toolbox.models.anchored import BoxCoder, Matcher, Sampler
from toolbox.models.boxes import clipped
from toolbox.models.class_rows import carried_rows
from toolbox.models.faster_rcnn.pooling import SIDE, pool
from toolbox.models.faster_rcnn.rpn import Proposals
from toolbox.models.grid import pick
from toolbox.models.layers.plain import initialised
from toolbox.models.weighting import balanced
from toolbox.registry import MODELS, PositiveInt, Probability
from toolbox.structures.batch import Targets

_COARSEST_STRIDE = 32


@MODELS.register_module()
class RoIHead(nn.Module):
    """Two linear layers of `hidden` units. The last class logit is the background's."""

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        hidden: PositiveInt = 1024,
        matcher: Matcher = Matcher(0.5, 0.5),
        sampler: Sampler = Sampler(512, 0.25),
        class_balance: Probability = 0,
    ) -> None:
        super().__init__()
        if len(set(in_channels)) > 1:
            raise ValueError("RoIHead needs levels of one width. Use the neck FPN.")
        self.strides = [stride for stride in strides if stride <= max(_COARSEST_STRIDE, strides[0])]
        self.classes, self.matcher, self.sampler, self.coder = num_classes, matcher, sampler, BoxCoder(10, 5)
        self.class_balance = class_balance
        self.first = initialised(nn.Linear(in_channels[0] * SIDE**2, hidden))
        self.second = initialised(nn.Linear(hidden, hidden))
        self.class_output = initialised(nn.Linear(hidden, num_classes + 1), 0.01)
        self.box_output = initialised(nn.Linear(hidden, num_classes * 4), 0.001)

    def forward(self, features: Sequence[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, R, C + 1) and codes (B, R, C, 4) in float32. The layers run in the precision of the `features`."""
        pooled, kind = pool(features[: len(self.strides)], self.strides, boxes), features[0].dtype
        is_half = kind in (torch.float16, torch.bfloat16)
        with torch.autocast(boxes.device.type, kind if is_half else None, enabled=is_half):
            x = self.second(self.first(pooled).relu_()).relu_().unflatten(0, boxes.shape[:2])
            return self.class_output(x).float(), self.box_output(x).float().unflatten(2, (-1, 4))

    def loss(self, features: Sequence[Tensor], proposals: Proposals, targets: Targets) -> dict[str, Tensor]:
        boxes, valid = (torch.cat(pair, dim=1) for pair in zip(proposals, (targets.boxes, targets.valid), strict=True))
        objects, positive, negative = self.matcher(boxes, targets)
        rows, real = self.sampler(positive & valid, negative & valid & ~_in_ignored(boxes, targets), self.training)
        boxes, objects, is_object = pick(boxes, rows), objects.gather(1, rows), positive.gather(1, rows) & real
        labels, weights = targets.labels.gather(1, objects), is_object.float()
        if self.class_balance:
            weights = balanced(weights, labels, self.classes, self.class_balance)

        logits, codes = self(features, boxes)
        if targets.unlabelled.shape[1]:  # what looks like such a class may well be one
            unknown = nn.functional.pad(targets.unlabelled, (0, 1))[:, None] & ~is_object[..., None]
            logits = logits.masked_fill(unknown, -torch.inf)
        surprises = -logits.log_softmax(dim=2).gather(2, torch.where(is_object, labels, self.classes)[..., None])[
            ..., 0
        ]
        own = codes.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
        distances = (own - self.coder.encode(pick(targets.boxes, objects), boxes)).abs().sum(dim=2)
        sums = {
            "loss_cls": (surprises * (weights + (real & ~is_object))).sum(),
            "loss_box": (distances * weights).sum(),
        }
        return {name: total / real.sum().clamp(min=1) for name, total in sums.items()}

    def decode(self, features: Sequence[Tensor], proposals: Proposals) -> tuple[Tensor, Tensor]:
        logits, codes = self(features, proposals.boxes)
        boxes = clipped(self.coder.decode(codes, proposals.boxes[:, :, None]), features[0], self.strides[0])
        return boxes, torch.where(proposals.valid[..., None], logits.softmax(dim=2)[..., :-1], -1)

    def adapt_classes(self, old: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        own, adapted = self.state_dict(), {}
        if "second.weight" not in old or old["second.weight"].shape != own["second.weight"].shape:
            return {}
        for name in ("weight", "bias"):
            classes, boxes = f"class_output.{name}", f"box_output.{name}"
            background = rows.new_full((1,), len(old[classes]) - 1)
            adapted[classes] = carried_rows(own[classes], old[classes], torch.cat([rows, background]), "random")
            by_class = (weights[boxes].unflatten(0, (-1, 4)) for weights in (own, old))
            adapted[boxes] = carried_rows(next(by_class), next(by_class), rows, "mean").flatten(0, 1)
        return adapted


def _in_ignored(boxes: Tensor, targets: Targets) -> Tensor:
    """(B, R) whether a box's centre lies in an ignored region."""
    centres, regions = ((boxes[..., :2] + boxes[..., 2:]) / 2)[:, :, None], targets.boxes[:, None]
    inside = (centres[..., 0] > regions[..., 0]) & (centres[..., 0] < regions[..., 2]) & targets.ignore[:, None]
    return (inside & (centres[..., 1] > regions[..., 1]) & (centres[..., 1] < regions[..., 3])).any(dim=2)
