"""What the importers of other projects' weights share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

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
