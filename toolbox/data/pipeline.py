"""A list of transforms, as a config gives it."""

import copy
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from toolbox.console import log
from toolbox.data.sample import Context, Sample, Transform
from toolbox.data.transforms import Mosaic, RandomFlip
from toolbox.errors import UserError
from toolbox.registry import PIPELINES, Part, config_path, each, under
from toolbox.structures.detections import View

PipelineSpec = Annotated[Any, Part(PIPELINES, many=True)]
"""A list of transforms, or a dict of named ones, which a child config can change one by one."""


class Pipeline:
    def __init__(self, specs: PipelineSpec, key: str = "pipeline") -> None:
        with under(key):
            self.key = config_path()
            self.steps: dict[str, Transform] = {name: PIPELINES.build(spec, name) for name, spec in each(specs)}
        has_mosaic = False
        for name, step in self.steps.items():
            has_mosaic |= isinstance(step, Mosaic) and step.prob > 0
            if getattr(step, "mosaic_only", False) and not has_mosaic:
                log.warning(f"{self.key}.{name} has no effect without a mosaic before it. Set its mosaic_only=False.")

    def seen_in(self, view: View) -> "Pipeline":
        other = copy.copy(self)
        other.steps = {"mirror": RandomFlip(1), **self.steps} if view.mirrored else self.steps
        return other

    def __call__(self, sample: Sample, context: Context) -> Sample:
        sample = self._run(len(self.steps), sample, context)
        if sample.size != context.size:
            raise UserError(
                f"{self.key} gives a {sample.size} picture where the input is {context.size}. "
                "End it with dict(type='Letterbox')."
            )
        return sample

    def _run(self, count: int, sample: Sample, context: Context) -> Sample:
        """Through the first `count` steps."""
        for done, (name, transform) in zip(range(count), self.steps.items(), strict=False):
            own = context
            if getattr(transform, "repeats_earlier_steps", False):
                own = replace(context, another=partial(self._another, done, context))
            sample = transform(sample, own)
            if not isinstance(sample, Sample):
                raise UserError(f"The transform {self.key}.{name} must return its sample, not {sample!r}.")
        return sample

    def _another(self, count: int, context: Context, needs_objects: bool) -> Sample:
        return self._run(count, context.another(needs_objects), context)
