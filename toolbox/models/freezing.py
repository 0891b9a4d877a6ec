"""Parts of a model that keep their weights."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from toolbox.console import log
from toolbox.errors import UserError, suggest
from toolbox.models.layers.folding import batch_norms


def freeze(model: Any, patterns: str | Sequence[str]) -> None:
    """Each pattern names modules or parameters, such as `backbone`, `neck.top_down*` or `*.bn`."""
    parameters = dict(model.named_parameters())
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        names = [name for name in parameters if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not names:
            parts = {".".join(name.split(".")[:depth]) for name in parameters for depth in (1, 2)}
            raise UserError(f"freeze: the model has no part called {pattern!r}. {suggest(pattern, parts)}")
        for name in names:
            parameters[name].requires_grad_(False)
        log.info(f"Frozen: {pattern}, with {sum(parameters[name].numel() for name in names):,} parameters")
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("freeze leaves nothing to learn. Name fewer parts.")


def freeze_norms(model: Any) -> None:
    for norm in batch_norms(model).values():
        norm.requires_grad_(False)


def start_training(model: Any) -> Any:
    """`model.train()`, but a BatchNorm that does not learn also keeps its statistics."""
    for norm in batch_norms(model.train()).values():
        if (parameters := list(norm.parameters())) and not any(parameter.requires_grad for parameter in parameters):
            norm.eval()
    return model
