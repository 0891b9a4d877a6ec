"""The registries that turn `dict(type=..., ...)` into objects, checking every key and value on the way."""

import dataclasses
import importlib
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any

import mmengine.registry
import msgspec

from toolbox.errors import UserError, suggest
from toolbox.signatures import signature_of

Spec = Mapping[str, Any]
"""A component as a config describes it: its `type` and its constructor's arguments."""

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]

_keys: ContextVar[tuple[str, ...]] = ContextVar("config_keys", default=())


@contextmanager
def under(key: str) -> Iterator[None]:
    """Put `key` on the config path that messages name."""
    token = _keys.set((*_keys.get(), key))
    try:
        yield
    finally:
        _keys.reset(token)


def config_path(*keys: str) -> str:
    """The dotted path of the component being built, with `keys` added."""
    return ".".join(str(key) for key in (*_keys.get(), *keys) if key != "")


class Registry(mmengine.registry.Registry):
    """Resolves registered names only, never import paths, so that no file can choose code to run."""

    def __init__(self, name: str, *builtins: str, type_key: str = "type") -> None:
        super().__init__(name, scope="toolbox")
        self.builtins = builtins
        self.type_key = type_key

    def components(self) -> dict[str, Any]:
        for module in self.builtins:
            importlib.import_module(module)
        return dict(self.module_dict)

    def get(self, key: str) -> Any:
        return self.components().get(key)

    def resolve(self, spec: Spec, default_type: str | None = None) -> tuple[Any, dict[str, Any]]:
        """The constructor that `spec` names, and its arguments."""
        if not isinstance(spec, Mapping):
            raise UserError(
                f"{config_path()} is {spec!r}. Write it as dict({self.type_key}=..., ...), or None for none."
            )
        arguments = dict(spec)
        name = arguments.pop(self.type_key, default_type)
        where = config_path(self.type_key)
        if name is None:
            raise UserError(f"{where} is missing. {suggest('', self.components())}")
        factory = self.get(name) if isinstance(name, str) else None
        if factory is None:
            raise UserError(
                f"{where}: {name!r} is not a registered {self.name}. {suggest(name, self.components())} "
                "If a plugin defines it, name the plugin's folder with plugin_dir or --plugin-dir."
            )
        return factory, arguments

    def build(self, spec: Spec, key: str = "", default_type: str | None = None, **supplied: Any) -> Any:
        """Build `spec`, which stands at `key` in the component being built.

        `supplied` holds values that follow from elsewhere, such as `num_classes`. Each is passed only to a
        constructor that names it.
        """
        with under(key):
            return construct(*self.resolve(spec, default_type), **supplied)

    def _register_module(self, module: Any, module_name: Any = None, force: bool = False) -> None:
        name = module_name if isinstance(module_name, str) else module.__name__
        present = None if force else self.get(name)
        if present is not None and inspect.getfile(present) != inspect.getfile(module):
            raise UserError(
                f"The {self.name} {name!r} is already registered by {inspect.getfile(present)}. "
                "Give yours another name, or replace it with register_module(force=True)."
            )
        # One file imported under two module names registers the same component twice, which is harmless.
        super()._register_module(module, module_name, force=True)


@dataclasses.dataclass(frozen=True)
class Part:
    """Marks an argument, through `Annotated`, as a spec, so that it can be checked without being built."""

    registry: Registry
    default_type: str | None = None
    many: bool = False
    """A list of specs, or a dict of named ones."""
    extra: tuple[str, ...] = ()
    """Keys that are for the builder, not the constructor."""


def each(specs: Any) -> Iterator[tuple[str, Spec]]:
    """The (key, spec) pairs of a list of specs or a dict of named ones. `None` switches one off."""
    if not isinstance(specs, Mapping | list | tuple) or "type" in specs:
        raise UserError(f"{config_path()} must be a list of dicts, such as [dict(type=...)].")
    pairs = specs.items() if isinstance(specs, Mapping) else enumerate(specs)
    return ((str(key), spec) for key, spec in pairs if spec is not None)


def construct(factory: Callable[..., Any], arguments: Spec, /, **supplied: Any) -> Any:
    """Call `factory` with a config's `arguments` and those of the `supplied` values that it names."""
    check_arguments(factory, arguments)
    signature = signature_of(factory)
    supplied = {name: value for name, value in supplied.items() if name in signature.hints}
    for name in supplied.keys() & arguments.keys():
        if arguments[name] != supplied[name]:
            raise UserError(
                f"{config_path(name)} is {arguments[name]!r}, but the data and the rest of the config "
                f"make it {supplied[name]!r}. Remove the key: it is filled in for you."
            )
    merged = {**arguments, **supplied}
    for name in signature.required.difference(merged):
        raise UserError(f"{config_path(name)} is missing. Add it to the config.")
    for name, value in arguments.items():
        if isinstance(value, Mapping) and (section := _section_class(signature.hints.get(name))):
            with under(name):
                default = signature.defaults[name]  # what is left out keeps the value that it had there
                kept = vars(default) if isinstance(default, section) else {}
                own = {k: v for k, v in kept.items() if v is not signature_of(section).defaults.get(k)}
                merged[name] = construct(section, own | dict(value))
    try:
        return factory(**merged)
    except ValueError as error:
        raise UserError(f"{config_path() or factory.__name__}: {error}") from error


def check_arguments(factory: Callable[..., Any], arguments: Spec, nested: bool = False) -> None:
    """Hold `arguments` to the signature of `factory`; if `nested`, the parts among them to theirs too."""
    signature = signature_of(factory)
    if not isinstance(arguments, Mapping):
        raise UserError(f"{config_path()} cannot be {arguments!r}. {_form_of(factory)}")
    for name, value in arguments.items():
        if name not in signature.hints and not signature.takes_any:
            raise UserError(f"{config_path(name)} is not a setting. {suggest(name, signature.hints)}")
        hint = signature.hints.get(name, Any)
        with under(name):
            part = next((mark for mark in getattr(hint, "__metadata__", ()) if isinstance(mark, Part)), None)
            if part is None:
                _check_value(value, hint, nested)
            elif nested and value is not None:
                for key, spec in each(value) if part.many else [("", value)]:
                    with under(key):
                        inner, given = part.registry.resolve(spec, part.default_type)
                        check_arguments(inner, {k: v for k, v in given.items() if k not in part.extra}, nested=True)


def _form_of(factory: Any) -> str:
    return f"Write it as dict({', '.join(f'{name}=...' for name in signature_of(factory).hints)})."


def _section_class(hint: Any) -> Any:
    """The dataclass that a dict without a `type` stands for, if the annotation names one."""
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else [hint]
    return next(filter(dataclasses.is_dataclass, options), None)


def _check_value(value: Any, hint: Any, nested: bool) -> None:
    if (section := _section_class(hint)) and isinstance(value, Mapping):
        check_arguments(section, value, nested)
        return
    try:
        msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        literals = [arg for arg in (hint, *typing.get_args(hint)) if typing.get_origin(arg) is typing.Literal]
        words = [str(word) for literal in literals for word in typing.get_args(literal)]
        remedy = f" {suggest(value, words)}" if words and isinstance(value, str) else ""
        remedy = f" {_form_of(section)}" if section else remedy
        raise UserError(f"{config_path()} cannot be {value!r}: {error}.{remedy}") from None
    except TypeError:  # an annotation that msgspec cannot express checks nothing
        return


MODELS = Registry("model part", "toolbox.models")
"""Detectors, backbones, necks, heads, losses and assigners."""
IMPORTERS = Registry("checkpoint importer", "toolbox.models")
DATASETS = Registry("data set", "toolbox.data.image_data")
FORMATS = Registry("data format", "toolbox.data.formats")
PIPELINES = Registry("transform", "toolbox.data.transforms")
METRICS = Registry("metric", "toolbox.evaluation.coco", "toolbox.evaluation.voc")
REPORTERS = Registry("reporter", "toolbox.report.images")
"""What draws and explains a data set's `kind` of input."""
INPUTS = Registry("kind of input", "toolbox.inference.images")
"""What reads, prepares and draws a `kind` of input in prediction."""
OPTIMIZERS = Registry("optimizer", "toolbox.engine.optimizers")
POLICIES = Registry("schedule policy", "toolbox.engine.policies", type_key="policy")
STEPS = Registry("train step", "toolbox.engine.step")
HOOKS = Registry("hook", "toolbox.engine.hooks")
RUNNERS = Registry("runner", "toolbox.engine.runner")
