"""A head has `forward`, `loss` and `decode`. This one inherits all three and changes the layers."""

from typing import Any

from torch import nn

from toolbox.models.yolox import YOLOXHead
from toolbox.registry import MODELS, Probability


@MODELS.register_module()
class DropoutHead(YOLOXHead):
    """YOLOX's head, with dropout before the class layers."""

    def __init__(self, dropout: Probability = 0.1, **arguments: Any) -> None:
        super().__init__(**arguments)
        for tower in self.class_towers:
            tower.add_module("dropout", nn.Dropout2d(dropout))
