"""A list of transforms, as a config gives it."""

from typing import Annotated, Any

from toolbox.console import log
from toolbox.data.sample import Context, Sample, Transform
from toolbox.data.transforms import Mosaic
from toolbox.errors import UserError
from toolbox.registry import PIPELINES, Part, config_path, each, under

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

    def __call__(self, sample: Sample, context: Context) -> Sample:
        for name, transform in self.steps.items():
            sample = transform(sample, context)
            if not isinstance(sample, Sample):
                raise UserError(f"The transform {self.key}.{name} must return its sample, not {sample!r}.")
        if sample.size != context.size:
            raise UserError(
                f"{self.key} gives a {sample.size} picture where the input is {context.size}. "
                "End it with dict(type='Letterbox')."
            )
        return sample
