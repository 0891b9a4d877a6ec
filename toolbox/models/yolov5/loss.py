"""YOLOv5's loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import softplus

from toolbox.models.boxes import complete_iou
from toolbox.models.grid import Grid, pick
from toolbox.models.weighting import balanced, unknown_background
from toolbox.models.yolov5.assigner import Pairs
from toolbox.models.yolov5.decoding import decode_boxes
from toolbox.registry import MODELS, NonNegative, Probability
from toolbox.structures.batch import Targets

_BALANCES = {3: (4.0, 1.0, 0.4), 4: (4.0, 1.0, 0.25, 0.06), 5: (4.0, 1.0, 0.25, 0.06, 0.02)}


@MODELS.register_module()
@dataclass(frozen=True)
class YOLOv5Loss:
    """Each term is a mean within each level, summed over levels.

    The gains `box`, `obj` and `cls` are for three levels, 640 x 640 pixels and 80 classes, and follow all three.
    `balance` weighs each level's objectness, whose target is 1 where `iou_ratio` is 0 and the CIoU where it is 1.
    """

    levels: int
    box: NonNegative = 0.05
    obj: NonNegative = 1.0
    cls: NonNegative = 0.5
    balance: Sequence[NonNegative] | None = None
    label_smoothing: Probability = 0
    iou_ratio: Probability = 1
    class_balance: Probability = 0

    def __post_init__(self) -> None:
        if len(self.balance or _BALANCES.get(self.levels, ())) != self.levels:
            raise ValueError(f"balance needs one weight for each of the model's {self.levels} levels.")

    def __call__(
        self, outputs: Tensor, grid: Grid, anchors: Tensor, targets: Targets, pairs: Pairs
    ) -> dict[str, Tensor]:
        """outputs: (B, A, K, 5 + C). anchors: (L, K, 2)."""
        per_cell, classes = outputs.shape[2], outputs.shape[3] - 5
        rows = outputs.flatten(1, 2)
        positions = (pairs.cells * per_cell + torch.arange(per_cell, device=rows.device)[:, None]).flatten(1)
        counts, labels = pairs.weights, targets.labels[:, :, None, None, None].expand_as(pairs.weights)
        weights = balanced(counts, labels, classes, self.class_balance) if self.class_balance else counts
        shares = (weights / counts.sum(dim=(0, 1, 3, 4), keepdim=True).clamp(min=1)).flatten(1)

        offsets = pick(rows[..., :4], positions).view(*counts.shape, 4)
        predicted = decode_boxes(offsets, grid.cells[pairs.cells], grid.strides[pairs.cells], anchors[:, :, None])
        quality = complete_iou(predicted, targets.boxes[:, :, None, None, None]).flatten(1)
        emphasis = (weights / counts.clamp(min=1)).flatten(1)
        terms = {
            "loss_box": self.box * ((1 - quality) * shares).sum(),
            "loss_obj": self.obj * self._objectness(outputs, grid, targets, positions, quality.detach(), emphasis),
            "loss_cls": self.cls / 80 * (self._classes(rows[..., 5:], positions, labels.flatten(1)) * shares).sum(),
        }
        return {name: value * (3 / self.levels) for name, value in terms.items()}

    def _objectness(
        self, outputs: Tensor, grid: Grid, targets: Targets, positions: Tensor, quality: Tensor, emphasis: Tensor
    ) -> Tensor:
        """A prediction that serves several objects learns the best of their targets."""
        logits = outputs[..., 4]

        def spread(values: Tensor) -> Tensor:
            return torch.zeros_like(logits).flatten(1).scatter_reduce(1, positions, values, "amax").view_as(logits)

        wanted = spread((1 - self.iou_ratio + self.iou_ratio * quality.clamp(min=0)) * (emphasis > 0))
        counted = spread(emphasis)
        counted = torch.where((counted > 0) | unknown_background(grid, targets, outputs[..., 5:]), counted, 1)
        # A level's mean, times the input's area over 640 squared, is its sum times (stride / 640) squared.
        balance = torch.stack([logits.new_full((1,), weight) for weight in self.balance or _BALANCES[self.levels]])
        scales = grid.per_cell(balance) * (grid.strides / 640) ** 2
        return bce(logits, wanted, counted * scales, reduction="sum") / (logits.shape[0] * logits.shape[2])

    def _classes(self, logits: Tensor, positions: Tensor, labels: Tensor) -> Tensor:
        """(B, P) the BCE of each pair, summed over classes. logits: (B, N, C). One class needs no telling apart."""
        if logits.shape[2] == 1:
            return torch.zeros_like(positions, dtype=logits.dtype)

        def as_negatives(rows: Tensor) -> Tensor:
            losses = softplus(rows).sum(dim=2)
            return losses - self.label_smoothing / 2 * rows.sum(dim=2) if self.label_smoothing else losses

        if positions.shape[1] > logits.shape[1]:  # however crowded an image, nothing outgrows the head's outputs
            negatives = as_negatives(logits).gather(1, positions)
            own = logits.flatten(1).gather(1, positions * logits.shape[2] + labels)
        else:
            picked = pick(logits, positions)
            negatives, own = as_negatives(picked), picked.gather(2, labels[..., None])[..., 0]
        return negatives - (1 - self.label_smoothing) * own
