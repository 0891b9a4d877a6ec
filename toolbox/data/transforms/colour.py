"""Colour augmentation."""

from dataclasses import dataclass, replace

import numpy as np

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, NonNegative, Probability


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomHSV:
    """Shifts each of OpenCV's 8-bit hue, saturation and value, with probability one half, by up to its limit."""

    prob: Probability = 1.0
    hue: NonNegative = 5
    saturation: NonNegative = 30
    value: NonNegative = 30

    def __call__(self, sample: Sample, context: Context) -> Sample:
        rng = context.rng
        limits = np.array([self.hue, self.saturation, self.value])
        shifts = (rng.uniform(-limits, limits) * rng.integers(0, 2, 3)).astype(int)
        if rng.random() < self.prob and shifts.any():
            table = np.arange(256)[:, None] + shifts
            table[:, 0] %= 180
            colours = (*sample.plan.colours, table.clip(0, 255).astype(np.uint8))
            sample.plan = replace(sample.plan, colours=colours)
        return sample
