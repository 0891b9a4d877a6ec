"""YOLOv5, v6.0 to v7.0: head, anchors, assignment, loss, decoding and the import of its authors' weights."""

from toolbox.models.yolov5.assigner import AnchorMatcher
from toolbox.models.yolov5.head import YOLOv5Head
from toolbox.models.yolov5.importer import import_yolov5
from toolbox.models.yolov5.loss import YOLOv5Loss

__all__ = ["AnchorMatcher", "YOLOv5Head", "YOLOv5Loss", "import_yolov5"]
