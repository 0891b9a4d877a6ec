"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torchvision.ops import nms

from toolbox.compiling import uncompiled
from toolbox.models.anchored import Anchors, BoxCoder, Matcher, Sampler
from toolbox.models.anchored.anchors import place
from toolbox.models.boxes import UNIT_BOX, clipped
from toolbox.models.grid import Grid, flatten, pick
from toolbox.models.layers.plain import Conv, initialised
from toolbox.models.suppression import apart, best_survivors
from toolbox.registry import MODELS, PositiveInt, Probability
from toolbox.structures.batch import Targets


class Proposals(NamedTuple):
    boxes: Tensor
    """(B, R, 4), best first. Padding holds a unit box."""
    valid: Tensor


@MODELS.register_module()
class RPN(nn.Module):
    """Each level offers its best `candidates`, and after NMS within each level an image keeps its best `proposals`.

    `test_candidates` and `test_proposals` take their place outside training.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        anchors: Anchors = Anchors(),
        matcher: Matcher = Matcher(0.3, 0.7, rescue=True),
        sampler: Sampler = Sampler(256, 0.5),
        candidates: PositiveInt = 2000,
        proposals: PositiveInt = 1000,
        test_candidates: PositiveInt = 1000,
        test_proposals: PositiveInt = 1000,
        nms_iou: Probability = 0.7,
    ) -> None:
        super().__init__()
        width, self.strides, self.per_cell = in_channels[0], tuple(strides), anchors.per_cell
        self.matcher, self.sampler, self.coder, self.nms_iou = matcher, sampler, BoxCoder(), nms_iou
        self.test_proposals = test_proposals
        self.counts = {True: (candidates, proposals), False: (test_candidates, test_proposals)}
        self.conv = initialised(Conv(width, width, 3), 0.01)
        self.object_output = initialised(Conv(width, self.per_cell, 1), 0.01)
        self.box_output = initialised(Conv(width, self.per_cell * 4, 1), 0.01)
        self.shapes: Tensor
        self.register_buffer("shapes", anchors.shapes(), persistent=False)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """For each level, (B, K + 4 K, H, W): the anchors' objectness, and then their box codes."""
        layers = self.object_output, self.box_output
        weight, bias = (torch.cat([layer.get_parameter(name) for layer in layers]) for name in ("weight", "bias"))
        return [nn.functional.conv2d(self.conv(feature).relu_(), weight, bias) for feature in features]

    def loss(self, maps: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        logits, codes, grid, anchors = self._by_anchor(maps)
        objects, positive, negative = self.matcher(anchors, targets)
        negative = negative & ~grid.covered(targets.boxes, targets.ignore).repeat_interleave(self.per_cell, 1)
        rows, real = self.sampler(positive, negative, self.training)
        is_object = (positive.gather(1, rows) & real).float()
        wanted = self.coder.encode(pick(targets.boxes, objects.gather(1, rows)), anchors[rows])
        sums = {
            "loss_rpn_obj": bce(logits.gather(1, rows), is_object, real.float(), reduction="sum"),
            "loss_rpn_box": ((pick(codes, rows) - wanted).abs().sum(dim=2) * is_object).sum(),
        }
        return {name: total / (self.sampler.count * len(rows)) for name, total in sums.items()}

    @uncompiled
    @torch.no_grad()
    def propose(self, maps: Sequence[Tensor]) -> Proposals:
        logits, codes, grid, anchors = self._by_anchor(maps)
        (candidates, most), tops, start = self.counts[self.training], [], 0
        for rows, columns, _ in grid.levels:
            count = rows * columns * self.per_cell
            tops.append(_best(logits[:, start : start + count], candidates) + start)
            start += count
        places = torch.cat(tops, dim=1)
        boxes = clipped(self.coder.decode(pick(codes, places), anchors[places]), maps[0], self.strides[0])
        scores = logits.gather(1, places)
        usable = (boxes[..., 2:] > boxes[..., :2]).all(dim=2) & scores.isfinite()  # false for NaN too
        unit = boxes.new_tensor(UNIT_BOX)
        boxes, scores = torch.where(usable[..., None], boxes, unit), torch.where(usable, scores, -torch.inf)
        if torch.onnx.is_in_onnx_export():
            levels = torch.cat([torch.full_like(top, level) for level, top in enumerate(tops)], dim=1)
            best, _, order = best_survivors(
                apart(boxes, levels), scores.sigmoid()[:, None], unit[:1], self.nms_iou, most
            )
            return Proposals(pick(boxes, order), best > 0)
        survives = self._survivors(boxes, scores, [top.shape[1] for top in tops])
        scores, order = torch.where(survives, scores, -torch.inf).topk(min(most, scores.shape[1]))
        return Proposals(pick(boxes, order), scores.isfinite())

    def _survivors(self, boxes: Tensor, scores: Tensor, counts: list[int]) -> Tensor:
        """(B, N). A CPU is quickest on each level alone. A GPU takes an image's levels at once, moved apart."""
        survives = torch.zeros_like(scores, dtype=torch.bool)
        if not boxes.is_cpu:
            shifts = torch.cat([boxes.new_full((count, 1), level) for level, count in enumerate(counts)])
            boxes, counts = boxes + shifts * (boxes.amax() + 1), [sum(counts)]
        for image in zip(boxes, scores, survives, strict=True):
            for some_boxes, some_scores, marks in zip(*(column.split(counts) for column in image), strict=True):
                marks[nms(some_boxes, some_scores, self.nms_iou)] = True
        return survives

    def _by_anchor(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor, Grid, Tensor]:
        """Logits (B, N) and codes (B, N, 4) in float32, the grid, and the anchors (N, 4)."""
        grid, outputs = Grid.of(maps, self.strides), flatten(maps)
        logits, codes = outputs[..., : self.per_cell], outputs[..., self.per_cell :]
        return logits.flatten(1), codes.reshape(codes.shape[0], -1, 4), grid, place(self.shapes, grid)


def _best(logits: Tensor, count: int) -> Tensor:
    """An export needs that many at any input size, so it repeats the first, which NMS then removes."""
    if not torch.onnx.is_in_onnx_export():
        return logits.topk(min(count, logits.shape[1])).indices
    values, places = nn.functional.pad(logits, (0, count), value=-1e30).topk(count)
    return torch.where(values > -1e30, places, places[:, :1])
