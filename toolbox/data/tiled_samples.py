"""The samples of a split whose images are cut into tiles."""

from typing import Any

import numpy as np

from toolbox.data.sample import Sample
from toolbox.data.samples import Samples
from toolbox.data.tiling import Tiling, cut
from toolbox.structures.index import Index

_ON_AN_OBJECT = 0.8
"""The share of training's crops that are placed to hold an object. The rest fall anywhere."""


def crop_owners(index: Index, tiling: Tiling) -> np.ndarray:
    """The image of each of an epoch's crops: as many as cover it, but few for one that is nearly empty."""
    covering = [len(tiling.windows(index.size(image))) for image in range(len(index))]
    return np.repeat(
        np.arange(len(index)), np.minimum(covering, 2 + 2 * np.bincount(index.images, minlength=len(index)))
    )


class TiledSamples(Samples):
    """Sample n is the n-th tile of the split, or if `at_random` a crop of the n-th of the `crop_owners`."""

    def __init__(self, tiling: Tiling, at_random: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tiling, self.windows, self.latest = tiling, None, (-1, np.zeros(0))
        if at_random:
            self.owners = crop_owners(self.index, tiling)
        else:
            windows = [tiling.windows(self.index.size(image)) for image in range(len(self.index))]
            self.owners = np.repeat(np.arange(len(windows)), list(map(len, windows)))
            self.windows = np.concatenate(windows)
        self.with_objects = np.flatnonzero(np.isin(self.owners, self.with_objects))

    def __len__(self) -> int:
        return len(self.owners)

    def sizes(self) -> np.ndarray:
        return np.minimum(self.index.sizes[self.owners], self.tiling.size)

    def source(self, image: int) -> Sample:
        sample = super().source(int(self.owners[image]))
        if self.windows is not None:
            return cut(sample, tuple(self.windows[image].tolist()))
        # The draw has seeded the global generator.
        size, objects = np.minimum(sample.size, self.tiling.size), sample.boxes[~sample.ignore]
        corner = np.random.random(2) * (sample.size - size + 1)
        if len(objects) and np.random.random() < _ON_AN_OBJECT:
            corner = objects[np.random.randint(len(objects))].reshape(2, 2).mean(axis=0) - np.random.random(2) * size
        left, top = corner.clip(0, sample.size - size).astype(int).tolist()
        return cut(sample, (left, top, left + int(size[0]), top + int(size[1])))

    def pixels(self, image: int) -> np.ndarray:
        """An image's tiles follow each other, so it is decoded once."""
        if (latest := self.latest)[0] != image:
            latest = self.latest = image, super().pixels(image)
        return latest[1]
