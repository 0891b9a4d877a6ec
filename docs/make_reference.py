"""Writes reference.md from the code. A test fails when the two differ."""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolbox import registry
from toolbox.config import Config
from toolbox.config.plugins import import_shipped
from toolbox.signatures import signature_of

_SUPPLIED = {
    *("blocks", "cfg", "data", "in_channels", "index", "model", "num_classes", "optimizer", "params", "precision"),
    *("process", "runner", "step"),
}
_INTERNAL = ("IMPORTERS", "INPUTS", "REPORTERS")
"""No config names their components."""
_HEAD = """# Reference

Every key, with the default that the code has; a shipped config may set another. [configs](configs.md) says what the
keys mean. A key without a default must be given, unless the rest of the model supplies it.
`python docs/make_reference.py` writes this page.

## Top-level keys
"""


def keys(factory: Any, left_out: set[str]) -> Iterator[str]:
    signature = signature_of(factory)
    for name, hint in signature.hints.items():
        if name in left_out:
            continue
        default, options = signature.defaults[name], (hint, *typing.get_args(hint))
        words = [word for own in options if typing.get_origin(own) is typing.Literal for word in typing.get_args(own)]
        if dataclasses.is_dataclass(default):
            yield from (f"`{name}.{key}={_shown(value)}`" for key, value in vars(default).items())
            continue
        value = "" if default is inspect.Parameter.empty else f"={_shown(default)}"
        sections = (own for own in options if inspect.isclass(own) and dataclasses.is_dataclass(own))
        inner = [key for own in sections for key in signature_of(own).hints]
        choices = f" ({' / '.join(map(str, words))})" * (len(words) > 1) + f" (with {', '.join(inner)})" * bool(inner)
        yield f"`{name}{value}`{choices}"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:g}" if isinstance(value, float) else "{}" if repr(value) == "<factory>" else repr(value)


def reference() -> str:
    import_shipped(["projects/det3d_plugin", "projects/fcos_plugin"])
    lines = [_HEAD, *(f"- {key}" for key in keys(Config, {"extras", "name", "touched"}))]
    for title, own in vars(registry).items():
        if not isinstance(own, registry.Registry) or title in _INTERNAL:
            continue
        lines += ["", f"## {title}", "", f"| `{own.type_key}` | From | Keys |", "|---|---|---|"]
        for name, factory in sorted(own.components().items()):
            if (home := factory.__module__.partition(".")[0]) in ("toolbox", "det3d_plugin", "fcos_plugin"):
                lines.append(f"| `{name}` | {home} | {', '.join(keys(factory, _SUPPLIED))} |")
            elif home == "torch":
                lines.append(f"| `{name}` | torch | torch's own |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
