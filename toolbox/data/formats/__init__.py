"""Readers of annotation formats. Each gives the same flat index."""

from toolbox.data.formats.builder import Format, IndexBuilder
from toolbox.data.formats.coco import COCO
from toolbox.data.formats.voc import VOC

__all__ = ["COCO", "VOC", "Format", "IndexBuilder"]
