"""DETR3D and Object DGCNN, and the set-prediction head that they share."""

from . import attention, deformable, detr3d, dgcnn, head, importer, pillars, proposals, resnet, second

__all__ = ["attention", "deformable", "detr3d", "dgcnn", "head", "importer", "pillars", "proposals", "resnet", "second"]
