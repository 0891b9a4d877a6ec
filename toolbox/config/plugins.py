"""Importing a user's plugin, once, from wherever the command is run."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from toolbox.errors import UserError
from toolbox.files import SHIPPED, locate


def import_plugins(names: str | Path | Sequence[str | Path] | None, *folders: Path) -> list[Path]:
    """Import each named package, folder of modules or single file, and return where they are.

    A relative name is looked for in `folders` first.
    """
    paths = []
    for name in [names] if isinstance(names, str | Path) else names or []:
        path = locate(name, *folders)
        if path is None:
            raise UserError(f"The plugin {name} does not exist. Set plugin_dir to the folder of its modules.")
        _import(path)
        paths.append(path)
    return paths


def import_shipped(names: Sequence[str] = ("projects/det3d_plugin",)) -> None:
    """Import those of `names` that ship with the project: by default the one with data and checkpoint formats."""
    import_plugins([SHIPPED / name for name in names if is_shipped(SHIPPED / name) and (SHIPPED / name).exists()])


def portable_name(path: Path) -> str:
    """The relative name of a shipped plugin, which finds it in any installation; else the full path."""
    return path.relative_to(SHIPPED).as_posix() if is_shipped(path) else str(path)


def is_shipped(path: Path) -> bool:
    return path.resolve().parent == SHIPPED / "projects"


def _import(path: Path) -> None:
    modules = [path.stem if path.is_file() else path.name]
    if path.is_dir():
        # Without an __init__.py that says what to import, every module is imported.
        package = path / "__init__.py"
        if not package.exists() or not package.read_bytes().strip():
            modules += [f"{path.name}.{file.stem}" for file in sorted(path.glob("[!_]*.py"))]
        if len(modules) == 1 and not package.exists():
            raise UserError(f"The plugin folder {path} holds no Python file. Point plugin_dir at your modules.")
    if "." in modules[0]:
        raise UserError(f"Python cannot import the plugin {path}, because of the dot in its name. Rename it.")
    home = _import_root(path)
    modules = [".".join([*path.parent.relative_to(home).parts, module]) for module in modules]
    # An ordinary import from sys.path is one that spawned loader workers can repeat.
    if str(home) not in sys.path:
        sys.path.append(str(home))
    importlib.invalidate_caches()
    try:
        spec = importlib.util.find_spec(modules[0])
        places = [*(spec.submodule_search_locations or []), spec.origin] if spec else []
        if not any(place and Path(place).resolve() == path for place in places):
            raise ImportError(f"it has the name of another Python module, {modules[0]!r}. Rename it.")
        for module in modules:
            importlib.import_module(module)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(path)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        if isinstance(error, SyntaxError):
            place = f"{error.filename}, line {error.lineno}: "
        raise UserError(
            f"The plugin {path} failed to import. {place}{type(error).__name__}: {error}\n"
            "Mend the plugin, or install what it imports."
        ) from error


def _import_root(path: Path) -> Path:
    """The plugin's parent, or a folder further up if it imports itself as in `from projects.my_plugin import x`."""
    sources = b"\n".join(file.read_bytes() for file in path.rglob("*.py"))
    for root in path.parents[1:4]:
        dotted = ".".join(path.relative_to(root).parts)
        if re.search(rb"(from|import)\s+" + re.escape(dotted.encode()) + rb"\b", sources):
            return root
    return path.parent
