"""From a draw to a transformed sample."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from toolbox.data.cache import ImageCache
from toolbox.data.images import read_image
from toolbox.data.pipeline import Pipeline
from toolbox.data.sample import Context, Sample
from toolbox.data.sampler import TRANSFORM_STREAM, Draw
from toolbox.errors import UserError
from toolbox.structures.detections import ImageMeta
from toolbox.structures.geometry import Size, box_sides, placement
from toolbox.structures.index import Index
from toolbox.structures.plan import Plan


@dataclass(frozen=True)
class ImageFile:
    """A source that is decoded only if it is painted."""

    size: Size
    read: Callable[[], np.ndarray]


class Samples:
    def __init__(
        self,
        index: Index,
        ignore: np.ndarray,
        pipeline: Pipeline,
        seed: int = 0,
        cache: ImageCache | None = None,
        intensity_range: Sequence[float] | None = None,
    ) -> None:
        """`ignore` marks the objects of `index` that are neither learnt nor treated as background."""
        boxes = index.boxes.clip(0, np.tile(index.sizes, 2)[index.images]).astype(np.float32)
        kept = box_sides(boxes).min(axis=1) > 0
        self.index, self.ignore = replace(index, boxes=boxes).keep_objects(kept), ignore[kept]
        self.starts = np.searchsorted(self.index.images, np.arange(len(index) + 1))
        self.with_objects = np.unique(self.index.images[~self.ignore])
        self.pipeline, self.seed, self.cache, self.intensity_range = pipeline, seed, cache, intensity_range

    def __len__(self) -> int:
        return len(self.index)

    def sizes(self) -> np.ndarray:
        """(N, 2) of the untransformed samples."""
        return self.index.sizes

    def __getitem__(self, draw: Draw) -> Sample:
        rng = np.random.default_rng([self.seed, TRANSFORM_STREAM, draw.number])
        # Users' transforms, and the libraries they wrap, often draw from the global generators.
        random.seed(global_seed := int(rng.integers(2**32)))
        np.random.seed(global_seed)

        def another(needs_objects: bool) -> Sample:
            if needs_objects and len(self.with_objects):
                return self.source(int(self.with_objects[rng.integers(len(self.with_objects))]))
            return self.source(int(rng.integers(len(self))))

        sample = self.pipeline(self.source(draw.image), Context(draw.size, rng, draw.last_phase, another, draw.frame))
        if len(sample.labels) and not 0 <= sample.labels.min() <= sample.labels.max() < len(self.index.classes):
            raise UserError(
                f"{self.pipeline.key} gave {sample.meta.file} the labels {sorted(set(sample.labels.tolist()))}, "
                f"but they must lie between 0 and {len(self.index.classes) - 1}. Mend the transform that sets them."
            )
        return sample

    def source(self, image: int) -> Sample:
        """One image as it was annotated, with its boxes clipped and those without area left out."""
        size, rows = self.index.size(image), slice(self.starts[image], self.starts[image + 1])
        meta = ImageMeta(image, str(self.index.files[image]), size, placement(1, 1))
        objects = (column[rows].copy() for column in (self.index.boxes, self.index.labels, self.ignore))
        boxes, labels, ignore = objects  # copies, since a transform may edit them in place
        sample = Sample(Plan.of(ImageFile(size, partial(self.pixels, image))), meta, boxes, labels, ignore)
        if self.index.unlabelled is not None:
            sample.unlabelled = self.index.unlabelled[image]
        return sample

    def pixels(self, image: int) -> np.ndarray:
        """(H, W, 3) uint8 BGR. From the cache, they may be fewer than the source's."""
        return read_image(self.index.files[image], self.intensity_range) if self.cache is None else self.cache[image]
