"""How much each prediction counts in a loss."""

from torch import Tensor

from toolbox.models.grid import Grid
from toolbox.structures.batch import Targets


def unknown_background(grid: Grid, targets: Targets, class_logits: Tensor) -> Tensor:
    """(B, A, K) where the labels cannot say that there is no object. class_logits: (B, A, K, C), K to a cell.

    That is inside an ignored region, and wherever the likeliest class is one that the image is not labelled for.
    """
    unknown = grid.covered(targets.boxes, targets.ignore)[..., None].expand(class_logits.shape[:3])
    if not targets.unlabelled.shape[1]:
        return unknown
    return unknown | targets.unlabelled.gather(1, class_logits.argmax(dim=3).flatten(1)).view_as(unknown)


def balanced(weights: Tensor, labels: Tensor, classes: int, power: float) -> Tensor:
    """`weights`, each divided by its class's total to the `power`, and scaled back to the same sum."""
    totals = weights.new_zeros(classes).scatter_add(0, labels.flatten(), weights.flatten())
    shares = weights * totals.clamp(min=1)[labels] ** -power
    return shares * (weights.sum() / shares.sum().clamp(min=1e-12))
