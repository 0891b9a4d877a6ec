"""Configs as trees of plain values: merging, comparing, freezing and printing them."""

import keyword
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from toolbox.errors import UserError

TYPE_KEYS = ("type", "policy")
LENGTH_KEYS = ("max_epochs", "max_iters", "max_minutes")
"""A run has one length, so setting one of these replaces an inherited other."""
_ALTERNATIVES = (tuple((key,) for key in LENGTH_KEYS), (("width", "height"), ("short", "long")))
"""Likewise, a size has one form."""
_LINE_WIDTH = 100


def merge(base: Any, child: Any) -> Any:
    """`child` over `base`. Dicts merge, unless the child changes the type or says `_delete_=True`."""
    if not isinstance(child, Mapping):
        return child
    inherits = (
        isinstance(base, Mapping)
        and not child.get("_delete_")
        and all(child[key] == base[key] for key in TYPE_KEYS if key in child and key in base)
    )
    merged = dict(base) if inherits else {}
    for forms in _ALTERNATIVES:
        if given := [form for form in forms if any(child.get(key) is not None for key in form)]:
            replaced = {key for form in forms if form not in given for key in form}
            merged = {key: value for key, value in merged.items() if key in child or key not in replaced}
    merged.update({key: merge(merged.get(key), value) for key, value in child.items() if key != "_delete_"})
    return merged


def plain(value: Any, path: str = "") -> Any:
    """A copy made only of what a checkpoint and `config.py` can hold."""
    if isinstance(value, Mapping):
        return {key: plain(item, f"{path}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, f"{path}.{position}") for position, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UserError(
        f"{path} holds {value!r}, which a config cannot store. Use numbers, strings, lists and dicts, and "
        "name a class by the string it is registered under."
    )


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each (dotted key, old value, new value) at which two trees differ."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif plain(old) != plain(new):
        yield path, plain(old), plain(new)


def flattened(tree: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """The values under their dotted keys. Lists stay whole."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping) and value
        flat |= flattened(value, f"{path}{key}.") if is_branch else {f"{path}{key}": value}
    return flat


class Frozen(dict[str, Any]):
    """A read-only dict whose keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A resolved config is read-only, because a change now would have no effect.")

    __setitem__ = __delitem__ = __setattr__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


def freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Frozen({key: freeze(item) for key, item in value.items()})
    return tuple(map(freeze, value)) if isinstance(value, list) else value


def as_source(tree: Mapping[str, Any]) -> str:
    """Python text that loads back as `tree`."""
    return "".join(f"{key} = {_source(value, 0, len(key) + 3)}\n" for key, value in tree.items())


def _source(value: Any, indent: int, taken: float) -> str:
    """`taken` is the width already used on the line; minus infinity keeps `value` on one line."""
    if isinstance(value, Mapping):
        named = all(isinstance(key, str) and _is_argument_name(key) for key in value)
        opening, closing = ("dict(", ")") if named else ("{", "}")
        items = [(f"{key}=" if named else f"{key!r}: ", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing, items = "[", "]", [("", item) for item in value]
    else:
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
    line = opening + ", ".join(head + _source(item, 0, -math.inf) for head, item in items) + closing
    if taken + len(line) <= _LINE_WIDTH:
        return line
    inner = indent + 4
    rows = (" " * inner + head + _source(item, inner, inner + len(head)) + ",\n" for head, item in items)
    return f"{opening}\n{''.join(rows)}{' ' * indent}{closing}"


def _is_argument_name(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
