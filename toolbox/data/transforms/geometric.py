"""Transforms that move one picture and its boxes."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, NonNegative, Positive, Probability
from toolbox.structures.geometry import box_sides, mirror, placement, stretch


@PIPELINES.register_module()
@dataclass(frozen=True)
class Letterbox:
    """Fits the picture inside the input size, at the top left of a grey canvas."""

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if sample.size != context.size:
            ratio = sample.size.ratio_to_fit(context.size)
            sample.warp(placement(ratio, ratio), context.size, stretch(sample.size, sample.size.scaled(ratio)))
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomFlip:
    prob: Probability = 0.5
    direction: Literal["horizontal", "vertical"] = "horizontal"

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if context.rng.random() < self.prob:
            width, height = sample.size
            matrix = mirror(width) if self.direction == "horizontal" else placement(1, -1, 0, height)
            sample.warp(matrix, sample.size)
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomAffine:
    """Rotates, scales, shears and moves the picture onto a canvas of the input size.

    As in YOLOX it pivots on the top-left corner, so scales above 1 mostly show a mosaic's first tile.
    Angles are in degrees, and `translate` is a fraction of the input size.
    """

    degrees: NonNegative = 10
    scale: tuple[Positive, Positive] = (0.1, 2.0)
    shear: NonNegative = 2
    translate: NonNegative = 0.1
    mosaic_only: bool = True

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if not sample.is_mosaic:
            if self.mosaic_only:
                return sample
            sample = Letterbox()(sample, context)
        rng = context.rng
        angle = math.radians(rng.uniform(-self.degrees, self.degrees))
        cos, sin = math.cos(angle), math.sin(angle)
        shear_x, shear_y = np.tan(np.radians(rng.uniform(-self.shear, self.shear, 2)))
        matrix = placement(1, 1, *rng.uniform(-self.translate, self.translate, 2) * context.size)
        rotation = rng.uniform(min(self.scale), max(self.scale)) * np.array([[cos, sin], [-sin, cos]])
        matrix[:2, :2] = np.array([[1, shear_y], [shear_x, 1]]) @ rotation
        sample.warp(matrix, context.size)
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class DropSmallBoxes:
    """Drops the slivers that cropping leaves: boxes whose shorter side is at most `min_side` pixels."""

    min_side: NonNegative = 1

    def __call__(self, sample: Sample, context: Context) -> Sample:
        sample.keep(box_sides(sample.boxes).min(axis=1) > self.min_side)
        return sample
