"""Carrying the rows of a class layer over to another list of classes."""

import math
from typing import Literal

from torch import Tensor

NewClasses = Literal["random", "mean"]
"""How a class that the loaded weights lack starts: as in a new model, or from the mean of their classes."""


def carried_rows(fresh: Tensor, old: Tensor, rows: Tensor, new_classes: NewClasses) -> Tensor:
    """A weight (C, ...) or bias (C,) like `fresh`, with the `rows` of `old` for known classes. -1 marks a new one."""
    value = fresh.clone()
    if new_classes == "mean":
        # With this bias every class starts at a probability of 1 / C.
        value[:] = old.mean(dim=0) if old.ndim > 1 else -math.log(max(1, len(rows) - 1))
    value[rows >= 0] = old[rows[rows >= 0]].to(value)
    return value
