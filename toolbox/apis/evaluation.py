"""Evaluation: scoring a checkpoint, or a file of detections, on one split."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from toolbox.apis.results import scorer_for, write_results
from toolbox.config import Config, load_config
from toolbox.config.loading import DataPaths
from toolbox.console import log, recorded_log
from toolbox.errors import UserError
from toolbox.evaluation.metric import Scores
from toolbox.evaluation.scoring import Evaluation
from toolbox.registry import DATASETS


def evaluate(
    config: str | Path,
    checkpoint: str | Path | None = None,
    data: DataPaths = None,
    *,
    split: str = "val",
    detections: str | Path | None = None,
    tta: bool = False,
    work_dir: str | Path | None = None,
    device: str | None = None,
    gpus: int | None = None,
    gpu_ids: Sequence[int] | None = None,
    launcher: str = "auto",
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, float | None]:
    """Evaluate as `detbox test` does, and return the metrics: none for a split without labels."""
    if (checkpoint is None) == (detections is None):
        raise UserError("Give either a checkpoint or --detections FILE.")
    if tta and detections:
        raise UserError("--tta needs a checkpoint to run, not --detections.")
    overrides = {**(cfg_options or {}), **({"work_dir": work_dir} if work_dir else {})}
    read_config = partial(load_config, config, overrides, data)
    cfg = read_config()
    if not checkpoint:
        return _score_file(cfg, Path(str(detections)), split)
    from toolbox.apis.launching import launch  # only a model needs torch
    from toolbox.apis.testing import score_checkpoint

    return launch(partial(score_checkpoint, read_config, checkpoint, split, tta, launcher), device, gpus, gpu_ids)


def _score_file(cfg: Config, file: Path, split: str) -> dict[str, float | None]:
    with recorded_log(cfg.log_level):
        data = DATASETS.build(cfg.data, "data", "ImageData")
        made = file.with_name("split.json")  # beside a run's own detections, if the run had to make its val split
        record = {"held_out_files": msgspec.json.decode(made.read_bytes())["val"]} if made.exists() else {}
        data.load_for_testing(split, record, images=False)
        scorer = scorer_for(cfg.with_room_for(data.most_objects()), data, split)
        if len(found := scorer.main.read(file)) < (count := len(scorer.index)) / 2:
            log.warning(f"{file} covers only {len(found)} of the split's {count} images. The rest count as missed.")
        samples = data.samples(split) if all(map(os.path.isfile, scorer.index.files.tolist())) else None
        return write_results(cfg, data, Evaluation(scorer, found, Scores(), samples, 0), file, split)
