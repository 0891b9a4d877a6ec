"""What the 2D detectors share: the input's normalisation, a backbone, a neck, and NMS."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from toolbox.errors import UserError
from toolbox.models.layers.blocks import Activation, Blocks
from toolbox.models.layers.folding import batch_norms
from toolbox.models.suppression import suppress
from toolbox.registry import MODELS, Part, Positive, PositiveInt, Spec, config_path
from toolbox.signatures import signature_of
from toolbox.structures.batch import Progress, Targets
from toolbox.structures.detections import Detections


class Detector(nn.Module):
    """`depth`, `width`, `depthwise` and `activation` reach each part that takes `blocks`.

    The backbone sees (pixels - `mean`) / `std`, in BGR order unless `rgb`, or else what its own `normalisation` says.
    One that can choose gives a feature map for each of the `strides`. With `norm_eval`, training leaves BatchNorm's
    statistics as they were loaded; "auto" does so if the optimizer is Muon, and "frozen" fixes its weights too.
    """

    def __init__(
        self,
        backbone: Annotated[Spec, Part(MODELS)],
        head: Annotated[Spec, Part(MODELS)],
        num_classes: int,
        neck: Annotated[Spec | None, Part(MODELS)] = None,
        strides: Sequence[PositiveInt] = (8, 16, 32),
        depth: Positive = 1.0,
        width: Positive = 1.0,
        depthwise: bool = False,
        activation: Activation = "SiLU",
        rgb: bool = False,
        mean: tuple[float, float, float] = (0, 0, 0),
        std: tuple[Positive, Positive, Positive] = (1, 1, 1),
        norm_eval: bool | Literal["auto", "frozen"] = False,
    ) -> None:
        super().__init__()
        if not strides or any(coarse != 2 * fine for fine, coarse in itertools.pairwise(strides)):
            raise ValueError(f"Each of the strides must be twice the one before, as in (8, 16, 32), not {strides}.")
        blocks = Blocks(depth, width, depthwise, activation)
        self.backbone = MODELS.build(backbone, "backbone", blocks=blocks, strides=strides)
        levels: dict[str, Any] = {
            "in_channels": _stated(self.backbone, "backbone", "out_channels"),
            "strides": _stated(self.backbone, "backbone", "out_strides"),
        }
        self.neck = MODELS.build(neck, "neck", blocks=blocks, **levels) if neck else nn.Identity()
        if neck:
            levels["in_channels"] = _stated(self.neck, "neck", "out_channels")
            levels["strides"] = getattr(self.neck, "out_strides", levels["strides"])
        self.levels = levels
        self.head = MODELS.build(head, "head", blocks=blocks, num_classes=num_classes, **levels)
        self.rgb: bool
        self.rgb, mean, std = getattr(self.backbone, "normalisation", None) or (rgb, mean, std)
        self.norm_eval, self.normalises = norm_eval, any(mean) or set(std) != {1}
        self.mean: Tensor
        self.std: Tensor
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), persistent=False)

    def train(self, mode: bool = True) -> "Detector":
        super().train(mode)
        if self.norm_eval:
            for norm in batch_norms(self).values():
                norm.eval()
        return self

    def idle_settings(self) -> dict[str, str]:
        """Arguments that these parts have no use for, each with the reason."""
        idle: dict[str, str] = {}
        if getattr(self.backbone, "normalisation", None):
            idle |= dict.fromkeys(("rgb", "mean", "std"), "the backbone has its own normalisation")
        kinds: list[Any] = list(map(type, self.children()))
        if not any("blocks" in signature_of(kind).hints for kind in kinds):
            idle |= dict.fromkeys(vars(Blocks()), "no part is built from YOLO's blocks")
        return idle

    def features(self, images: Tensor) -> Any:
        """images: (B, 3, H, W) uint8 BGR."""
        return self.neck(self.backbone(self.normalised(images)))

    def normalised(self, images: Tensor) -> Tensor:
        x = (images.flip(1) if self.rgb else images).to(self.mean.dtype)
        return (x - self.mean) / self.std if self.normalises else x

    def loss(self, raw: Any, targets: Targets, progress: Progress) -> dict[str, Tensor]:
        """Named scalars, whose sum is minimised."""
        raise NotImplementedError

    def decode(self, raw: Any) -> tuple[Tensor, Tensor]:
        """Before NMS: xyxy input pixels (B, A, 4), or for each class (B, A, C, 4); and scores (B, A, C)."""
        raise NotImplementedError

    def predict(
        self, raw: Any, score_thr: float, nms_iou: float, max_per_img: int | None, multi_label: bool = False
    ) -> list[Detections]:
        """Each image's detections, best first, in input pixels."""
        return list(suppress(*self.decode(raw), score_thr, nms_iou, max_per_img, multi_label))

    def adapt_sizes(self, sides: np.ndarray, seed: int) -> None:
        """Before a new run, let the head see the training boxes' (N, 2) widths and heights in input pixels."""
        if hasattr(self.head, "adapt_sizes"):
            self.head.adapt_sizes(sides, seed)

    def adapt_classes(self, weights: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        """Class layers for this model, made from `weights` that were trained on other classes.

        rows: (C,) each class's position among the old ones, or -1.
        """
        if not hasattr(self.head, "adapt_classes"):
            return {}
        old = {key.removeprefix("head."): value for key, value in weights.items() if key.startswith("head.")}
        return {f"head.{key}": value for key, value in self.head.adapt_classes(old, rows).items()}


def _stated(part: nn.Module, key: str, attribute: str) -> tuple[int, ...]:
    if not hasattr(part, attribute):
        raise UserError(f"{config_path(key)}: {type(part).__name__} must state `{attribute}`, one for each output.")
    return tuple(getattr(part, attribute))
