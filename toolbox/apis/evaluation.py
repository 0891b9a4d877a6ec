"""Evaluation: scoring a checkpoint, or a file of detections, on one split."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from toolbox.apis.launching import launch
from toolbox.checkpoint import Checkpoint
from toolbox.config import Config, load_config
from toolbox.config.loading import DataPaths
from toolbox.config.settings import Augmenting, PredictSettings
from toolbox.config.tree import differences
from toolbox.console import log, recorded_log
from toolbox.engine.detection import Detection
from toolbox.engine.distributed import joined, on_main
from toolbox.engine.work_dir import ROOT, WorkDir
from toolbox.errors import UserError, listing
from toolbox.evaluation.metric import Scores
from toolbox.evaluation.scoring import Evaluation, Scorer
from toolbox.files import claim_numbered, make_dir, write_json
from toolbox.hardware import choose_precision
from toolbox.inference.opening import model_of, open_weights
from toolbox.models.weights import model_spec, restore_model
from toolbox.registry import DATASETS, HOOKS, REPORTERS, check_arguments, under
from toolbox.report.page import write_page
from toolbox.report.studio import Studio
from toolbox.structures.detections import Detections, View
from toolbox.structures.index import Index, label_table
from toolbox.structures.process import Process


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
    read_config()
    return launch(partial(_evaluate, read_config, checkpoint, detections, split, tta, launcher), device, gpus, gpu_ids)


def _evaluate(
    read_config: Callable[[], Config],
    checkpoint: str | Path | None,
    detections: str | Path | None,
    split: str,
    tta: bool,
    launcher: str,
    device: str | None,
) -> dict[str, float | None]:
    cfg = read_config()
    with (
        joined(device, cfg.dist_params, launcher) as process,
        recorded_log(cfg.log_level if process.is_main else "ERROR"),
    ):
        settings = cfg.evaluation or {}
        with under("evaluation"):
            check_arguments(*HOOKS.resolve(settings, "EvalHook"))
        saved = open_weights(checkpoint) if checkpoint else None
        data = DATASETS.build(cfg.data, "data", "ImageData")
        if saved and (kind := saved.kind) != data.kind:
            raise UserError(f"{checkpoint} is for {kind}, but this config is for {data.kind}. Use its own config.")
        data.load_for_testing(split, saved.meta.get("data", {}) if saved else {}, images=saved is not None)
        if saved:
            saved = _share_classes(saved, data, split)
            _follow(saved, cfg, data)
        data.describe()
        index = data.indexes[split]
        with under("evaluation"):
            named = settings.get("metric"), settings.get("backend", "hotcoco")
            scorer = Scorer(index, data.default_metrics, *named, None if data.tiling else cfg.test_cfg.max_per_img)
        if "tta" in cfg.touched and cfg.tta != Augmenting() and not tta:
            log.warning("tta has no effect here: --tta is not given.")
        views = cfg.tta.views() if tta else [View()]
        source, began = Path(str(detections)), time.perf_counter()
        found = _detect(cfg, saved, checkpoint, data, split, process, views) if saved else scorer.main.read(source)
        speed = len(index) / (time.perf_counter() - began)
        if not saved and len(found) < len(index) / 2:
            log.warning(
                f"{source} covers only {len(found)} of the split's {len(index)} images. The rest count as missed."
            )
        samples = data.samples(split) if saved or all(map(os.path.isfile, index.files.tolist())) else None
        evaluation = Evaluation(scorer, found, Scores(), samples, speed if saved else 0)
        return on_main(partial(_report, cfg, data, evaluation, checkpoint or source, split))


def _follow(saved: Checkpoint, cfg: Config, data: Any) -> None:
    """An export has its own input size, and a model that learnt on tiles needs them unless the config says not."""
    tile = data.preprocessing().get("tile") if "tile" in cfg.data else saved.preprocessing.get("tile")
    data.follow((saved.preprocessing if saved.is_exported else data.preprocessing()) | {"tile": tile})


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
        if changed := [key for key, *_ in differences(saved.model, spec, "model")]:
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


def _report(cfg: Config, data: Any, evaluation: Evaluation, source: str | Path, split: str) -> dict[str, Any]:
    """`source` is the checkpoint, or the file of detections."""
    scorer, folder = evaluation.scorer, _output_folder(cfg)
    is_own = Path(source).resolve() == (folder / "detections.json").resolve()
    with closing(Studio(folder)) as studio:
        if has_report := cfg.report is not None and scorer.index.labelled:
            studio.warm_up()
        scorer.main.write(folder, None if is_own else evaluation.found)
        if not scorer.index.labelled:
            (folder / "metrics.json").unlink(missing_ok=True)
            log.info(
                f"The split has no labels, so there is no score. Its detections are in {folder / 'detections.json'}"
            )
            return {}
        scores = scorer.score(evaluation.found)
        write_json(folder / "metrics.json", scores.summary, indent=2)
        log.info(f"{scorer.describe(scores)}\nmetrics.json and detections.json are in {folder}")
        if has_report and scores.summary.get("mAP") is not None:
            findings = REPORTERS.get(data.kind)(data).explain(replace(evaluation, scores=scores), studio)
            facts = {"Detecting": f"{evaluation.speed:,.1f} images/s"} if evaluation.speed else {}
            remark = "The thresholds here are the best for this split. Prediction keeps those that its checkpoint has."
            write_page(studio, f"{Path(source).name} on {split}", facts, findings, {}, remarks=[remark])
    return scores.summary


def _output_folder(cfg: Config) -> Path:
    if cfg.work_dir is None:
        return claim_numbered(ROOT / f"{cfg.name}_test")
    named = WorkDir(Path(cfg.work_dir).expanduser())
    if named.log.exists() or named.weights.exists():
        log.info(f"{named.path} holds a training run, whose files stay as they are.")
        return claim_numbered(named.path / "test")
    if named.metrics.exists():
        log.info(f"The results of an earlier test in {named.path} are replaced.")
    return make_dir(named.path)
