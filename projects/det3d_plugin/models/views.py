"""How feature maps look at a scene: through cameras, or from above.

A place in a map is (u, v), each from 0 to 1, and a third value that says how far along that cell's ray it lies.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_LEAST_DEPTH, _USUAL_DEPTH, _DEPTH_GAIN = 1e-5, 15, 4


class Cameras(NamedTuple):
    matrices: Tensor
    """(B, V, 3, 4) from metres to (u, v, 1) times depth. Zero for a camera that the frame lacks."""

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """From (B, N, 3): places (B, V, N, 3), and whether each is in view."""
        scaled = _product(self.matrices[:, :, None, :, :3], points[:, None]) + self.matrices[:, :, None, :, 3]
        depth = scaled[..., 2:].clamp(min=_LEAST_DEPTH)
        uv = scaled[..., :2] / depth
        seen = (scaled[..., 2] > _LEAST_DEPTH) & ((uv > 0) & (uv < 1)).all(dim=3)
        return torch.cat([uv.clamp(-1, 2), _DEPTH_GAIN * (depth / self._unit()).log()], dim=3), seen

    def lift(self, places: Tensor) -> Tensor:
        """The inverse: (B, V, N, 3) metres."""
        depth = self._unit() * (places[..., 2:] / _DEPTH_GAIN).clamp(-5, 5).exp()
        scaled = torch.cat([places[..., :2] * depth, depth], dim=3) - self.matrices[:, :, None, :, 3]
        return _product(torch.linalg.inv_ex(self._linear())[0][:, :, None], scaled)

    def cues(self, uv: Tensor) -> Tensor:
        """(B, V, N, 2) how steeply the rays through `uv` (N, 2) fall, which says how far off they meet the ground."""
        rays = _product(torch.linalg.inv_ex(self._linear())[0][:, :, None], torch.cat([uv, uv[:, :1] ** 0], dim=1))
        slope = rays[..., 2]
        return torch.stack([slope * 4, (slope.abs() + 0.02).log() + 2], dim=3)

    def bearings(self, points: Tensor) -> Tensor:
        """The direction that headings are learnt from: an object looks the same along any line of sight."""
        return points[..., 1].atan2(points[..., 0])

    def _linear(self) -> Tensor:
        linear = self.matrices[..., :3]
        return torch.where(linear.flatten(2).any(dim=2)[..., None, None], linear, torch.eye(3, device=linear.device))

    def _unit(self) -> Tensor:
        """A depth in proportion to the focal length, so that an object's size in the picture tells it in any camera."""
        x, y, z = self._linear().unbind(2)
        return _USUAL_DEPTH * (torch.linalg.cross(x, y) * z).sum(dim=2).abs().sqrt()[..., None, None]


class Ground(NamedTuple):
    low: Tensor
    extent: Tensor
    """(3,) each."""

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        uv = ((points - self.low) / self.extent)[:, None, :, :2]
        heights = (points - self.low - self.extent / 2)[:, None, :, 2:]
        return torch.cat([uv, heights], dim=3), ((uv > 0) & (uv < 1)).all(dim=3)

    def lift(self, places: Tensor) -> Tensor:
        return self.low + torch.cat([places[..., :2] * self.extent[:2], places[..., 2:] + self.extent[2] / 2], dim=3)

    def cues(self, uv: Tensor) -> Tensor:
        return torch.zeros_like(uv)[None, None]

    def bearings(self, points: Tensor) -> Tensor:
        return torch.zeros_like(points[..., 0])


View = Cameras | Ground


def cell_centres(feature: Tensor) -> Tensor:
    """(H * W, 2) the u and v of a (B, D, H, W) map."""
    u, v = ((torch.arange(side, device=feature.device) + 0.5) / side for side in feature.shape[:1:-1])
    return torch.stack(torch.meshgrid(u, v, indexing="xy"), dim=2).flatten(0, 1)


def _product(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Written out, since autocast would take a matrix product to half precision."""
    return (matrices * vectors[..., None, :]).sum(dim=-1)
