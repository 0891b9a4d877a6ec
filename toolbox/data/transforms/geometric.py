"""Transforms that move one picture and its boxes."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, NonNegative, Positive, Probability
from toolbox.structures.geometry import Size, box_sides, clip_boxes, mirror, placement, stretch, transform_boxes
from toolbox.structures.plan import Source


@PIPELINES.register_module()
@dataclass(frozen=True)
class Letterbox:
    """Fits the picture inside the input size, on a grey canvas.

    YOLOX's lies at the top left, with its sides cut to whole pixels. YOLOv5's is `centred`, with its sides rounded.
    """

    centred: bool = False

    def fitted(self, size: Size, frame: Size) -> Size:
        ratio = size.ratio_to_fit(frame)
        return Size(*(max(1, round(side * ratio)) for side in size)) if self.centred else size.scaled(ratio)

    def __call__(self, sample: Sample, context: Context) -> Sample:
        frame = context.frame or context.size
        if not sample.size == frame == context.size:
            ratio, fitted = sample.size.ratio_to_fit(frame), self.fitted(sample.size, frame)
            x, y = ((outer - inner) // 2 * self.centred for outer, inner in zip(context.size, fitted, strict=True))
            # Boxes are centred exactly, and pixels to the nearest whole one, as in the authors' published scores.
            exact = (np.array(context.size) - np.array(sample.size) * ratio) / 2 * self.centred
            sample.warp(placement(ratio, ratio, *exact), context.size, stretch(sample.size, fitted, x, y))
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class Resize:
    """Detectron2's letterbox: at the top left, with sides rounded half up, and smoothed by Pillow when it shrinks."""

    def __call__(self, sample: Sample, context: Context) -> Sample:
        ratio = sample.size.ratio_to_fit(context.frame or context.size)
        size = Size(*(max(1, int(side * ratio + 0.5)) for side in sample.size))
        (layer, *others), *groups = (group.layers for group in sample.plan.groups)
        if not others and not groups and not isinstance(layer.source, int) and layer.source.size == sample.size:
            smoothed = replace(layer, source=_Smoothed(layer.source, size))
            sample.plan = replace(sample.plan, groups=(replace(sample.plan.groups[0], layers=(smoothed,)),))
        sample.warp(stretch(sample.size, size), context.size)
        return sample


@dataclass(frozen=True)
class _Smoothed:
    source: Source
    held: Size

    @property
    def size(self) -> Size:
        return self.source.size

    def read(self) -> np.ndarray:
        return np.asarray(Image.fromarray(self.source.read()).resize(self.held, Image.Resampling.BILINEAR))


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

    YOLOX's pivots on the top-left corner, so scales above 1 mostly show a mosaic's first tile. YOLOv5's is `centred`.
    Angles are in degrees, and `translate` is a fraction of the input size. A box is dropped unless more than
    `min_visible` of its area is left.
    """

    degrees: NonNegative = 10
    scale: tuple[Positive, Positive] = (0.1, 2.0)
    shear: NonNegative = 2
    translate: NonNegative = 0.1
    mosaic_only: bool = True
    centred: bool = False
    min_visible: Probability = 0

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if not sample.is_mosaic:
            if self.mosaic_only:
                return sample
            sample = Letterbox(self.centred)(sample, context)
        rng = context.rng
        angle = math.radians(rng.uniform(-self.degrees, self.degrees))
        cos, sin = math.cos(angle), math.sin(angle)
        shear_x, shear_y = np.tan(np.radians(rng.uniform(-self.shear, self.shear, 2)))
        matrix = placement(1, 1, *rng.uniform(-self.translate, self.translate, 2) * context.size)
        scale = rng.uniform(min(self.scale), max(self.scale))
        matrix[:2, :2] = np.array([[1, shear_y], [shear_x, 1]]) @ (scale * np.array([[cos, sin], [-sin, cos]]))
        if self.centred:
            matrix[:2, 2] += (context.size - matrix[:2, :2] @ sample.size) / 2
        if self.min_visible:
            left = box_sides(clip_boxes(transform_boxes(sample.boxes, matrix), context.size)).prod(axis=1)
            sample.keep((left > self.min_visible * scale**2 * box_sides(sample.boxes).prod(axis=1)) | sample.ignore)
        sample.warp(matrix, context.size)
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class DropSmallBoxes:
    """Drops the slivers that cropping leaves: boxes with a side of at most `min_side` pixels, or too thin."""

    min_side: NonNegative = 1
    max_aspect: Positive | None = None

    def __call__(self, sample: Sample, context: Context) -> Sample:
        sides = box_sides(sample.boxes)
        least = np.maximum(self.min_side, sides.max(axis=1) / self.max_aspect) if self.max_aspect else self.min_side
        sample.keep(sides.min(axis=1) > least)
        return sample
