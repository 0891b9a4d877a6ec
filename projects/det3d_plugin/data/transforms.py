"""Augmenting a frame."""

import math
from dataclasses import dataclass

import numpy as np

from toolbox.registry import PIPELINES, NonNegative, Positive, Probability

from .frame import Frame


@dataclass(frozen=True)
class FrameContext:
    rng: np.random.Generator
    point_range: tuple[float, ...]
    last_phase: bool


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomTurnAndScale:
    """Turns the scene about the z axis by up to `radians` either way, and scales it."""

    radians: NonNegative = 0.3925
    scale: tuple[Positive, Positive] = (0.95, 1.05)

    def __call__(self, frame: Frame, context: FrameContext) -> Frame:
        angle, matrix = context.rng.uniform(-self.radians, self.radians), np.eye(4)
        matrix[:2, :2] = (math.cos(angle), -math.sin(angle)), (math.sin(angle), math.cos(angle))
        matrix[:3] *= context.rng.uniform(min(self.scale), max(self.scale))
        frame.move(matrix)
        return frame


@PIPELINES.register_module()
@dataclass(frozen=True)
class RandomMirror3D:
    """Mirrors x and y, each with probability `prob`, but not one whose range lies to one side, as KITTI's x does."""

    prob: Probability = 0.5

    def __call__(self, frame: Frame, context: FrameContext) -> Frame:
        low, high = np.array(context.point_range[:2]), np.array(context.point_range[3:5])
        flips = (context.rng.random(2) < self.prob) & (np.abs(low + high) < (high - low) / 2)
        if flips.any():
            frame.move(np.diag([*np.where(flips, -1.0, 1), 1, 1]))
        return frame


@PIPELINES.register_module()
class ShufflePoints:
    """A full pillar keeps the points that come first."""

    def __call__(self, frame: Frame, context: FrameContext) -> Frame:
        if frame.points is not None:
            frame.points = frame.points.take(context.rng.permutation(len(frame.points)), axis=0)
        return frame
