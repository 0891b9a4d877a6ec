"""The checkpoint format: tensors and plain values only, so that opening one runs no code of its author's."""

import hashlib
import io
import urllib.parse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from toolbox.downloads import downloading
from toolbox.errors import UserError
from toolbox.files import cache_dir, replacing
from toolbox.registry import IMPORTERS
from toolbox.structures.detections import DEFAULT_SCORE_THR
from toolbox.unpickling import unpickle

FORMAT = "detbox"
VERSION = 2
"""Version 1 is the same, but is never from within an epoch."""


class UnknownCheckpoint(UserError):
    """No importer recognises the file, though a plugin's might."""


@dataclass
class Checkpoint:
    """Enough to predict with. `training` makes it enough to resume from."""

    model: dict[str, Any]
    """The `model` section of the config."""
    weights: dict[str, torch.Tensor]
    """The weights to predict with: the EMA, if the run kept one."""
    classes: list[str]
    class_ids: list[int | str]
    preprocessing: dict[str, Any]
    """`size`, as [width, height], the rest of the framing, and the evaluation `pipeline`."""
    test_cfg: dict[str, Any]
    plugins: list[str] = field(default_factory=list)
    meta: dict[str, Any] = field(default_factory=dict)
    """The run's date, command, seed, environment, config, epoch, metrics and score thresholds."""
    training: dict[str, Any] | None = None

    @property
    def is_imported(self) -> bool:
        """Whether an importer worked out the model and classes from another project's file."""
        return "imported_from" in self.meta

    @property
    def is_exported(self) -> bool:
        """Whether this only describes an exported file, which holds the model."""
        return "has_nms" in self.meta

    @property
    def kind(self) -> str:
        """Of the model's input."""
        return self.preprocessing.get("kind", "images")

    def class_choice(self) -> dict[str, Any]:
        """The settings of `data` by which the run chose, renamed or merged its data set's classes."""
        section = self.meta.get("config", {}).get("data", {})
        return {key: section[key] for key in ("classes", "single_class") if section.get(key)}

    def score_thresholds(self, chosen: float | None = None) -> list[float]:
        """For each class: the `chosen` one, or else that with the best F1 in validation."""
        if chosen is not None and not 0 <= chosen <= 1:
            raise UserError(f"score_thr cannot be {chosen}. Give a number from 0 to 1.")
        if chosen is None and self.meta.get("thresholds"):
            return self.meta["thresholds"]
        return [DEFAULT_SCORE_THR if chosen is None else chosen] * len(self.classes)

    def copy(self) -> "Checkpoint":
        """On the CPU, and safe from further training. Tensors that were one stay one."""
        copies: dict[tuple[Any, ...], torch.Tensor] = {}

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            if (key := (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())) not in copies:
                copies[key] = tensor.detach().to("cpu", copy=True)
            return copies[key]

        return Checkpoint(**_storable(vars(self), "", copied))

    def save(self, path: Path, previous: Path | None = None) -> None:
        """The file that it replaces becomes `previous`, if that is given."""
        content = io.BytesIO()  # torch would report a full disk as a fault of its own
        torch.save({"format": FORMAT, "version": VERSION, **_storable(vars(self), "", lambda tensor: tensor)}, content)
        with replacing(path, previous) as temporary:
            temporary.write_bytes(content.getbuffer())


def _storable(value: Any, where: str, keep: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Only what `weights_only=True` loads: anything else, in a hook's state say, would lose the whole file."""
    if isinstance(value, Mapping):
        return {_storable(key, where, keep): _storable(item, f"{where}/{key}", keep) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_storable(item, where, keep) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, torch.Tensor):
        return keep(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UserError(
        f"Cannot save {where}, a {type(value).__name__}. Keep only tensors, numbers, strings, lists and dicts there."
    )


def load_checkpoint(name: str | Path) -> Checkpoint:
    """Open a path or URL, in this project's format or one that an importer recognises."""
    path = fetch(name)
    importers = IMPORTERS.components()  # which also declare what their pickles may name
    content = unpickle(path)
    if isinstance(content, dict) and content.get("format") == FORMAT:
        del content["format"]
        if (version := content.pop("version", None)) not in range(1, VERSION + 1):
            raise UserError(
                f"{path} has format version {version}, and this release reads up to {VERSION}. Upgrade detbox."
            )
        try:
            return Checkpoint(**content)
        except TypeError as error:
            raise UserError(f"{path} has been altered: {error}. Use the file as training wrote it.") from None
    for importer in importers.values():
        if checkpoint := importer(content, path):
            return checkpoint
    raise UnknownCheckpoint(
        f"{path} is not a checkpoint that detbox knows. Give one that it wrote, or one from the authors of: "
        f"{', '.join(importers)}."
    )


def fetch(name: str | Path) -> Path:
    """The local file for a path or URL. A URL is downloaded once and kept."""
    url = urllib.parse.urlparse(str(name))
    if url.scheme not in ("http", "https"):
        path = Path(name).expanduser()
        if not path.is_file():
            raise UserError(f"There is no checkpoint file {name}. A run keeps its own in WORK_DIR/weights/best.pt.")
        return path
    path = cache_dir("weights") / f"{hashlib.sha256(str(name).encode()).hexdigest()[:12]}-{Path(url.path).name}"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _download(str(name), path)
    return path


def _download(url: str, path: Path) -> None:
    try:
        # A login page or a cut connection must not stay in the cache as if it were the weights.
        with downloading(url, path) as temporary:
            load_checkpoint(temporary)
    except (OSError, UserError) as error:
        reason = "the answer is not a whole checkpoint" if isinstance(error, UserError) else error
        raise UserError(
            f"Cannot download {url}: {reason}. Fetch the file on a machine with a network and pass its path "
            "(for training: --load-from FILE)."
        ) from None
