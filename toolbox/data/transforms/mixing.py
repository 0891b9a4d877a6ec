"""Transforms that combine several images. They stop in the run's last phase."""

from dataclasses import dataclass, replace

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, Positive, Probability
from toolbox.structures.geometry import mirror, placement, stretch
from toolbox.structures.plan import GREY, Group, Layer


@PIPELINES.register_module()
@dataclass(frozen=True)
class Mosaic:
    """Four images that meet at a random point of a canvas twice the input size. Follow it with an affine."""

    prob: Probability = 1.0

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if context.last_phase or context.rng.random() >= self.prob:
            return sample
        if not sample.plan.is_plain:
            sample.flatten()
        canvas = context.size.scaled(2)
        x, y = (context.rng.uniform(0.5, 1.5, 2) * context.size).astype(int).tolist()
        tiles = [sample, *(context.another(False) for _ in range(3))]
        for corner, tile in enumerate(tiles):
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
        if len(sample.plan.groups) > 1 or sample.plan.colours:
            sample.flatten()
        size = sample.size
        field = size.scaled(rng.uniform(min(self.scale), max(self.scale)))
        x, y = (int(rng.integers(max(1, outer - inner))) for outer, inner in zip(field, size, strict=True))
        crop = placement(1, 1, -x, -y) @ (mirror(field.width) if rng.random() < 0.5 else placement(1, 1))

        other = context.another(True)
        other.warp(crop @ stretch(other.size, other.size.fitted(field)), size)
        # The image lies on a grey field, and the field on black.
        layers = (Layer.whole(GREY, field).moved(crop), *other.plan.groups[0].layers)
        sample.plan = replace(sample.plan, groups=(*sample.plan.groups, Group(layers, fill=0)), blend=0.5)
        sample.add_objects([other])
        return sample
