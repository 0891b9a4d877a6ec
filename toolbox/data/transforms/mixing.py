"""Transforms that combine several images. They stop in the run's last phase."""

from dataclasses import dataclass, replace
from typing import ClassVar

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, Positive, Probability
from toolbox.structures.geometry import mirror, placement, stretch
from toolbox.structures.plan import GREY, Group, Layer


@PIPELINES.register_module()
@dataclass(frozen=True)
class Mosaic:
    """Four images that meet at a random point of a canvas twice the input size. Follow it with an affine.

    The sample itself is at the top left, unless the tiles are `shuffled`.
    """

    prob: Probability = 1.0
    shuffled: bool = False

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if context.last_phase or context.rng.random() >= self.prob:
            return sample
        if not sample.plan.is_plain:
            sample.flatten()
        canvas = context.size.scaled(2)
        x, y = (context.rng.uniform(0.5, 1.5, 2) * context.size).astype(int).tolist()
        tiles = [sample, *(context.another(False) for _ in range(3))]
        for corner, tile in zip(context.rng.permutation(4).tolist() if self.shuffled else range(4), tiles, strict=True):
            size = tile.size.fitted(context.size)
            left, top = (x if corner % 2 else x - size.width), (y if corner // 2 else y - size.height)
            tile.warp(stretch(tile.size, size, left, top), canvas)
        layers = tuple(layer for tile in tiles for layer in tile.plan.groups[0].layers)
        sample.plan = replace(sample.plan, groups=(Group(layers),))
        sample.add_objects(tiles[1:])
        sample.is_mosaic = True
        return sample


@PIPELINES.register_module()
@dataclass(frozen=True)
class MixUp:
    """Averages a mosaic with one more image, rescaled, mirrored and cropped at random, as YOLOX does."""

    prob: Probability = 1.0
    scale: tuple[Positive, Positive] = (0.5, 1.5)
    mosaic_only: bool = True

    def __call__(self, sample: Sample, context: Context) -> Sample:
        rng = context.rng
        wanted = (sample.is_mosaic or not self.mosaic_only) and not context.last_phase
        if not wanted or sample.ignore.all() or rng.random() >= self.prob:
            return sample
        size = sample.size
        field = size.scaled(rng.uniform(min(self.scale), max(self.scale)))
        x, y = (int(rng.integers(max(1, outer - inner))) for outer, inner in zip(field, size, strict=True))
        crop = placement(1, 1, -x, -y) @ (mirror(field.width) if rng.random() < 0.5 else placement(1, 1))

        other = context.another(True)
        other.warp(crop @ stretch(other.size, other.size.fitted(field)), size)
        # The image lies on a grey field, and the field on black.
        layers = (Layer.whole(GREY, field).moved(crop), *other.plan.groups[0].layers)
        other.plan = replace(other.plan, groups=(Group(layers, fill=0),))
        return _blended(sample, other, 0.5)


@PIPELINES.register_module()
@dataclass(frozen=True)
class MosaicMixUp:
    """Blends a mosaic with another sample from the same steps, by a Beta(`alpha`, `alpha`) weight, as in YOLOv5."""

    prob: Probability = 0.1
    alpha: Positive = 32
    mosaic_only: bool = True
    repeats_earlier_steps: ClassVar[bool] = True

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if context.last_phase or (self.mosaic_only and not sample.is_mosaic) or context.rng.random() >= self.prob:
            return sample
        other = context.another(False)
        if other.size != sample.size:  # only one of the two was a mosaic
            other.warp(stretch(other.size, other.size.fitted(sample.size)), sample.size)
        return _blended(sample, other, context.rng.beta(self.alpha, self.alpha))


def _blended(sample: Sample, other: Sample, weight: float) -> Sample:
    for part in (sample, other):
        if len(part.plan.groups) > 1 or part.plan.colours:
            part.flatten()
    sample.plan = replace(sample.plan, groups=(*sample.plan.groups, *other.plan.groups), blend=weight)
    sample.add_objects([other])
    return sample
