"""Opening whatever holds a trained model: a checkpoint of any known kind, or an exported file."""

from pathlib import Path
from typing import Any

from toolbox.checkpoint import Checkpoint, UnknownCheckpoint, fetch, load_checkpoint
from toolbox.config.plugins import import_shipped
from toolbox.inference.runtimes import RUNTIMES, ExportedModel, read_facts
from toolbox.models.weights import restore_model


def open_weights(name: str | Path) -> Checkpoint:
    """With the shipped plugins that it needs imported. That of an exported file has no weights."""
    if Path(str(name)).suffix.lower() in RUNTIMES:
        return read_facts(fetch(name))
    try:
        saved = load_checkpoint(name)
    except UnknownCheckpoint:
        import_shipped()
        saved = load_checkpoint(name)
    import_shipped(saved.plugins)
    return saved


def model_of(saved: Checkpoint, name: str | Path, device: str) -> Any:
    return ExportedModel(fetch(name), saved, device) if saved.is_exported else restore_model(saved, name)
