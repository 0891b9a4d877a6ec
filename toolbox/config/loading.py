"""A config file, the plugin that it names and the user's overrides, put together and checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolbox.config.files import Source, find_config, read_config
from toolbox.config.overrides import apply_overrides
from toolbox.config.plugins import import_plugins, portable_name
from toolbox.config.settings import Config
from toolbox.config.tree import plain
from toolbox.console import log
from toolbox.errors import UserError, suggest
from toolbox.registry import check_arguments

_PATH_KEYS = ("load_from", "work_dir", "data.root")


def load_config(file: str | Path, overrides: Mapping[str, Any] | None = None, data: str | Path | None = None) -> Config:
    """Resolve a config. `overrides` has dotted keys, and `data` replaces the config's data set."""
    path = find_config(file)
    source = read_config(path)
    overrides = dict(overrides or {})
    # A folder called 2024 is still a path.
    overrides |= {key: str(overrides[key]) for key in _PATH_KEYS if type(overrides.get(key)) is int}
    tree = source.values
    if data is not None:
        if "data.root" in overrides:
            raise UserError("Both --data and data.root name a data set. Keep one of them.")
        tree = {**tree, "data": _with_data_set(tree.get("data") or {}, data)}
    tree = apply_overrides(tree, overrides)

    given = {key.partition(".")[0] for key in overrides}
    beside = [] if "plugin_dir" in given or "plugin_dir" not in tree else [source.homes["plugin_dir"].parent]
    tree |= _import_plugins(tree, beside)
    _check_top_level(source, given, tree, path)
    tree = plain({key: tree[key] for key in Config.setting_names() if key in tree})
    return Config.from_tree(tree, path.parent.name if path.name == "config.py" else path.stem)


def _with_data_set(section: Mapping[str, Any], root: str | Path) -> dict[str, Any]:
    """The `data` section without what describes its old data set."""
    section = {key: value for key, value in section.items() if key not in ("format", "classes")}
    for role in section.keys() & {"train", "val", "test"}:
        section[role] = {key: value for key, value in section[role].items() if key != "split"}
    return section | {"root": root}


def _import_plugins(tree: Mapping[str, Any], folders: list[Path]) -> dict[str, Any]:
    names = tree.get("plugin_dir")
    if not names:
        return {}
    check_arguments(Config, plain({"plugin_dir": names}))
    if tree.get("plugin") is False:
        log.warning("plugin_dir is not imported, because the config says plugin=False.")
        return {}
    found = [portable_name(path) for path in import_plugins(names, *folders)]
    return {"plugin_dir": found[0] if len(found) == 1 else found}


def _check_top_level(source: Source, overridden: set[str], tree: Mapping[str, Any], path: Path) -> None:
    """Refuse a top-level name that would change nothing."""
    known = Config.setting_names()
    for name in sorted((overridden | source.idle).difference(known)):
        where = "--cfg-options" if name in overridden else source.homes[name]
        if name in source.consumed and name in source.values:
            raise UserError(
                f"{where}: setting {name!r} would change nothing. It is a helper variable that "
                f"{source.consumed[name]} has already used. Set the keys that were computed from it, as "
                "`detbox print-config` shows them."
            )
        nested = [f"{key}.{inner}" for key in known if isinstance(tree.get(key), Mapping) for inner in tree[key]]
        exact = [key for key in nested if name in (key.partition(".")[2], key.replace(".", "_"))]
        remedy = f"Did you mean '{exact[0]}'?" if exact else suggest(name, known)
        raise UserError(f"{where}: {name!r} is not a setting, and nothing in the config uses it. {remedy}")
    for name in ("model", "data"):
        if name not in tree:
            raise UserError(
                f"{path} has no `{name}`. Start from a shipped config: _base_ = 'configs/finetune/yolox_nano.py'."
            )
