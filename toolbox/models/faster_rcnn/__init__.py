"""Faster R-CNN (Ren et al., 2015), as Detectron2 has it."""

from toolbox.models.faster_rcnn.roi_head import RoIHead
from toolbox.models.faster_rcnn.rpn import RPN
from toolbox.models.faster_rcnn.two_stage import TwoStageDetector

__all__ = ["RPN", "RoIHead", "TwoStageDetector"]
