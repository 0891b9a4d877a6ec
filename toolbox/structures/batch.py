"""Samples stacked for a model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Targets(NamedTuple):
    """The objects of B samples, padded to G rows. Padded rows hold a unit box and label 0."""

    boxes: Tensor
    """(B, G, 4) float32, xyxy input pixels."""
    labels: Tensor
    """(B, G) int64."""
    valid: Tensor
    """(B, G) bool: an object to learn."""
    ignore: Tensor
    """(B, G) bool: a region that is neither object nor background. Never also valid."""
    unlabelled: Tensor
    """(B, C) bool: classes whose objects may be in the picture without a box. (B, 0) if the data labels them all."""

    def objects(self, start: int, stop: int) -> "Targets":
        columns = self.boxes, self.labels, self.valid, self.ignore
        boxes, labels, valid, ignore = (column[:, start:stop] for column in columns)
        return Targets(boxes, labels, valid, ignore, self.unlabelled)


class Progress(NamedTuple):
    """How far the run is. Both are 0-dim tensors updated in place, so a compiled loss is not retraced."""

    fraction: Tensor
    last_phase: Tensor
    """1 in the last phase, else 0."""

    @classmethod
    def at(cls, fraction: float, last_phase: bool, device: torch.device | str = "cpu") -> "Progress":
        return cls(*(torch.tensor(float(value), device=device) for value in (fraction, last_phase)))


@dataclass
class Batch:
    inputs: dict[str, Tensor]
    """The detector's `forward` arguments. In 2D, `images`: (B, 3, H, W) uint8 BGR, channels-last."""
    targets: Targets
    meta: list[Any]
    """One entry per sample. It never enters a model."""

    def __len__(self) -> int:
        return len(self.meta)

    @property
    def size(self) -> str:
        """The width and height of the first input, or its length if it is no picture. For the log."""
        shape = next(iter(self.inputs.values())).shape
        return f"{shape[-1]}x{shape[-2]}" if len(shape) > 3 else str(shape[min(1, len(shape) - 1)])

    def to(self, device: torch.device | str) -> "Batch":
        return self._mapped(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._mapped(Tensor.pin_memory)

    def _mapped(self, function: Any) -> "Batch":
        inputs = {name: function(tensor) for name, tensor in self.inputs.items()}
        return Batch(inputs, Targets(*map(function, self.targets)), self.meta)
