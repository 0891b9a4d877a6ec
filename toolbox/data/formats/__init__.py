"""Readers of annotation formats. Each gives the same flat index."""

from toolbox.data.formats.builder import Format, IndexBuilder, Readers
from toolbox.data.formats.coco import COCO
from toolbox.data.formats.cvat import CVAT
from toolbox.data.formats.folder import Folder
from toolbox.data.formats.labelme import LabelMe
from toolbox.data.formats.voc import VOC
from toolbox.data.formats.yolo import YOLO

__all__ = ["COCO", "CVAT", "VOC", "YOLO", "Folder", "Format", "IndexBuilder", "LabelMe", "Readers"]
