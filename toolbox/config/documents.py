"""Configs that are written as YAML or JSON."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from toolbox.errors import UserError

SUFFIXES = (".yaml", ".yml", ".json")
_MOST_BYTES, _MOST_VALUES = 2**22, 10**6


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        for key, value in node.value:
            if value.tag.endswith("null") and not value.value:
                raise ValueError(
                    f"line {key.start_mark.line + 1}: `{key.value}` has no value. Remove it, or write null for none."
                )
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text, 010 as 8, 1:30 as 90, and a class called `no` or `on` as a truth value.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_WHOLE = r"[-+]?(0|[1-9][\d_]*)"
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(rf"{_WHOLE}$"), "-+0123456789")
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(rf"({_WHOLE}(\.\d*)?|[-+]?\.\d+)([eE][-+]?\d+)?$"), "-+.0123456789"
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"(?i)(true|false)$"), "tTfF")
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"None$"), "N")


def read_document(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} is over 4 MB, too large for a config. If it holds annotations, pass it with --data.")
    try:
        content = path.read_bytes()
        values = (
            json.loads(content, object_pairs_hook=_unique)
            if path.suffix.lower() == ".json"
            else yaml.load(content, _Loader)
        )
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict) or not all(isinstance(key, str) for key in values):
        raise UserError(f"{path} must hold a mapping of settings, such as `_base_` and `data`.")
    if near := next((key for key in values if key != "_base_" and key.strip("_").lower() in ("base", "bases")), None):
        raise UserError(f"{path}: {near!r} is not a setting. Did you mean '_base_'?")
    waiting: list[Any] = [values]
    for value in waiting:  # YAML's aliases can describe far more than they spell out
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(waiting) > _MOST_VALUES:
            raise UserError(f"{path} expands to over a million values. Check its aliases.")
    return values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged:
            raise ValueError(f"`{key}` stands twice, and the second would replace the first. Join them.")
        merged[key] = value
    return merged
