"""A config file, the plugin that it names and the user's overrides, put together and checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolbox.config.files import Source, find_config, read_config
from toolbox.config.foreign import explain_foreign
from toolbox.config.overrides import apply_overrides
from toolbox.config.plugins import import_plugins, portable_name
from toolbox.config.settings import Config
from toolbox.config.tree import flattened, plain
from toolbox.console import log
from toolbox.errors import UserError, suggest
from toolbox.files import SHIPPED
from toolbox.registry import check_arguments

DataPaths = str | Path | Sequence[str | Path] | None
"""One data set, or several to join."""

_OF_ONE_DATA_SET = ("format", "images", "classes", "labelled_classes", "exif", "wrong_size", "intensity_range")


def load_config(file: str | Path, overrides: Mapping[str, Any] | None = None, data: DataPaths = None) -> Config:
    """Resolve a config. `overrides` has dotted keys, and `data` replaces the config's data set."""
    path = find_config(file)
    try:
        return _resolve(path, dict(overrides or {}), data)
    except UserError as error:
        if not _is_shipped(path):
            explain_foreign(path, error)
        raise


def _resolve(path: Path, overrides: dict[str, Any], data: DataPaths) -> Config:
    source = read_config(path)
    tree = source.values
    if data is not None:
        if "data.root" in overrides:
            raise UserError("Both --data and data.root name a data set. Keep one of them.")
        tree = {**tree, "data": with_data_set(tree.get("data") or {}, data)}
    tree = apply_overrides(tree, overrides)

    given = {key.partition(".")[0] for key in overrides}
    beside = [] if "plugin_dir" in given or "plugin_dir" not in tree else [source.homes["plugin_dir"].parent]
    tree |= _import_plugins(tree, beside)
    _check_top_level(source, given, tree, path)
    tree = plain({key: tree[key] for key in Config.setting_names() if key in tree})
    is_resumed = tree.get("auto_resume") or tree.get("resume_from") is not None
    if is_resumed and not tree.get("work_dir") and path.name == "config.py" and path.with_name("train.log").exists():
        tree["work_dir"] = str(path.parent)  # a run's own config resumes that run
    workflow = tree.get("workflow", [])
    if not isinstance(workflow, list) or not all(isinstance(phase, list) for phase in workflow):
        raise UserError("workflow is a list of (mode, epochs) pairs, such as [('train', 1), ('val', 1)].")
    own = (key for files in (source.homes, source.consumed) for key, file in files.items() if not _is_shipped(file))
    touched = frozenset(key for key in given.union(own, flattened(overrides)) if key.partition(".")[0] in tree)
    # Looking components up imports them, and torch with them. The shipped files are held to theirs by a test.
    check_arguments(Config, {key: tree[key] for key in Config.__dataclass_fields__ if key in touched}, nested=True)
    return Config.from_tree(tree, path.parent.name if path.name == "config.py" else path.stem, touched)


def _is_shipped(file: Path) -> bool:
    return any(file.is_relative_to(SHIPPED / folder) for folder in ("configs", "projects/configs"))


def with_data_set(section: Mapping[str, Any], paths: str | Path | Sequence[str | Path]) -> dict[str, Any]:
    """The `data` section without what describes its old data set. A config that has none is meant for this one."""
    roots = [str(Path(path).expanduser()) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    old = section.get("root") or roots
    section = {**section, "root": roots[0] if len(roots) == 1 else roots}
    if [Path(root).resolve() for root in ([old] if isinstance(old, str | Path) else old)] == [
        Path(r).resolve() for r in roots
    ]:
        return section
    if section.get("classes") is not None:
        log.warning("--data replaces the config's data set, and with it data.classes. --cfg-options can set it again.")
    for role in section.keys() & {"train", "val", "test"}:
        section[role] = {key: value for key, value in (section[role] or {}).items() if key != "split"}
    return {key: value for key, value in section.items() if key not in _OF_ONE_DATA_SET}


def _import_plugins(tree: Mapping[str, Any], folders: list[Path]) -> dict[str, Any]:
    names = tree.get("plugin_dir")
    if not names:
        if tree.get("plugin") is True:
            log.warning("plugin=True has no effect without plugin_dir.")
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
        if tree.get(name) is None:
            raise UserError(
                f"{path} has no `{name}`. Start from a shipped config: _base_ = 'configs/finetune/yolox_nano.py'."
            )
