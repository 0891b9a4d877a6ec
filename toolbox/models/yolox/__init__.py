"""YOLOX (Ge et al., 2021): head, assignment, loss, decoding and the import of its authors' weights."""

from toolbox.models.yolox.assigner import SimOTA
from toolbox.models.yolox.head import YOLOXHead
from toolbox.models.yolox.importer import import_yolox

__all__ = ["SimOTA", "YOLOXHead", "import_yolox"]
