"""From an ONNX graph to the file that is asked for: OpenVINO's, or either in INT8."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.extras import import_extra

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
_WEIGHTED = ("Conv", "Gemm", "MatMul")


def write_graph(graph: Any, path: Path, calibration: Sequence[Mapping[str, np.ndarray]] = ()) -> None:
    """With `calibration`, which is inputs of the graph, weights and activations become 8-bit."""
    if path.suffix.lower() == ".onnx":
        path.write_bytes((_quantised(graph, graph, calibration) if calibration else graph).SerializeToString())
        return
    openvino = import_extra("openvino")
    model = openvino.Core().read_model(graph.SerializeToString())
    model = _quantised(model, graph, calibration) if calibration else model
    for entry in graph.metadata_props:
        model.set_rt_info(entry.value, ["detbox", entry.key])
    openvino.save_model(model, path, compress_to_fp16=False)


def _quantised(model: Any, graph: Any, calibration: Sequence[Mapping[str, np.ndarray]]) -> Any:
    nncf = import_extra("nncf")
    nncf.set_log_level(logging.ERROR)
    return nncf.quantize(
        model,
        nncf.Dataset(calibration),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(calibration),
        ignored_scope=nncf.IgnoredScope(names=_exact_nodes(graph), validate=False),
    )


def _exact_nodes(graph: Any) -> list[str]:
    """Those that come before any layer with weights, or after all: in 8 bits, a box could not be placed."""

    def reached(nodes: Sequence[Any], forwards: bool) -> set[str]:
        values, names = set[str](), set()
        for node in nodes if forwards else nodes[::-1]:
            before, after = (node.input, node.output) if forwards else (node.output, node.input)
            if node.op_type in _WEIGHTED or not values.isdisjoint(before):
                values.update(after)
                names.add(node.name)
        return names

    nodes = list(graph.graph.node)
    inner = reached(nodes, True) & reached(nodes, False)
    return [node.name for node in nodes if node.name not in inner]
