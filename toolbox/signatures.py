"""What a constructor accepts, including what it hands on to its base classes through `**kwargs`."""

import inspect
import typing
from dataclasses import dataclass
from functools import cache
from typing import Any

_ROOTS = ("builtins", "torch.nn.modules.module")
"""`object` and `nn.Module` declare `**kwargs` but accept none."""


@dataclass(frozen=True)
class Signature:
    hints: dict[str, Any]
    """Each named argument's annotation, or `Any`."""
    required: frozenset[str]
    takes_any: bool
    defaults: dict[str, Any]


@cache
def signature_of(factory: Any) -> Signature:
    functions = [factory]
    if inspect.isclass(factory):
        bases = (base for base in factory.__mro__ if base.__module__ not in _ROOTS)
        functions = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    hints: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    required: frozenset[str] = frozenset()
    takes_any = False
    for function in functions:
        parameters = list(inspect.signature(function).parameters.values())[inspect.isclass(factory) :]
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        annotations = _annotations(function)
        hints = {p.name: annotations.get(p.name, Any) for p in named} | hints
        defaults = {p.name: p.default for p in named} | defaults
        if function is functions[0]:
            required = frozenset(p.name for p in named if p.default is p.empty)
        if not (takes_any := any(p.kind is p.VAR_KEYWORD for p in parameters)):
            break
    return Signature(hints, required, takes_any, defaults)


def _annotations(function: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError:  # a plugin's annotations may name what it imports for type checkers only
        return {}
    # Python 3.10 wraps the annotation of an argument that defaults to None in Optional, hiding its marks.
    return hints | {name: hint for name, hint in function.__annotations__.items() if hasattr(hint, "__metadata__")}
