"""Export: writing a model for another runtime, once it has given PyTorch's boxes there."""

import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.checkpoint import Checkpoint, fetch
from toolbox.config import import_plugins
from toolbox.config.loading import DataPaths, with_data_set
from toolbox.console import log, track, working
from toolbox.data.images import EXTENSIONS, resize
from toolbox.errors import DetboxError, UserError
from toolbox.evaluation.scoring import Scorer
from toolbox.extras import require_extra
from toolbox.files import make_dir
from toolbox.inference.converting import SUFFIXES, write_graph
from toolbox.inference.exporting import to_onnx
from toolbox.inference.opening import open_weights
from toolbox.inference.predictor import Predictor
from toolbox.inference.sources import find_files
from toolbox.models.weights import restore_model
from toolbox.registry import DATASETS
from toolbox.structures.detections import Detections
from toolbox.structures.geometry import Size
from toolbox.structures.index import Index, label_table

_COMPARED, _LEAST_SHARE, _LOWEST_SCORE = 20, 0.95, 1e-9
"""Of each picture's best detections, a few may differ, where two scores are all but equal."""
_CHECKED, _CALIBRATED, _SCORED = 5, 200, 1000
"""The most images for each purpose."""
_USUAL_COST, _WORST_SHARE = 0.02, 0.5
"""Of mAP, in INT8: above the first there is a warning, and a file that loses the share is not written."""


def export(
    checkpoint: str | Path,
    format: str | None = None,
    out: str | Path | None = None,
    plugin_dir: str | Sequence[str] | None = None,
    data: DataPaths = None,
    int8: bool = False,
    raw: bool = False,
) -> Path:
    """Export as `detbox export` does, and return the file. `data` is by default the run's own, if it is still there."""
    format = format or ("openvino" if out and Path(out).suffix.lower() == ".xml" else "onnx")
    if format not in SUFFIXES:
        raise UserError(f"There is no format {format!r}. Choose from: {', '.join(SUFFIXES)}.")
    require_extra("onnxscript", "onnxruntime" if format == "onnx" else "openvino", *["nncf"] * int8)
    path = _target(checkpoint, out, SUFFIXES[format], "_int8" * int8 + "_raw" * raw)
    import_plugins(plugin_dir)
    if (saved := open_weights(checkpoint)).is_exported or saved.kind != "images":
        raise UserError(f"Only the checkpoint of a 2D detector can be exported, which {checkpoint} is not.")
    val, files = _images(saved, data, "val")
    if int8 and not files:
        raise UserError("INT8 is calibrated on your images. Name the data set with --data.")
    graph = to_onnx(restore_model(saved, checkpoint), saved, not raw)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        with working("Converting"):
            write_graph(graph, draft := Path(folder) / path.name)
            ours, exported = (Predictor(file, _LOWEST_SCORE, "cpu") for file in (checkpoint, draft))
        pictures = _pictures(ours, files)
        if (share := _agreement(ours, exported, pictures)) < _LEAST_SHARE:
            raise DetboxError(f"The export gives only {share:.0%} of PyTorch's boxes, so {path} was not written.")
        yours = len(_spread(files, _CHECKED))
        log.info(f"On {len(pictures)} pictures, {yours} of them yours, {share:.0%} of the best boxes are PyTorch's.")
        if int8:
            train = (val and _images(saved, data, "train")[1]) or files
            write_graph(graph, draft, _calibration(ours, train, has_nms=not raw))
            _report_cost(checkpoint, draft, val, saved)
        own, theirs = (_latency(Predictor(file, device="cpu"), pictures[0]) for file in (draft, checkpoint))
        size = sum(file.replace(path.with_name(file.name)).stat().st_size for file in sorted(Path(folder).iterdir()))
    weights = sum(tensor.nbytes for tensor in saved.weights.values())
    log.info(f"Wrote {path}: {size / 1e6:.1f} MB, and {own:.1f} ms an image on this CPU.")
    log.info(f"In PyTorch: {weights / 1e6:.1f} MB, and {theirs:.1f} ms.")
    return path


def _target(checkpoint: str | Path, out: str | Path | None, suffix: str, tag: str) -> Path:
    beside = Path(fetch(checkpoint).name) if "://" in str(checkpoint) else fetch(checkpoint)
    path = Path(out).expanduser() if out else beside.with_name(beside.stem + tag + suffix)
    if path.suffix.lower() != suffix or path.is_dir():
        raise UserError(f"--out must name a file that ends in {suffix}, not {path}.")
    if suffix == ".xml" and path.with_suffix(".bin").resolve() == beside.resolve():
        raise UserError(f"OpenVINO's weights would overwrite {beside}. Name another --out.")
    if not os.access(make_dir(path.parent), os.W_OK):
        raise UserError(f"Cannot write to {path.parent}. Name another --out.")
    return path


def _images(saved: Checkpoint, root: DataPaths, split: str) -> tuple[Index | None, list[str]]:
    """One split and its files, or if `root` is a folder of images without labels, those."""
    section = saved.meta.get("config", {}).get("data", {})
    section = with_data_set(section, root) if root else section
    roots = [section["root"]] if isinstance(section.get("root"), str) else section.get("root") or []
    if not root and not (roots and all(Path(path).exists() for path in roots)):
        return None, []
    try:
        data = DATASETS.build(section, "data", "ImageData")
        data.load_for_testing(split, saved.meta.get("data", {}))
        return data.indexes[split], data.indexes[split].files.tolist()
    except UserError as error:
        log.info(f"No {split} split is used. {error}")
    named = roots if root and split == "val" else []
    return None, [found.file for path in named for found in find_files(path, EXTENSIONS, "images")]


def _spread(items: Sequence[Any], most: int) -> Sequence[Any]:
    return items[:: -(-len(items) // most) or 1]


def _pictures(predictor: Predictor, files: Sequence[str]) -> list[np.ndarray]:
    """The user's own; and coloured blotches, one wide and three tall, and an empty picture."""
    rng, sizes = np.random.default_rng(0), [Size(640, 400), *[Size(480, 640)] * 3]
    blotches = [resize(rng.integers(0, 256, (12, 12, 3), np.uint8), size) for size in sizes]
    return [*map(predictor.input.read, _spread(files, _CHECKED)), *blotches, np.zeros((500, 500, 3), np.uint8)]


def _agreement(ours: Predictor, theirs: Predictor, pictures: list[np.ndarray]) -> float:
    """The share of each side's best boxes that the other has too, but for equal scores, which have no order."""

    def shared(first: Detections, second: Detections) -> list[bool]:
        first = first[:_COMPARED]
        first = first[np.isclose(first.scores[:, None], first.scores, rtol=1e-3, atol=0).sum(axis=1) < 3]
        is_near = np.abs(first.boxes[:, None] - second.boxes).max(axis=2, initial=0) < 0.5
        is_same = np.isclose(first.scores[:, None], second.scores, rtol=0.01, atol=0) & (
            first.labels[:, None] == second.labels
        )
        return (is_near & is_same).any(axis=1).tolist()

    agreed, bests = [], []
    for _, batch in ours.input.batches(pictures, 3):
        for own, other in zip(ours.detect.in_input_pixels(batch), theirs.detect.in_input_pixels(batch), strict=True):
            agreed += shared(own, other) + shared(other, own)
            bests.append(np.isclose(own.scores.max(initial=0), other.scores.max(initial=0), rtol=0.01, atol=0))
    return float(np.mean(agreed + bests))


def _calibration(predictor: Predictor, files: Sequence[str], has_nms: bool) -> list[dict[str, np.ndarray]]:
    extra = {"score_thr": np.full(len(predictor.classes), 0.25, np.float32)} if has_nms else {}
    inputs, files = [], _spread(files, _CALIBRATED)
    for file in track(files, "Reading", len(files)):
        batches = _spread(
            list(predictor.input.batches([predictor.input.read(file)], 1)), max(1, _CALIBRATED // len(files))
        )
        inputs += [{"images": batch.inputs["images"].permute(0, 2, 3, 1).numpy(), **extra} for _, batch in batches]
    log.info(f"Calibrating INT8 on {len(inputs)} images.")
    return inputs


def _report_cost(checkpoint: str | Path, draft: Path, val: Index | None, saved: Checkpoint) -> None:
    if not val or not val.labelled or not set(val.classes) & set(saved.classes):
        log.warning("The data has no labels of the model's classes, so what INT8 costs in mAP is not known.")
        return
    val = val.keep_images(np.isin(np.arange(len(val)), _spread(range(len(val)), _SCORED)))
    table, scores = label_table(saved.classes, val.classes), []
    for file in (checkpoint, draft):
        stream = Predictor(file, saved.test_cfg["score_thr"], "cpu").stream(val.files.tolist())
        found = {image: own[:].relabelled(table) for image, own in enumerate(track(stream, "Scoring", len(val)))}
        scores.append(Scorer(val, ["coco"], None, "hotcoco").score(found).summary["mAP"] or 0)
    before, after = scores
    cost = f"INT8 changes mAP by {after - before:+.4f} on {len(val)} images, from PyTorch's {before:.4f}."
    if before - after > max(_USUAL_COST, _WORST_SHARE * before):
        raise DetboxError(f"{cost} The file was not written. Export without --int8.")
    log.warning(f"{cost} That is more than usual.") if before - after > _USUAL_COST else log.info(cost)


@working("Timing")
def _latency(predictor: Predictor, picture: np.ndarray) -> float:
    """Milliseconds from pixels to final boxes."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 20 and sum(times) < 2):
        began = time.perf_counter()
        predictor(picture, bgr=True)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[1:])
