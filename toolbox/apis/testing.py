"""One process's part in testing a checkpoint."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from toolbox.apis.results import scorer_for, write_results
from toolbox.checkpoint import Checkpoint
from toolbox.config import Config
from toolbox.config.settings import ROOM, Augmenting, PredictSettings
from toolbox.config.tree import differences
from toolbox.console import log, recorded_log
from toolbox.engine.detection import Detection
from toolbox.engine.distributed import joined, on_main
from toolbox.errors import UserError, listing
from toolbox.evaluation.metric import Scores
from toolbox.evaluation.scoring import Evaluation
from toolbox.hardware import choose_precision
from toolbox.heap import keep_freed_memory
from toolbox.inference.opening import model_of, open_weights
from toolbox.models.weights import model_spec, restore_model
from toolbox.registry import DATASETS
from toolbox.structures.detections import Detections, View
from toolbox.structures.index import Index, label_table
from toolbox.structures.process import Process

_FRAMING = [f"data.{key}" for key in ("input_size", "test_size", "size_divisor", "rect", "rect_margin")]


def score_checkpoint(
    read_config: Callable[[], Config], checkpoint: str | Path, split: str, tta: bool, launcher: str, device: str | None
) -> dict[str, float | None]:
    cfg = read_config()
    with (
        joined(device, cfg.dist_params, launcher) as process,
        recorded_log(cfg.log_level if process.is_main else "ERROR"),
    ):
        saved, kind = open_weights(checkpoint), DATASETS.resolve(cfg.data, "ImageData")[0].kind
        if saved.kind != kind:
            raise UserError(f"{checkpoint} is for {saved.kind}, but this config is for {kind}. Use its own.")
        # A list of classes is followed later, once their spellings have been matched.
        merging = {key: value for key, value in saved.class_choice().items() if not isinstance(value, list)}
        data = DATASETS.build({**merging, **cfg.data}, "data", "ImageData")
        data.load_for_testing(split, saved.meta.get("data", {}))
        saved = _share_classes(saved, data, split)
        _follow(saved, cfg, data)
        cfg = cfg.with_room_for(data.most_objects())
        scorer = scorer_for(cfg, data, split)
        if "tta" in cfg.touched and cfg.tta != Augmenting() and not tta:
            log.warning("tta has no effect here: --tta is not given.")
        keep_freed_memory(all_of_it=False)
        began = time.perf_counter()
        found = _detect(cfg, saved, checkpoint, data, split, process, cfg.tta.views() if tta else [View()])
        speed = len(scorer.index) / (time.perf_counter() - began)
        evaluation = Evaluation(scorer, found, Scores(), data.samples(split), speed)
        return on_main(partial(write_results, cfg, data, evaluation, checkpoint, split))


def _follow(saved: Checkpoint, cfg: Config, data: Any) -> None:
    """A run's weights are tested at its size and on its tiles, unless the user says not. An export has no choice."""
    tile = data.preprocessing().get("tile") if "tile" in cfg.data else saved.preprocessing.get("tile")
    is_own = saved.is_exported or (not saved.is_imported and cfg.touched.isdisjoint(_FRAMING))
    data.follow((saved.preprocessing if is_own else data.preprocessing()) | {"tile": tile})


def _share_classes(saved: Checkpoint, data: Any, split: str) -> Checkpoint:
    """Name the classes of weights that have none, and give a split without labels those of the weights."""
    index: Index = data.indexes[split]
    spellings = {name.casefold(): name for name in index.classes if name not in saved.classes}
    names = [name if name in index.classes else spellings.pop(name.casefold(), name) for name in saved.classes]
    saved = replace(saved, classes=names)
    if not index.classes:
        data.indexes[split] = replace(index, classes=tuple(saved.classes), class_ids=tuple(saved.class_ids))
    elif saved.is_imported and len(saved.classes) == len(index.classes) and all(map(str.isdecimal, saved.classes)):
        log.warning("The checkpoint names no classes, so they are taken to be the data set's, in its order.")
        return replace(saved, classes=list(index.classes))
    elif not set(saved.classes) & set(index.classes):
        raise UserError(
            f"The checkpoint detects {listing(saved.classes)}, but the data has {listing(index.classes)}. "
            "Give the data that it was trained for with --data, or fine-tune it first."
        )
    elif unknown := [name for name in index.classes if name not in saved.classes]:
        if (
            isinstance(saved.class_choice().get("classes"), list)
            and isinstance(index, Index)
            and index.unlabelled is None
        ):
            log.info(f"The run chose its classes, so {listing(unknown)} count as background, as they did there.")
            ids = zip(index.classes, index.class_ids or range(len(index.classes)), strict=True)
            data.indexes[split] = index.with_classes({name: own for name, own in ids if name not in unknown})
        else:
            log.warning(f"The checkpoint does not know {listing(unknown)}. Any such objects count as missed.")
    return saved


def _detect(
    cfg: Config, saved: Checkpoint, name: object, data: Any, split: str, process: Process, views: list[View]
) -> dict[int, Detections]:
    spec, precision = model_spec(cfg.model, data), choose_precision(cfg.precision, process.device)
    place = f"{process.device}, in {precision}"
    if saved.is_exported:
        model = model_of(saved, str(name), "auto" if process.on_gpu else "cpu")
        place, fixed = model.place, vars(cfg.test_cfg) | {"score_thr": saved.test_cfg["score_thr"]}
        if model.has_nms and (
            changed := [key for key, *_ in differences(vars(PredictSettings(**saved.test_cfg)), fixed, "test_cfg")]
        ):
            log.warning(f"The export's own NMS is used. The config's differs from it in {listing(changed)}.")
    elif saved.is_imported:
        model = restore_model(saved, name, spec)  # the authors' files leave out the activation
    else:
        model = restore_model(saved, name)
        if changed := [key for key, *_ in differences(saved.model, spec, "model") if key not in ROOM]:
            log.warning(f"The checkpoint's own model is used. The config's differs from it in {listing(changed)}.")
        if saved.preprocessing.get("size") != data.preprocessing().get("size"):
            size = "x".join(map(str, saved.preprocessing["size"]))
            log.warning(f"The run was evaluated at {size}, but data.test_size in this config is another.")
    log.info(
        f"Detecting at {data.describe_sizes(training=False)}, on {place}"
        + f", in {len(views)} views" * (len(views) > 1)
    )
    found = Detection(cfg.test_cfg, process.device, precision).of_views(model, data, split, process, views)
    table = label_table(saved.classes, data.indexes[split].classes)
    return {image: detections.relabelled(table) for image, detections in found.items()}
