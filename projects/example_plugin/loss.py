"""A box loss gives one value for each pair of xyxy boxes."""

from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from toolbox.registry import MODELS


@MODELS.register_module()
class GIoULoss(nn.Module):
    def __init__(self, weight: float = 5.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return self.weight * generalized_box_iou_loss(predicted, target)
