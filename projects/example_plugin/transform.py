"""A transform changes a sample. Asking for `sample.image` has the picture painted at that point."""

from toolbox.data.sample import Context, Sample
from toolbox.registry import PIPELINES, Probability


@PIPELINES.register_module()
class Cutout:
    """Hides a square whose side is `size` times the picture's shorter one."""

    def __init__(self, size: Probability = 0.1) -> None:
        self.size = size

    def __call__(self, sample: Sample, context: Context) -> Sample:
        side = round(self.size * min(sample.size))
        x, y = (context.rng.integers(length - side + 1) for length in sample.size)
        sample.image[y : y + side, x : x + side] = 0
        return sample
