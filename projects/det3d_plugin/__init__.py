"""3D detection: DETR3D and Object DGCNN, on nuScenes, KITTI's layout or a plain JSON file. See docs/3d.md."""

from . import data, inputs, metric, models, reporting

__all__ = ["data", "inputs", "metric", "models", "reporting"]
