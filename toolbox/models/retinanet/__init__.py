"""RetinaNet (Lin et al., 2017), as Detectron2 has it."""

from toolbox.models.retinanet.head import RetinaHead

__all__ = ["RetinaHead"]
