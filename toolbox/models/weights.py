"""Putting a checkpoint's weights into a model."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from toolbox.checkpoint import Checkpoint
from toolbox.console import FILE_ONLY, log
from toolbox.errors import UserError, listing
from toolbox.models.layers.folding import batch_norms
from toolbox.registry import MODELS, Spec
from toolbox.structures.index import label_table

_LEAST_SHARE = 0.05
"""Weights that fill less of a model than this belong to another one."""


def model_spec(section: Spec, data: Any) -> dict[str, Any]:
    """The `model` section of a config, with the arguments that follow from the `data`."""
    for key in section.keys() & data.model_arguments().keys():
        raise UserError(f"model.{key} follows from the `data` section. Remove the key: it is filled in for you.")
    return {**section, **data.model_arguments()}


def restore_model(checkpoint: Checkpoint, name: object, spec: Spec | None = None) -> Any:
    """The model of `checkpoint`, or the one that `spec` describes, with every weight in place."""
    if not checkpoint.classes:
        raise UserError(f"{name} holds only a backbone, which detects nothing. Train from it with --load-from.")
    model = MODELS.build(spec or checkpoint.model, "model", num_classes=len(checkpoint.classes))
    own = {key: value.shape for key, value in model.state_dict().items()}
    given = {key: value.shape for key, value in checkpoint.weights.items()}
    if unfit := [key for key in own | given if own.get(key) != given.get(key)]:
        raise UserError(
            f"{name} does not fit the model: {len(unfit)} tensors are missing, left over or of another shape "
            f"({listing(unfit, 3)}). Use the config that these weights were trained with."
        )
    model.load_state_dict(checkpoint.weights)
    return model.eval()


def load_backbone(model: Any) -> set[str]:
    """Give a backbone its own pretrained weights, if it has any. Returns their keys."""
    load = getattr(getattr(model, "backbone", None), "load_pretrained", None)
    return {key for key in model.state_dict() if key.startswith("backbone.")} if load and load() else set()


def load_for_fine_tuning(model: Any, classes: Sequence[str], checkpoint: Checkpoint, name: object) -> None:
    """Load what fits, matching classes by name, and report the rest."""
    own, pretrained = model.state_dict(), set()
    rows = torch.from_numpy(label_table(classes, checkpoint.classes))
    same_classes = list(classes) == checkpoint.classes
    adapted = {} if same_classes else model.adapt_classes(checkpoint.weights, rows)
    offered = checkpoint.weights | adapted
    fitting = {key: value for key, value in offered.items() if key in own and own[key].shape == value.shape}
    if any(key.startswith("backbone.") and key not in fitting for key in own) and (pretrained := load_backbone(model)):
        log.info(f"The backbone is not that of {name}, so only the other parts are taken from there.")
        parts = ({k: v for k, v in part.items() if not k.startswith("backbone.")} for part in (own, offered, fitting))
        own, offered, fitting = parts
    elif _is_other_family(model, checkpoint, fitting):
        raise UserError(
            f"{name} holds a model with {checkpoint.model['head']['type']}, whose backbone and head both differ from "
            "this config's. Use the config of that family, or pass matching weights with --load-from."
        )
    is_caffe = checkpoint.model.get("backbone", {}).get("caffe_style", False)
    if not pretrained and is_caffe != getattr(getattr(model, "backbone", None), "caffe_style", is_caffe):
        raise UserError(
            f"The ResNet in {name} has the same shapes as this config's, but other strides and input colours. "
            f"Set model.backbone.caffe_style={is_caffe}."
        )
    share = sum(map(torch.numel, fitting.values())) / sum(map(torch.numel, own.values()))
    if share < _LEAST_SHARE:
        raise UserError(
            f"Only {share:.1%} of the model's weights are in {name}, which was made for another model or size. "
            "Pass matching weights with --load-from, or set load_from=None to start from random ones."
        )
    model.load_state_dict(fitting, strict=False)

    log.info(f"Loaded {len(fitting)} of {len(own)} tensors ({share:.1%} of the weights) from {name}")
    if adapted:
        kept = [label for label, row in zip(classes, rows, strict=True) if row >= 0]
        new = [label for label in classes if label not in kept]
        log.info(
            f"Skipped its {len(checkpoint.classes)}-class layer ({_parts(adapted)}). "
            f"Classes carried over by name: {listing(kept) or 'none'}. New classes: {listing(new) or 'none'}."
        )
        if kept and (dropped := [label for label in checkpoint.classes if label not in classes]):
            log.info(
                f"The new model will not detect {listing(dropped, 5)}. Carrying weights over does not prevent "
                "forgetting: to keep a class, train on data that labels it too."
            )
    elif not same_classes and checkpoint.classes and not hasattr(getattr(model, "head", None), "adapt_classes"):
        log.warning("The classes differ, but this head has no adapt_classes, so none is carried over by name.")
    for keys, fate in (
        ([key for key in own if key not in offered], "are not in the file, and start from random values"),
        ([key for key in own if key in offered and key not in fitting], "have another shape, and were skipped"),
        ([key for key in offered if key not in own], "of the file have no place in the model, and were skipped"),
    ):
        if keys:
            report = log.warning if checkpoint.classes else log.info  # a backbone's file has nothing else
            report(f"{len(keys)} tensors {fate}: {_parts(keys)}")
            log.info("\n".join(keys), extra=FILE_ONLY)
    check_frozen(model, {*fitting, *pretrained})


def _is_other_family(model: Any, checkpoint: Checkpoint, fitting: Collection[str]) -> bool:
    """The YOLO families share most of their names and shapes, but neither can use the other's weights."""
    backbone = getattr(model, "backbone", None)
    if type(backbone).__name__ != checkpoint.model.get("backbone", {}).get("type") or backbone is None:
        return False
    heads = [key for key in checkpoint.weights if key.startswith("head.")]
    is_whole = all(key in fitting for key in backbone.state_dict(prefix="backbone."))
    return bool(heads) and not is_whole and model.state_dict().keys().isdisjoint(heads)


def thaw_backbone(model: Any) -> None:
    """Undo `frozen_stages`."""
    model.backbone.requires_grad_(True).frozen_stages = 0


def check_frozen(model: Any, loaded: Collection[str] = ()) -> None:
    """Layers that are frozen but were given no weights would stay random for the whole run."""
    # Statistics are of no use without the weights that they were measured on.
    units = tuple(f"{name.rpartition('.')[0]}." for name in batch_norms(model))
    if getattr(model, "norm_eval", False) and any(k.startswith(units) and k not in loaded for k in model.state_dict()):
        model.norm_eval = False
        remedy = (
            " Random weights need about ten times a fine-tune's rate, as in configs/demo.py, or a recipe from "
            "configs/yolox."
        )
        log.warning(
            "model.norm_eval has no effect here: some BatchNorm layers start without trained statistics."
            + remedy * (not loaded)
        )
    frozen = {key for key, parameter in model.named_parameters() if not parameter.requires_grad}
    if unloaded := sorted(frozen.difference(loaded)):
        log.warning(
            f"{_parts(unloaded)} is frozen, but load_from gave it no weights. To train from random weights, "
            "set model.backbone.frozen_stages=0 and freeze=None."
        )


def _parts(keys: Iterable[str]) -> str:
    return listing(dict.fromkeys(".".join(key.split(".")[:2]) for key in keys))


def to_device(model: Any, device: str) -> Any:
    """Channels-last is the faster layout for convolutions, on CPUs and GPUs alike."""
    return model.to(device, memory_format=torch.channels_last)
