"""Readers of 3D annotations. Each has `recognises(path)`, and `read(path, splits)` for a `FrameIndex`."""

from toolbox.registry import Registry

from .kitti import KITTI
from .nuscenes import NuScenes
from .plain import Plain

FRAME_FORMATS = Registry("3D data format")
for _format in (NuScenes, Plain, KITTI):
    FRAME_FORMATS.register_module(_format.__name__.lower(), module=_format)
