"""Reading a config file and the files that it inherits from."""

import ast
import inspect
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict

from toolbox.config.documents import SUFFIXES, read_document
from toolbox.config.tree import differences, flattened, merge
from toolbox.errors import UserError, suggest
from toolbox.files import SHIPPED, locate


@dataclass
class Source:
    """What a config file and its bases hold."""

    values: dict[str, Any] = field(default_factory=dict)
    homes: dict[str, Path] = field(default_factory=dict)
    """The last file to set each top-level name, and each dotted key below it."""
    consumed: dict[str, Path] = field(default_factory=dict)
    """For each name that some file computed other values from, the last such file."""
    idle: set[str] = field(default_factory=set)
    """The names that no file has read since they were last set."""


def find_config(name: str | Path, *folders: Path) -> Path:
    path = locate(name, *folders)
    if path is None or not path.is_file():
        shipped = [file.relative_to(SHIPPED).as_posix() for file in SHIPPED.glob("configs/**/[!_]*.py")]
        shipped += [file.relative_to(SHIPPED).as_posix() for file in SHIPPED.glob("projects/configs/*/*.py")]
        choices = [file for file in shipped if "_base_" not in file]
        raise UserError(f"There is no config file {name}. {suggest(name, choices)}")
    if path.suffix.lower() not in (".py", *SUFFIXES):
        raise UserError(
            f"{name} is not a config. Give a Python, YAML or JSON file such as configs/finetune/yolox_nano.py."
        )
    return path


def read_config(path: Path, children: tuple[Path, ...] = ()) -> Source:
    """Run `path` over its `_base_` files. Of several bases, the later one wins."""
    if path in children:
        circle = " -> ".join(file.name for file in (*children, path))
        raise UserError(f"The _base_ files form a circle: {circle}. Remove one of the links.")
    if path.suffix.lower() in SUFFIXES:
        values = read_document(path)
        source = _inherit(values.pop("_base_", []), path, children)
        own = {key: value for key, value in values.items() if not key.startswith("_")}
        return Source(
            merge(source.values, own),
            source.homes | dict.fromkeys([*own, *flattened(own)], path),
            source.consumed,
            source.idle | own.keys(),
        )
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. A config must be valid Python.") from None

    source = _inherit(_take_bases(tree), path, children)
    _refuse_lost_values(tree, path)
    inherited = ConfigDict(source.values)
    own = _run(tree, path, inherited)
    read = _names_read(tree)
    edited = [key for key, *_ in differences(source.values, inherited.to_dict()) if "." in key]
    source.values = merge(inherited.to_dict(), own)
    source.homes |= dict.fromkeys([*own, *flattened(own), *edited], path)
    source.consumed |= dict.fromkeys(read, path)
    source.idle = (source.idle | own.keys()) - read
    return source


def _inherit(bases: Any, path: Path, children: tuple[Path, ...]) -> Source:
    names = list(bases) if isinstance(bases, list | tuple) else [bases]
    if not all(isinstance(name, str) for name in names):
        raise UserError(f"{path}: write _base_ as a path or a list of paths.")
    source = Source()
    for name in names:
        base = read_config(find_config(name, path.parent), (*children, path))
        source.values = merge(source.values, base.values)
        source.homes |= base.homes
        source.consumed |= base.consumed
        source.idle |= base.idle
    return source


def _take_bases(tree: ast.Module) -> Any:
    """Remove the `_base_` assignment, so that the name can stand for the inherited values instead."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "_base_":
            tree.body.remove(statement)
            try:
                return ast.literal_eval(statement.value)
            except ValueError:
                return None
    return []


def _refuse_lost_values(tree: ast.Module, path: Path) -> None:
    """A second `data = dict(...)` replaces the first, where a user expects them to merge as across files."""
    unread: dict[str, int] = {}
    for statement in tree.body:
        for name in _names_read(statement):
            unread.pop(name, None)
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call | ast.Dict):
            name = ast.unparse(statement.targets[0])
            if unread.setdefault(name, statement.lineno) != statement.lineno:
                raise UserError(
                    f"{path}, line {statement.lineno}: `{name}` replaces that of line {unread[name]}. Join them."
                )


class _UnwrapBraces(ast.NodeTransformer):
    """Reads mmengine's `{{_base_.x}}` as `_base_.x`."""

    def visit_Set(self, node: ast.Set) -> ast.AST:
        inner = node.elts[0]
        return inner.elts[0] if isinstance(inner, ast.Set) else self.generic_visit(node)


def _run(tree: ast.Module, path: Path, inherited: ConfigDict) -> dict[str, Any]:
    scope: dict[str, Any] = {"__file__": str(path), "_base_": inherited}
    try:
        exec(compile(_UnwrapBraces().visit(tree), str(path), "exec"), scope)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == str(path)), 1)
        raise UserError(f"{path}, line {line}: {type(error).__name__}: {error}") from None
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    imported = {alias.asname or alias.name for node in imports for alias in node.names}
    return {
        name: value
        for name, value in scope.items()
        if not (name.startswith("_") or name in imported or inspect.ismodule(value) or callable(value))
    }


def _names_read(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "_base_":
            names.add(node.attr)
    return names
