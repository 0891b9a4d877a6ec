"""From annotated frames to batches."""

from . import frame_data, transforms

__all__ = ["frame_data", "transforms"]
