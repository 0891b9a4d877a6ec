"""From an ONNX graph to the file that is asked for: OpenVINO's, or either in INT8."""

import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.extras import import_extra

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_EXACT_LAYERS = 9


def write_graph(graph: Any, path: Path, calibration: Sequence[Mapping[str, np.ndarray]] = ()) -> None:
    """With `calibration`, which is inputs of the graph, weights and activations become 8-bit."""
    if path.suffix.lower() == ".onnx":
        path.write_bytes((_quantised(graph, graph, calibration) if calibration else graph).SerializeToString())
        return
    openvino = import_extra("openvino")
    model = openvino.convert_model(io.BytesIO(graph.SerializeToString()))
    model = _quantised(model, graph, calibration) if calibration else model
    for entry in graph.metadata_props:
        model.set_rt_info(entry.value, ["detbox", entry.key])
    openvino.save_model(model, path, compress_to_fp16=False)


def _quantised(model: Any, graph: Any, calibration: Sequence[Mapping[str, np.ndarray]]) -> Any:
    nncf = import_extra("nncf")
    nncf.set_log_level(logging.ERROR)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    exact = (getattr(nncf, "Scope", None) or nncf.IgnoredScope)(names=_exact_nodes(graph), validate=False)
    options = {"preset": nncf.QuantizationPreset.MIXED, "subset_size": len(calibration), "ignored_scope": exact}
    return nncf.quantize(model, nncf.Dataset(calibration), **options)


def _exact_nodes(graph: Any) -> list[str]:
    """The first layers, which lose most in 8 bits, and what follows the last, where a box could not be placed."""
    nodes, needed, names = list(graph.graph.node), set[str](), []
    first = [place for place, node in enumerate(nodes) if node.op_type in _WEIGHTED][_EXACT_LAYERS:][:1] or [0]
    for place, node in reversed(list(enumerate(nodes))):
        if is_inner := node.op_type in _WEIGHTED or not needed.isdisjoint(node.output):
            needed.update(node.input)
        if place < first[0] or not is_inner:
            names.append(node.name)
    return names
