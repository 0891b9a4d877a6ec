"""YOLOv5's head: one convolution a level, for several anchors a cell."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

from toolbox.console import log
from toolbox.models.class_rows import NewClasses, carried_rows
from toolbox.models.grid import Grid, flatten
from toolbox.models.yolov5.anchors import COCO_ANCHORS, GOOD_RECALL, best_recall, fit_anchors
from toolbox.models.yolov5.decoding import decode_boxes
from toolbox.registry import MODELS, Part, Positive, Probability, Spec
from toolbox.structures.batch import Progress, Targets

_SURE = math.log(99)


@MODELS.register_module()
class YOLOv5Head(nn.Module):
    """`anchors` lists each level's (width, height) pairs in pixels. By default they are the loaded ones, or COCO's.

    With `autoanchor`, a new run fits others if these fit no more than that share of its boxes; True is 98%.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        anchors: Sequence[Sequence[tuple[Positive, Positive]]] | None = None,
        autoanchor: bool | Probability = True,
        assigner: Annotated[Spec | None, Part(MODELS, "AnchorMatcher")] = None,
        loss: Annotated[Spec | None, Part(MODELS, "YOLOv5Loss")] = None,
        new_classes: NewClasses = "random",
    ) -> None:
        super().__init__()
        sides = anchors or COCO_ANCHORS
        if len(sides) != len(strides) or len(set(map(len, sides))) != 1 or not sides[0]:
            raise ValueError(f"anchors needs {len(strides)} lists, one a level, of equally many (width, height) pairs.")
        self.strides, self.per_cell, self.new_classes = tuple(strides), len(sides[0]), new_classes
        self.written_anchors, self.autoanchor = anchors, autoanchor
        self.assigner = MODELS.build(assigner or {}, "assigner", "AnchorMatcher")
        self.criterion = MODELS.build(loss or {}, "loss", "YOLOv5Loss", levels=len(strides))
        self.anchors: Tensor
        self.register_buffer("anchors", torch.tensor(sides, dtype=torch.float32))
        layers = [nn.Conv2d(channels, self.per_cell * (5 + num_classes), 1) for channels in in_channels]
        for layer, stride in zip(layers, strides, strict=True):
            bias = layer.get_parameter("bias").detach().view(self.per_cell, -1)
            bias[:, 4] += math.log(8 / (640 / stride) ** 2)  # eight objects in an image of 640 x 640
            bias[:, 5:] += math.log(0.6 / (num_classes - 0.99999))
        self.outputs = nn.ModuleList(layers)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """For each level, (B, K * (5 + C), H, W): each anchor's box, objectness and classes."""
        return [layer(feature) for layer, feature in zip(self.outputs, features, strict=True)]

    def loss(self, maps: Sequence[Tensor], targets: Targets, progress: Progress) -> dict[str, Tensor]:
        outputs, grid = self._by_anchor(maps)
        return self.criterion(outputs, grid, self.anchors, targets, self.assigner(self.anchors, grid, targets))

    def decode(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        outputs, grid = self._by_anchor(maps)
        boxes = decode_boxes(outputs[..., :4], grid.cells[:, None], grid.strides[:, None], grid.per_cell(self.anchors))
        scores = outputs[..., 4:5].sigmoid()
        if outputs.shape[3] > 6:  # the output for a single class is never trained
            scores = outputs[..., 5:].sigmoid() * scores
        return boxes.flatten(1, 2), scores.flatten(1, 2)

    def adapt_classes(self, old: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        """The output layers, with `old`'s boxes and objectness, and its `rows` for known classes. -1 is a new one."""
        if "anchors" not in old or old["anchors"].shape != self.anchors.shape:
            return {}
        adapted = {}
        for key, fresh in self.outputs.state_dict(prefix="outputs.").items():
            if key in old and old[key].shape[1:] == fresh.shape[1:]:
                parts = []
                for own, loaded in zip(fresh.chunk(self.per_cell), old[key].chunk(self.per_cell), strict=True):
                    # The row of a single class was never trained, and stood for certainty.
                    classes = loaded[5:] if len(loaded) > 6 else torch.full_like(loaded[5:], _SURE * (loaded.ndim == 1))
                    parts += [loaded[:5], carried_rows(own[5:], classes, rows, self.new_classes)]
                adapted[key] = torch.cat(parts)
        return adapted

    def adapt_sizes(self, sides: np.ndarray, seed: int) -> None:
        if self.written_anchors:  # they win over loaded ones
            self.anchors.copy_(torch.tensor(self.written_anchors))
        rng, limit = np.random.default_rng(seed), getattr(self.assigner, "max_ratio", 4)
        anchors, jittered = self.anchors.flatten(0, 1).numpy(), sides * rng.uniform(0.9, 1.1, (len(sides), 1))
        recall = best_recall(anchors, jittered, limit)
        log.info(f"Anchors: they fit {recall:.1%} of the training boxes.")
        enough = GOOD_RECALL if isinstance(self.autoanchor, bool) else self.autoanchor
        if recall <= enough and self.autoanchor:
            fitted = fit_anchors(sides, len(anchors), limit, rng).round(1)
            if (better := best_recall(fitted, jittered, limit)) > recall:
                self.anchors.copy_(torch.from_numpy(fitted).view_as(self.anchors))
                listed, recall = fitted.reshape(self.anchors.shape).tolist(), better
                log.info(f"Autoanchor replaces them with {listed}, which fit {recall:.1%}.")
        if recall <= enough:
            remedy = "Raise data.input_size, if they are tiny" if self.autoanchor else "Set model.head.autoanchor=True"
            log.warning(f"{1 - recall:.1%} of the training boxes fit no anchor, and will not be learnt. {remedy}.")

    def _by_anchor(self, maps: Sequence[Tensor]) -> tuple[Tensor, Grid]:
        """(B, A, K, 5 + C) float32."""
        return flatten(maps).unflatten(2, (self.per_cell, -1)), Grid.of(maps, self.strides)
