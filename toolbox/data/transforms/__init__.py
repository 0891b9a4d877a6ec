"""The built-in transforms. None of them touches a pixel: they only add to a sample's plan."""

from toolbox.data.transforms.colour import RandomHSV
from toolbox.data.transforms.geometric import DropSmallBoxes, Letterbox, RandomAffine, RandomFlip
from toolbox.data.transforms.mixing import MixUp, Mosaic

__all__ = ["DropSmallBoxes", "Letterbox", "MixUp", "Mosaic", "RandomAffine", "RandomFlip", "RandomHSV"]
