"""DETR3D (Wang et al., 2021): 3D queries that sample the features of several cameras."""

from typing import Any

import torch
from torch import Tensor

from toolbox.registry import MODELS, Probability

from .detector import SetDetector
from .distortion import ColourDistortion, grid_mask
from .head import Raw
from .views import Cameras


@MODELS.register_module()
class DETR3D(SetDetector):
    """While training, `distortion` changes the colours, and a grid is masked out with probability `grid_mask`."""

    def __init__(
        self, distortion: ColourDistortion | None = None, grid_mask: Probability = 0, **arguments: Any
    ) -> None:
        if not arguments.get("cameras") or arguments.get("point_values"):
            raise ValueError("DETR3D reads cameras alone. Set data.sensors to 'cameras', or to a list of them.")
        super().__init__(**arguments)
        self.distortion, self.grid_mask = distortion, grid_mask

    def forward(self, images: Tensor, projections: Tensor, sizes: Tensor) -> Raw:
        """images: (B, V, 3, H, W) uint8 BGR, of which `sizes` (B, V, 2) are filled. projections: (B, V, 3, 4)."""
        x, (height, width), device = images.flatten(0, 1).float(), images.shape[3:], images.device
        if self.training and self.distortion:
            x = self.distortion(x)
        columns, rows = sizes.flatten(0, 1)[:, None, None, None].unbind(4)
        shown = (torch.arange(width, device=device) < columns) & (torch.arange(height, device=device)[:, None] < rows)
        if self.training and self.grid_mask:
            shown = shown & grid_mask(height, width, self.grid_mask, device)
        x = (self.normalised(x) * shown).contiguous(memory_format=torch.channels_last)
        u, v, depth = projections.unbind(2)
        return self.head(self.neck(self.backbone(x)), Cameras(torch.stack([u / width, v / height, depth], dim=2)))
