"""The built-in transforms. None of them touches a pixel: they only add to a sample's plan."""

from toolbox.data.transforms.colour import RandomHSV, RandomHSVGain
from toolbox.data.transforms.geometric import DropSmallBoxes, Letterbox, RandomAffine, RandomFlip, Resize
from toolbox.data.transforms.mixing import MixUp, Mosaic, MosaicMixUp

__all__ = [
    "DropSmallBoxes",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "MosaicMixUp",
    "RandomAffine",
    "RandomFlip",
    "RandomHSV",
    "RandomHSVGain",
    "Resize",
]
