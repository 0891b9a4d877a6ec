"""The values that a search may give to config keys."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from toolbox.config.overrides import parse_value
from toolbox.errors import UserError

_RANGE = re.compile(r"(.+?)\s*\.\.\s*(.+?)(\s*:\s*log)?", re.IGNORECASE)
_PIPELINE = "data.train.pipeline"
_USUAL = {
    "optimizer.momentum": (0.6, 0.98),
    "optimizer.weight_decay": (0.0, 0.001),
    "lr_config.final_ratio": (0.01, 0.3),
    f"{_PIPELINE}.mosaic.prob": (0.0, 1.0),
    f"{_PIPELINE}.affine.scale.0": (0.1, 1.0),
    f"{_PIPELINE}.affine.scale.1": (1.0, 2.0),
    f"{_PIPELINE}.affine.translate": (0.0, 0.3),
}


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}{', whole numbers' * self.is_whole}{', on a log scale' * self.log}"

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    def holds(self, value: Any) -> bool:
        return type(value) in (int, float) and self.low <= value <= self.high

    def stored(self, value: Any) -> Any:
        return value

    def suggest(self, trial: Any, key: str) -> Any:
        value = (trial.suggest_int if self.is_whole else trial.suggest_float)(key, self.low, self.high, log=self.log)
        return value if self.is_whole else min(self.high, max(self.low, float(f"{value:.4g}")))


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]
    log = False

    def __str__(self) -> str:
        return " or ".join(map(str, self.values))

    def extremes(self) -> list[Any]:
        return list(self.values)

    def holds(self, value: Any) -> bool:
        return self.stored(value) in map(self.stored, self.values)

    def stored(self, value: Any) -> str:
        """Optuna keeps only plain values, and a choice may be a list or a dict."""
        return json.dumps(value)

    def suggest(self, trial: Any, key: str) -> Any:
        return json.loads(trial.suggest_categorical(key, list(map(self.stored, self.values))))


Space = dict[str, Range | Choices]


def parse_space(options: Iterable[str], tree: Mapping[str, Any]) -> Space:
    """From `KEY=LOW..HIGH`, `KEY=LOW..HIGH:log` or `KEY=[A,B,C]`. `tree` is the config."""
    space: Space = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        try:
            space[key] = _parse(text, value_at(tree, key))
        except (ValueError, IndexError, TypeError):
            raise UserError(
                f"--search cannot read {option!r}. Write KEY=LOW..HIGH with LOW below HIGH, KEY=LOW..HIGH:log with "
                "LOW above 0, or KEY=[A,B,C]."
            ) from None
    return space


def default_space(tree: Mapping[str, Any]) -> Space:
    """The rate, and those of the usual keys that the config sets."""
    rate = "optimizer.lr" if isinstance(value_at(tree, "optimizer.lr"), int | float) else "auto_scale_lr.base_lr"
    space: Space = {rate: Range(base / 5, base * 5, log=True)} if (base := value_at(tree, rate)) else {}
    return space | {key: Range(*ends) for key, ends in _USUAL.items() if value_at(tree, key) is not None}


def value_at(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = dict(zip(map(str, range(len(tree))), tree, strict=True)) if isinstance(tree, list) else tree
        tree = tree.get(part) if isinstance(tree, Mapping) else None
    return tree


def _parse(text: str, present: Any) -> Range | Choices:
    if text.startswith(("[", "(")) and len(values := parse_value(text)) > 1:
        return Choices(tuple(values))
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(text)
    low, high = parse_value(match[1]), parse_value(match[2])
    if not float(low) < float(high) or (match[3] and low <= 0):
        raise ValueError(text)
    is_whole = type(low) is type(high) is int and high > 1 and not isinstance(present, float)
    return Range(low, high, bool(match[3])) if is_whole else Range(float(low), float(high), bool(match[3]))
