"""Detectors and their parts. Importing this package registers them."""

from toolbox.models import detectron2, faster_rcnn, one_stage, retinanet, yolov5, yolox
from toolbox.models.backbones import csp_darknet, timm_backbone
from toolbox.models.necks import fpn, pafpn

__all__ = [
    "csp_darknet",
    "detectron2",
    "faster_rcnn",
    "fpn",
    "one_stage",
    "pafpn",
    "retinanet",
    "timm_backbone",
    "yolov5",
    "yolox",
]
