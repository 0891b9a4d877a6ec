"""Looking at a data set before training on it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolbox.config import import_plugins, load_config
from toolbox.config.overrides import apply_overrides
from toolbox.config.plugins import import_shipped
from toolbox.console import log, recorded_log, track
from toolbox.errors import UserError
from toolbox.files import claim_numbered, make_dir
from toolbox.registry import DATASETS, REPORTERS
from toolbox.structures.problems import Problem


def check_data(
    paths: Sequence[str], overrides: Mapping[str, Any], plugin_dir: Sequence[str] | None, as_json: bool
) -> None:
    """Report on every split as training would read it, and raise if it could not be trained on."""
    summary: dict[str, Any] = {"format": None, "classes": [], "splits": {}, "problems": []}
    with recorded_log("ERROR" if as_json else "INFO"):
        try:
            data = _open(paths, overrides, plugin_dir)
            summary = _summary(data)
            data.describe(most_problems=50)
            log.info("This data can be trained on.")
        except UserError as error:
            place = getattr(error, "file", paths[0]), str(error), getattr(error, "line", None)
            summary["problems"] = summary["problems"] or [Problem("unusable data sets", *place, "error")._asdict()]
            raise
        finally:
            if as_json:
                print(json.dumps(summary, indent=2))


def _open(paths: Sequence[str], overrides: Mapping[str, Any], plugin_dir: Sequence[str] | None) -> Any:
    import_plugins(plugin_dir)
    if other := next((key for key in overrides if not key.startswith("data.") or key == "data.root"), None):
        raise UserError(f"{other} has no bearing on checking a path. Only data.* keys other than data.root do.")
    section = apply_overrides({"data": {"root": list(paths)}}, overrides)["data"]

    def load(default_type: str) -> Any:
        data = DATASETS.build(section, "data", default_type)
        data.load("train", "val", "test")
        return data

    def recognised() -> str | None:
        path = Path(paths[0]).expanduser()
        return next((name for name, kind in DATASETS.components().items() if kind.recognises(path)), None)

    if name := recognised():
        return load(name)
    with suppress(UserError):
        # KITTI's text files, beside its images, pass for faulty YOLO labels.
        if not (data := load("ImageData")).has_errors or "yolo" not in data.formats:
            return data
    import_shipped()  # only now, since they import torch
    return load(recognised() or "ImageData")


def _summary(data: Any) -> dict[str, Any]:
    return {
        "format": "+".join(data.formats),
        "classes": list(data.indexes["train"].classes),
        "splits": data.counts(),
        "problems": [problem._asdict() for problem in dict.fromkeys(data.problems)],
    }


def browse_data(
    config: str,
    data: Sequence[str] | None,
    overrides: Mapping[str, Any],
    split: str,
    count: int,
    last_phase: bool,
    out_dir: str | None,
) -> Path:
    """Draw `count` samples as the model will see them. Training's are the very ones that a run starts with."""
    if count < 1:
        raise UserError("--count must be at least 1.")
    cfg = load_config(config, overrides, data)
    images = DATASETS.build(cfg.data, "data", "ImageData")
    images.load("train", split)
    images.describe()
    if split not in images.indexes:
        raise UserError(f"The data has no {split} split apart from val. Use --split val.")
    if out_dir and any(Path(out_dir).glob("*")):
        raise UserError(f"{out_dir} is not empty. Name another --out-dir.")
    folder = make_dir(Path(out_dir)) if out_dir else claim_numbered(Path("work_dirs") / f"{cfg.name}_browse")
    samples, reporter = images.first_samples(split, count, cfg.seed, last_phase), REPORTERS.get(images.kind)(images)
    for number, sample in enumerate(track(samples, "Drawing", len(samples))):
        reporter.draw_sample(sample).save(folder / f"{number:03}_{Path(sample.meta.file).stem[:100]}.jpg", quality=90)
    log.info(f"{len(samples)} samples of {split} are in {folder}")
    return folder
