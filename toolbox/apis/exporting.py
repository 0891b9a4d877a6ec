"""Export: writing a model for another runtime, once it has given PyTorch's boxes there."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.checkpoint import fetch
from toolbox.console import log
from toolbox.data.images import resize
from toolbox.errors import DetboxError, UserError
from toolbox.extras import import_extra
from toolbox.files import make_dir, replacing
from toolbox.inference.exporting import to_onnx
from toolbox.inference.predictor import Predictor
from toolbox.structures.geometry import Size

_COMPARED, _LEAST_SHARE, _LOWEST_SCORE = 20, 0.9, 1e-9
"""Of each picture's best detections, a few may differ, where two scores are all but equal."""


def export(
    checkpoint: str | Path, format: str = "onnx", out: str | Path | None = None, plugin_dir: Sequence[str] | None = None
) -> Path:
    runtime = import_extra("onnxruntime")
    beside = Path(fetch(checkpoint).name) if "://" in str(checkpoint) else fetch(checkpoint)
    path = Path(out).expanduser() if out else beside.with_suffix(f".{format}")
    if path.suffix.lower() != f".{format}" or path.is_dir():
        raise UserError(f"--out must name a file that ends in .{format}, not {path}.")
    make_dir(path.parent)
    log.info("Exporting, which takes about half a minute.")
    graph = to_onnx(Predictor(checkpoint, device="cpu", plugin_dir=plugin_dir))
    session = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    share = _agreement(Predictor(checkpoint, _LOWEST_SCORE, "cpu"), session)
    if share < _LEAST_SHARE:
        raise DetboxError(f"ONNX Runtime gives only {share:.0%} of PyTorch's boxes, so {path} was not written.")
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(graph)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Name another --out.") from None
    log.info(f"Wrote {path}, of {len(graph) / 1e6:.1f} MB. ONNX Runtime gives {share:.0%} of PyTorch's best boxes.")
    return path


def _agreement(predictor: Predictor, session: Any) -> float:
    """On pictures of coloured blotches: one that is wide, and three that are tall."""
    rng, agreed = np.random.default_rng(0), []
    for count, size in ((1, Size(640, 400)), (3, Size(480, 640))):
        pictures = [resize(rng.integers(0, 256, (12, 12, 3), np.uint8), size) for _ in range(count)]
        ((_, batch),) = predictor.input.batches(pictures)
        images = batch.inputs["images"].permute(0, 2, 3, 1).numpy()
        outputs = session.run(None, {"images": images, "score_thr": np.array(predictor.thresholds, "f4")})
        for own, boxes, scores, labels in zip(predictor.detect.in_input_pixels(batch), *outputs, strict=True):
            own = own[:_COMPARED]
            is_near = np.abs(own.boxes[:, None] - boxes).max(axis=2) < 0.5
            is_same = np.isclose(own.scores[:, None], scores, rtol=0.01, atol=0) & (own.labels[:, None] == labels)
            agreed += (is_near & is_same).any(axis=1).tolist()
    return float(np.mean(agreed)) if agreed else 0
