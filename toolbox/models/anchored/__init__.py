"""The parts of detectors that refine reference boxes: anchors, a box coder, a matcher and a sampler."""

from toolbox.models.anchored.anchors import Anchors
from toolbox.models.anchored.coder import BoxCoder
from toolbox.models.anchored.matcher import Matcher
from toolbox.models.anchored.sampler import Sampler

__all__ = ["Anchors", "BoxCoder", "Matcher", "Sampler"]
