"""The top-level keys of a config, with their defaults."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Annotated, Any, Literal

import msgspec

from toolbox.config.overrides import apply_overrides
from toolbox.config.tree import as_source, flattened, freeze, plain
from toolbox.console import log
from toolbox.errors import listing
from toolbox.files import absolute
from toolbox.registry import (
    DATASETS,
    HOOKS,
    MODELS,
    OPTIMIZERS,
    POLICIES,
    RUNNERS,
    STEPS,
    Count,
    Part,
    Positive,
    PositiveInt,
    Probability,
    Spec,
    construct,
)
from toolbox.structures.detections import View

ROOM = {"test_cfg.max_per_img": 2, "model.rpn.test_candidates": 3, "model.rpn.test_proposals": 3}
"""Limits on what is found in one image, and how much room each needs for an object."""
_INVOCATION = ("work_dir", "resume_from", "auto_resume")
_declared: dict[str, Any] = {}


def declare_setting(name: str, default: Any = None) -> None:
    """Let configs use one more top-level key. A plugin reads it as `runner.cfg.extras[name]`."""
    _declared[name] = default


@dataclass(frozen=True)
class PredictSettings:
    """`test_cfg`: how raw scores become detections."""

    score_thr: Probability = 0.001
    nms_iou: Probability = 0.65
    max_per_img: PositiveInt | None = None
    multi_label: bool = False


@dataclass(frozen=True)
class Augmenting:
    """`tta`: the views that `--tta` takes. With `at_end`, a training run also scores best.pt with them."""

    scales: Annotated[tuple[Annotated[float, msgspec.Meta(gt=0, le=4)], ...], msgspec.Meta(min_length=1)] = (
        1,
        0.8,
        1.25,
    )
    mirror: bool = True
    at_end: bool = False

    def views(self) -> list[View]:
        return [View(scale, mirrored) for scale in self.scales for mirrored in (False, True)[: 1 + self.mirror]]


@dataclass(frozen=True)
class RateScaling:
    """`auto_scale_lr`: a recipe's rate, and the total batch that it was chosen for."""

    base_lr: Positive | None = None
    base_batch_size: PositiveInt | None = None
    rule: Literal["linear", "sqrt", "fixed"] = "linear"


@dataclass(frozen=True)
class Distribution:
    """`dist_params`."""

    backend: Literal["auto", "nccl", "gloo"] = "auto"
    timeout_minutes: Positive = 30
    find_unused_parameters: bool = False


@dataclass(frozen=True)
class Config:
    model: Annotated[Spec, Part(MODELS)]
    data: Annotated[Spec, Part(DATASETS, "ImageData")]
    test_cfg: PredictSettings = PredictSettings()
    tta: Augmenting = Augmenting()
    optimizer: Annotated[Spec | None, Part(OPTIMIZERS, extra=("lr", "paramwise_cfg"))] = None
    optimizer_config: Annotated[Spec | None, Part(STEPS, "TrainStep")] = None
    auto_scale_lr: RateScaling = RateScaling()
    lr_config: Annotated[Spec | None, Part(POLICIES, "constant")] = None
    momentum_config: Annotated[Spec | None, Part(POLICIES, "constant")] = None
    ema: Annotated[Spec | None, Part(HOOKS, "EMAHook")] = None
    runner: Annotated[Spec | None, Part(RUNNERS, "EpochBasedRunner")] = None
    workflow: tuple[tuple[Literal["train", "val"], PositiveInt], ...] = (("train", 1),)
    evaluation: Annotated[Spec | None, Part(HOOKS, "EvalHook")] = field(default_factory=dict)
    checkpoint_config: Annotated[Spec, Part(HOOKS, "CheckpointHook")] = field(default_factory=dict)
    log_config: Annotated[Spec | None, Part(HOOKS, "LogHook")] = field(default_factory=dict)
    report: Annotated[Spec | None, Part(HOOKS, "ReportHook")] = field(default_factory=dict)
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    custom_hooks: Annotated[Any, Part(HOOKS, many=True, extra=("priority",))] = ()
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool | Literal["auto"] = "auto"
    reserve_memory: bool | Annotated[float, msgspec.Meta(gt=0, le=0.95)] = False
    freeze: str | tuple[str, ...] | None = None
    sync_bn: bool = False
    dist_params: Distribution = Distribution()
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    deterministic: bool = False
    load_from: str | None = None
    resume_from: str | Count | None = None
    auto_resume: bool = False
    work_dir: str | None = None
    plugin: bool | None = None
    plugin_dir: str | tuple[str, ...] | None = None
    extras: Spec = field(default_factory=dict)
    """The keys that plugins declared."""
    name: str = "config"
    """What the default work directory is called."""
    touched: frozenset[str] = frozenset()
    """The keys, top-level and dotted, that the user set or changed, in a file of their own or on the command line."""

    @property
    def has_val_epochs(self) -> bool:
        return any(mode == "val" for mode, _ in self.workflow)

    @property
    def plugin_names(self) -> list[str]:
        names = None if self.plugin is False else self.plugin_dir
        return [names] if isinstance(names, str) else list(names or [])

    @classmethod
    def setting_names(cls) -> list[str]:
        return [*(key.name for key in fields(cls) if key.name not in ("extras", "name", "touched")), *_declared]

    @classmethod
    def from_tree(cls, tree: Spec, name: str, touched: frozenset[str]) -> "Config":
        values = dict(freeze(tree))
        extras = {key: values.pop(key, default) for key, default in _declared.items()}
        return construct(cls, values, extras=freeze(extras), name=name, touched=touched)

    def with_room_for(self, objects: int) -> "Config":
        """A recipe's limits give way to an image with more `objects`. The user's own do not."""
        given = flattened({"model": self.model, "test_cfg": vars(self.test_cfg)})
        short = (key for key in ROOM if key not in self.touched and (given.get(key) or objects) < objects)
        if not (raised := {key: ROOM[key] * objects for key in short}):
            return self
        log.info(f"An image has {objects} objects, so " + listing(f"{k} is raised to {v}" for k, v in raised.items()))
        return self.from_tree(apply_overrides(self.tree(), raised), self.name, self.touched)

    def tree(self) -> dict[str, Any]:
        values = {key: self.extras[key] if key in self.extras else getattr(self, key) for key in self.setting_names()}
        sections = {key: vars(value) for key, value in values.items() if is_dataclass(value)}
        return dict(plain(values | sections))

    def experiment(self) -> dict[str, Any]:
        """The settings as a run records them: paths are absolute, and where it writes or resumes is left out."""
        tree = {key: value for key, value in self.tree().items() if key not in _INVOCATION}
        for section, key in ((tree, "load_from"), (tree["data"], "root"), (tree["data"], "images")):
            if section.get(key):
                section[key] = _absolute(section[key])
        return tree

    def source(self) -> str:
        return as_source(self.tree())


def _absolute(path: str | list[str]) -> Any:
    if isinstance(path, list):
        return [_absolute(item) for item in path]
    return path if "://" in path else str(absolute(path))
