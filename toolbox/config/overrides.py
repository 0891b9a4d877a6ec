"""`--cfg-options key=value`: reading the values, and setting them in a config."""

import ast
import re
from collections.abc import Iterable, Mapping
from typing import Any

from toolbox.config.tree import LENGTH_KEYS, TYPE_KEYS, merge
from toolbox.errors import UserError

_PATH_KEYS = ("load_from", "work_dir", "plugin_dir", "data.root", "data.images")
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TOKEN = re.compile(r"""\s*("[^"]*"|'[^']*'|dict\(|[][(){},=:]|(?:[^][(){},=:]|:(?=[\\/]))+)""")
_CLOSERS = {"[": "]", "(": ")", "{": "}", "dict(": ")"}


def parse_overrides(options: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not key or not equals:
            raise UserError(
                f"--cfg-options takes key=value, not {option!r}. Put no spaces round the =, and quote a "
                "value that has some: 'data.classes=[traffic light, car]'."
            )
        try:
            # A path may be called 2024, or start with a bracket.
            is_path = key in _PATH_KEYS and (text.isdecimal() or (text[:1] in "[({" and text[-1:] not in "])}"))
            overrides[key] = text if is_path else parse_value(text)
        except (ValueError, IndexError, TypeError):
            raise UserError(f"Cannot read the value of {option!r}. Check its brackets and quotes.") from None
    return overrides


def parse_value(text: str) -> Any:
    """A Python literal whose strings need no quotes, since a shell removes them.

    Text that does not start with a bracket is one value: spaces, commas and leading zeros stay.
    """
    text = text.strip()
    if not text.startswith(tuple(_CLOSERS)):
        return _scalar(text)
    tokens = [token.strip() for token in _TOKEN.findall(text)][::-1]
    value = _take_value(tokens)
    if tokens:
        raise ValueError(text)
    return value


def _scalar(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    return ast.literal_eval(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.lower(), text)


def _take_value(tokens: list[str]) -> Any:
    token = tokens.pop()
    if token not in _CLOSERS:
        if token in "])},=:":
            raise ValueError(token)
        return _scalar(token)
    items = []
    while tokens[-1] != _CLOSERS[token]:
        item = _take_value(tokens)
        if token in ("{", "dict("):
            if tokens.pop() not in ("=", ":"):
                raise ValueError(item)
            item = (item, _take_value(tokens))
        items.append(item)
        if tokens[-1] != _CLOSERS[token] and tokens.pop() != ",":
            raise ValueError(item)
    tokens.pop()
    return dict(items) if token in ("{", "dict(") else items


def apply_overrides(tree: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`tree` with each dotted key set. A number in a key is a list position; one past the end appends."""

    def types_first(key: str) -> int:
        # A new type clears its dict, so it must not come after the arguments given with it.
        return key.count(".") * 2 - (key.rpartition(".")[2] in TYPE_KEYS)

    if len(lengths := [f"runner.{key}" for key in LENGTH_KEYS if overrides.get(f"runner.{key}") is not None]) > 1:
        raise UserError(f"{' and '.join(lengths)} both set the run's length. Keep one of them.")
    for key in sorted(overrides, key=types_first):
        # A parameter's name has dots of its own.
        named = re.fullmatch(r"(.*\.custom_keys)\.(.+?)(?:\.(\w+_mult))?", key)
        keys = [*named[1].split("."), *filter(None, named.groups()[1:])] if named else key.split(".")
        tree = _set(tree, keys, overrides[key], key)
    return tree


def _set(node: Any, keys: list[str], value: Any, full_key: str) -> Any:
    if not keys:
        return merge(node, value)
    key, *rest = keys
    if isinstance(node, list | tuple) or (node is None and key == "0"):
        items = list(node or [])
        if not re.fullmatch(r"-?\d+", key) or not -len(items) <= int(key) <= len(items):
            raise UserError(f"{full_key}: {key!r} is no position in a list of {len(items)}. Count from 0.")
        if int(key) == len(items):
            items.append(None)
        items[int(key)] = _set(items[int(key)], rest, value, full_key)
        return items
    node = node if isinstance(node, Mapping) else {}  # as when a size of 640 is given a width and a height
    return {**node, key: _set(node.get(key), rest, value, full_key)} if rest else merge(node, {key: value})
