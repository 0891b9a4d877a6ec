"""Running an exported file, through ONNX Runtime or OpenVINO."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolbox.checkpoint import Checkpoint
from toolbox.errors import FileError, UserError
from toolbox.extras import import_extra
from toolbox.models.suppression import suppress
from toolbox.structures.detections import Detections

Run = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]
FACTS = ("classes", "class_ids", "score_thr", "preprocessing", "test_cfg", "resize", "has_nms", "run")
ONE_SIZE = "This export takes one input size, so it cannot do test-time augmentation. Use its checkpoint."
_UNWANTED_PROVIDERS = ("AzureExecutionProvider", "TensorrtExecutionProvider")
"""One is remote. The other takes minutes for each input size, and is listed whether or not TensorRT is installed."""


class OnnxRuntime:
    def __init__(self, path: Path) -> None:
        self.path, self.library = path, import_extra("onnxruntime")

    def facts(self) -> Mapping[str, str]:
        options = self.library.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = self.library.GraphOptimizationLevel(0), 1
        return (
            self.library.InferenceSession(self.path, options, ["CPUExecutionProvider"])
            .get_modelmeta()
            .custom_metadata_map
        )

    def start(self, device: str) -> tuple[Run, str]:
        providers = [name for name in self.library.get_available_providers() if name not in _UNWANTED_PROVIDERS]
        if device.startswith("cuda") and "CUDAExecutionProvider" not in providers:
            raise UserError(
                "This ONNX Runtime cannot use a GPU. Run: pip install onnxruntime-gpu, or use --device cpu."
            )
        exact = {"CUDAExecutionProvider": {"device_id": device.partition(":")[2] or 0, "use_tf32": 0}}
        providers = ["CPUExecutionProvider"] if device == "cpu" else providers
        options = self.library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the cores also decode and draw
        session = self.library.InferenceSession(self.path, options, [(name, exact.get(name, {})) for name in providers])
        return lambda inputs: session.run(None, inputs), f"ONNX Runtime's {session.get_providers()[0]}"


class OpenVino:
    def __init__(self, path: Path) -> None:
        self.core = import_extra("openvino").Core()
        if not path.with_suffix(".bin").exists():
            raise FileError(path, f"its weights, {path.stem}.bin, are not beside it")
        self.model = self.core.read_model(path)

    def facts(self) -> Mapping[str, str]:
        return {
            name: self.model.get_rt_info(["detbox", name]).astype(str)
            for name in FACTS
            if self.model.has_rt_info(["detbox", name])
        }

    def start(self, device: str) -> tuple[Run, str]:
        """Left alone, it would take half precision wherever it can, and move the boxes."""
        if device.startswith("cuda"):
            raise UserError("OpenVINO does not run on NVIDIA's GPUs. Leave out --device, or export to ONNX.")
        name = "GPU" if device != "cpu" and "GPU" in self.core.available_devices else "CPU"
        options = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        options |= {"INFERENCE_NUM_THREADS": str(torch.get_num_threads())} if name == "CPU" else {}
        self.model.reshape({"images": [1, *list(self.model.input("images").partial_shape)[1:]]})
        request = self.core.compile_model(self.model, name, options).create_infer_request()

        def run(inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
            each = (request.infer({**inputs, "images": image[None]}).to_tuple() for image in inputs["images"])
            return [np.concatenate(column) for column in zip(*each, strict=True)]

        return run, f"OpenVINO's {name} device"


RUNTIMES: dict[str, Any] = {".onnx": OnnxRuntime, ".xml": OpenVino}


def read_facts(path: Path) -> Checkpoint:
    try:
        given = RUNTIMES[path.suffix.lower()](path).facts()
    except UserError:
        raise
    except Exception as error:  # each runtime has kinds of its own
        raise FileError(path, f"it is damaged, or no model ({type(error).__name__}). Export or copy it again") from None
    if not set(FACTS) <= given.keys():
        raise FileError(path, "it lacks the metadata that `detbox export` writes. Export it from its checkpoint")
    facts = {name: json.loads(given[name]) for name in FACTS}
    meta = {"thresholds": facts["score_thr"], "has_nms": facts["has_nms"], "config": {"data": facts["run"]["classes"]}}
    meta["data"] = {
        "intensity_range": facts["preprocessing"].get("intensity_range"),
        "held_out": facts["run"]["held_out"],
    }
    return Checkpoint(
        {}, {}, facts["classes"], facts["class_ids"], facts["preprocessing"], facts["test_cfg"], meta=meta
    )


class ExportedModel:
    """Stands in for a detector. The graph takes the threshold, so it runs in `predict`."""

    def __init__(self, path: Path, saved: Checkpoint, device: str) -> None:
        self.run, self.place = RUNTIMES[path.suffix.lower()](path).start(device)
        self.has_nms, self.classes = saved.meta["has_nms"], len(saved.classes)
        self.size = None if saved.preprocessing.get("rect") else tuple(saved.preprocessing["size"])

    def __deepcopy__(self, _: Any) -> "ExportedModel":
        return self

    def __call__(self, images: torch.Tensor) -> np.ndarray:
        if self.size not in (None, tuple(images.shape[:1:-1])):
            raise UserError(ONE_SIZE)
        return images.permute(0, 2, 3, 1).cpu().numpy()

    def predict(self, images: np.ndarray, score_thr: float, **settings: Any) -> list[Detections]:
        if not self.has_nms:
            boxes, scores = map(torch.from_numpy, self.run({"images": images}))
            return list(suppress(boxes, scores, score_thr, **settings))
        outputs = self.run({"images": images, "score_thr": np.full(self.classes, score_thr, np.float32)})
        return [Detections(boxes, scores, labels)[scores > 0] for boxes, scores, labels in zip(*outputs, strict=True)]
