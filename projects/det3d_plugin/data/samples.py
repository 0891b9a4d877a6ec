"""From a draw to a transformed frame."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from toolbox.data.cache import ImageCache, open_cache
from toolbox.data.sampler import TRANSFORM_STREAM, Draw
from toolbox.errors import UserError

from ..geometry import in_range
from .frame import Frame
from .index import FrameIndex
from .sensors import Sensors
from .transforms import FrameContext


@dataclass
class FrameSamples:
    index: FrameIndex
    """With only the objects to learn."""
    sensors: Sensors
    pipeline: Mapping[str, Callable[[Frame, FrameContext], Frame]]
    order: np.ndarray
    """The frame that each of a sampler's numbers stands for."""
    seed: int = 0
    shows_all: bool = False
    cache: ImageCache | None = None

    def __len__(self) -> int:
        return len(self.order)

    def cache_images(self, wanted: bool | str) -> None:
        is_used = (self.index.images != b"") & np.isin(self.index.cameras, self.sensors.cameras)
        if is_used.any():
            files = np.array(list(map(os.fsdecode, self.index.images[is_used])), object)
            self.cache = open_cache(files, self.index.image_sizes[is_used], self.sensors.fitted, None, wanted)
            self.places = np.cumsum(is_used).reshape(is_used.shape) - 1

    def __getitem__(self, draw: Draw) -> Frame:
        position = int(self.order[draw.image])
        frame = self.shown(position) if self.shows_all else self._read(position)
        rng = np.random.default_rng([self.seed, TRANSFORM_STREAM, draw.number])
        for name, transform in self.pipeline.items():
            frame = transform(frame, FrameContext(rng, self.sensors.point_range, draw.last_phase))
            if not isinstance(frame, Frame):
                raise UserError(f"The transform data.train.pipeline.{name} must return its frame, not {frame!r}.")
        frame.keep(in_range(frame.boxes, self.sensors.point_range))
        return frame

    def shown(self, position: int) -> Frame:
        """With every sensor, for a picture."""
        return self.sensors.add_for_show(self._read(position), self.index, position)

    def _read(self, position: int) -> Frame:
        cache = self.cache
        return self.sensors.read(self.index, position, (lambda *place: cache[self.places[place]]) if cache else None)


def balanced_order(index: FrameIndex, seed: int) -> np.ndarray:
    """CBGS (Zhu et al., 2019): each class draws equally many of the frames that have it, with replacement."""
    groups = [np.unique(index.frames[index.labels == label]) for label in np.unique(index.labels)]
    rng, each = np.random.default_rng(seed), max(1, sum(map(len, groups)) // len(groups))
    return np.concatenate([rng.choice(group, each) for group in groups])
