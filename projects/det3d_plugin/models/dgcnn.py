"""Object DGCNN (Wang and Solomon, 2021): queries that sample a bird's-eye map of a point cloud."""

from typing import Annotated, Any

from torch import Tensor, nn

from toolbox.registry import MODELS, Part, Spec

from .detector import SetDetector
from .head import Raw


@MODELS.register_module()
class ObjectDGCNN(SetDetector):
    def __init__(
        self,
        pillars: Annotated[Spec, Part(MODELS)],
        backbone: Annotated[Spec, Part(MODELS)],
        encoder: Annotated[Spec | None, Part(MODELS)] = None,
        **arguments: Any,
    ) -> None:
        if not arguments.get("point_values") or arguments.get("cameras"):
            raise ValueError("Object DGCNN reads points alone. Set data.sensors='lidar'.")
        part = MODELS.build(pillars, "pillars", **{key: arguments[key] for key in ("point_range", "point_values")})
        super().__init__(backbone={**backbone, "inputs": part.linear.out_features}, **arguments)
        self.pillars = part
        self.encoder = MODELS.build(encoder, "encoder", **self.levels) if encoder else nn.Identity()

    def forward(self, points: Tensor) -> Raw:
        """points: (B, N, C), padded with points that are out of range."""
        return self.head(self.encoder(self.neck(self.backbone(self.pillars(points)))))
