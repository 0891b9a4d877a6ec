"""Detectors and their parts. Importing this package registers them."""

from toolbox.models import one_stage, yolov5, yolox
from toolbox.models.backbones import csp_darknet
from toolbox.models.necks import pafpn

__all__ = ["csp_darknet", "one_stage", "pafpn", "yolov5", "yolox"]
