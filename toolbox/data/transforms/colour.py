"""Colour augmentation."""

from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, NonNegative, Probability
from toolbox.structures.plan import Recolour


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomHSV:
    """Shifts each of OpenCV's 8-bit hue, saturation and value, with probability one half, by up to its limit."""

    prob: Probability = 1.0
    hue: Annotated[float, Meta(ge=0, le=75)] = 5
    saturation: NonNegative = 30
    value: NonNegative = 30

    def __call__(self, sample: Sample, context: Context) -> Sample:
        applies, *draws = context.rng.random(7).tolist()
        limits = zip((self.hue, self.saturation, self.value), draws[:3], draws[3:], strict=True)
        hue, saturation, value = (int((2 * size - 1) * limit) * (coin < 0.5) for limit, size, coin in limits)
        if applies < self.prob and (hue or saturation or value):
            _add(sample, Recolour(shifts=(hue, saturation, value)))
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomHSVGain:
    """Multiplies each of hue, saturation and value by a factor within its limit of 1, as YOLOv5 does."""

    hue: Annotated[float, Meta(ge=0, le=0.4)] = 0.015
    saturation: Probability = 0.7
    value: Probability = 0.4

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if any(limits := (self.hue, self.saturation, self.value)):
            _add(sample, Recolour(gains=tuple((1 + context.rng.uniform(-1, 1, 3) * limits).tolist())))
        return sample


def _add(sample: Sample, change: Recolour) -> None:
    sample.plan = replace(sample.plan, colours=(*sample.plan.colours, change))
