"""What the importers of other projects' weights share."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from toolbox.errors import UserError, listing
from toolbox.registry import MODELS

Renames = Sequence[tuple[str, str]]
"""Patterns and their replacements, applied in order."""


def renamed(key: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key


def our_weights(state: Mapping[str, Tensor], renames: Renames) -> dict[str, Tensor]:
    """Under this project's names, and in fp32."""
    return {
        renamed(key, renames): value.float() if value.is_floating_point() else value for key, value in state.items()
    }


def completed(
    weights: dict[str, Tensor],
    model: Mapping[str, Any],
    classes: int,
    optional: tuple[str, ...],
    parts: str | tuple[str, ...],
    path: Path,
    readable: str,
) -> dict[str, Tensor]:
    """`weights`, with a new model's value for each key that ends as one of the `optional`, and that they lack.

    They must fill exactly the keys that start as one of the `parts`. `readable` names the models that would.
    """
    own = MODELS.build(model, "model", num_classes=classes).state_dict()
    own = {key: value for key, value in own.items() if key.startswith(parts)}
    weights = {key: value for key, value in own.items() if key.endswith(optional)} | weights
    faults = {
        "lacks": [key for key in own if key not in weights],
        "has unexplained tensors:": [key for key in weights if key not in own],
        "has another shape for": [key for key in own if key in weights and weights[key].shape != own[key].shape],
    }
    if found := [f"it {fault} {listing(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise UserError(f"{path} cannot be imported: {'; '.join(found)}. Only {readable} are read.")
    return weights


def csp_model(weights: Mapping[str, Tensor], stem: str, layout: str, head: Mapping[str, Any]) -> dict[str, Any]:
    """The config of the YOLO model that has these weights. `stem` names its first convolution unit."""
    repeats = len({key.split(".")[4] for key in weights if key.startswith("backbone.dark2.1.bottlenecks.")})
    return {
        "type": "OneStageDetector",
        "depth": round(repeats / 3, 2),
        "width": len(weights[f"{stem}.conv.weight"]) / 64,
        "backbone": {"type": "CSPDarknet", "layout": layout},
        "neck": {"type": "PAFPN"},
        "head": dict(head),
    }
