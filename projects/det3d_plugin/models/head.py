"""The set-prediction head of both detectors: queries that refine a 3D point, layer by layer."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from toolbox.models.class_rows import carried_rows
from toolbox.models.grid import pick
from toolbox.registry import MODELS, Part, PositiveInt, Probability, Spec
from toolbox.structures.batch import Progress, Targets
from toolbox.structures.detections import Detections

from . import coder
from .attention import Layer, Scene, logit, normed_layers
from .loss import SetLoss
from .proposals import Dense
from .views import Cameras, Ground

_MARGINS = (10, 10, 5)
"""How far outside the range a detection's centre may lie."""


class Raw(NamedTuple):
    logits: Tensor
    """(L, B, Q, C)."""
    codes: Tensor
    """(L, B, Q, 10), with centres in metres."""
    dense: Dense | None


@MODELS.register_module()
class SetHead(nn.Module):
    """Queries are learnt, or with `proposals` taken from each frame.

    Those from proposals move by metres and turn from the proposal's heading.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        self_attention: Annotated[Spec, Part(MODELS)],
        cross_attention: Annotated[Spec, Part(MODELS)],
        point_range: Sequence[float],
        cameras: int = 0,
        queries: PositiveInt = 900,
        layers: PositiveInt = 6,
        hidden: PositiveInt = 512,
        dropout: Probability = 0.1,
        proposals: Annotated[Spec | None, Part(MODELS)] = None,
        loss: SetLoss = SetLoss(),  # noqa: B008
    ) -> None:
        super().__init__()
        if len(set(in_channels)) > 1:
            raise ValueError("SetHead needs levels of one width. Use the neck FPN.")
        width, self.count, self.set_loss = in_channels[0], queries, loss
        given = {"width": width, "dropout": dropout, "levels": len(in_channels), "cameras": cameras}
        specs = {"self_attention": self_attention, "cross_attention": cross_attention}
        parts = [[MODELS.build(spec, key, **given) for key, spec in specs.items()] for _ in range(layers)]  # type: ignore[arg-type]
        self.layers = nn.ModuleList(Layer(attentions, width, hidden, dropout) for attentions in parts)
        classes = nn.Sequential(*normed_layers(width, width), last_class := nn.Linear(width, num_classes))
        boxes = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
        )
        nn.init.constant_(last_class.bias, -math.log(99))
        self.proposals = proposals and MODELS.build(proposals, "proposals", num_classes=num_classes, width=width)
        if self.proposals:
            for parameter in boxes[-1].parameters():
                nn.init.zeros_(parameter)
        else:
            self.query_embedding = nn.Embedding(queries, 2 * width)
            self.reference_points = nn.Linear(width, parts[0][1].dimensions)
            nn.init.xavier_uniform_(self.reference_points.weight)
            nn.init.zeros_(self.reference_points.bias)
        self.cls_branches, self.reg_branches = (
            nn.ModuleList(copy.deepcopy(branch) for _ in range(layers)) for branch in (classes, boxes)
        )
        self.low: Tensor
        self.extent: Tensor
        low, high = torch.tensor(point_range, dtype=torch.float32).view(2, 3)
        for name, value in (("low", low), ("extent", high - low)):
            self.register_buffer(name, value, persistent=False)

    def forward(self, features: Sequence[Tensor], cameras: Cameras | None = None) -> Raw:
        """features: for each level (B * V, D, H, W). Without `cameras`, they show the range from above."""
        view, dense = cameras or Ground(self.low, self.extent), None
        batch = len(cameras.matrices if cameras else features[0])
        if self.proposals:
            queries, metres, headings, dense = self.proposals(features[0], view, batch, self.count)
            headings = headings + view.bearings(metres)
            references = (metres - self.low) / self.extent
            position = self.proposals.position(references * 2 - 1)
        else:
            rows = torch.arange(self.count, device=self.low.device).expand(batch, -1)
            position, queries = self.query_embedding(rows).chunk(2, dim=2)
            references = self.reference_points(position).float().sigmoid()
        logits, codes, axes = [], [], references.shape[2]
        for layer, classify, regress in zip(self.layers, self.cls_branches, self.reg_branches, strict=True):
            metres = self.low[:axes] + references * self.extent[:axes]
            queries = layer(queries, Scene(features, view, position, references, metres))
            values = regress(queries).float()
            values = _turned(values, view.bearings(metres), headings) if self.proposals else values
            steps = torch.cat([values[..., :2], values[..., 4:5]], dim=2)[..., :axes]
            references = references + steps / self.extent if self.proposals else (steps + logit(references)).sigmoid()
            centres = self.low[:axes] + references * self.extent[:axes]
            height = centres[..., 2:] if axes == 3 else values[..., 4:5]
            codes.append(torch.cat([centres[..., :2], values[..., 2:4], height, values[..., 5:]], dim=2))
            logits.append(classify(queries).float())
            references = references.detach()
        return Raw(torch.stack(logits), torch.stack(codes), dense)

    def loss(self, raw: Raw, targets: Targets, progress: Progress) -> dict[str, Tensor]:
        losses = self.set_loss(raw.logits, raw.codes, targets, self.training)
        return losses | self.proposals.loss(raw.dense, targets) if self.proposals else losses

    def decode(self, raw: Raw) -> tuple[Tensor, Tensor]:
        """Boxes (B, Q, 9) and scores (B, Q, C)."""
        return coder.decode(raw.codes[-1]), raw.logits[-1].sigmoid()

    def predict(self, raw: Raw, score_thr: float, most: int | None) -> list[Detections]:
        """The best pairs of query and class. There is no NMS."""
        boxes, scores = self.decode(raw)
        best, places = scores.flatten(1).topk(min(most or scores[0].numel(), scores[0].numel()))
        boxes = pick(boxes, places // scores.shape[2])
        outside = (boxes[..., :3] - self.low - self.extent / 2).abs() - self.extent / 2
        kept = (outside <= outside.new_tensor(_MARGINS)).all(dim=2) & boxes.isfinite().all(dim=2) & (best >= score_thr)
        tables = torch.cat([boxes, torch.stack([best, places % scores.shape[2], kept], dim=2)], dim=2).cpu().numpy()
        return [
            Detections(table[:, :9], table[:, 9], table[:, 10].astype("int64"))[table[:, 11] > 0] for table in tables
        ]

    def adapt_classes(self, old: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        own = self.state_dict()
        keys = [key for key in own if "class_output" in key or (key.startswith("cls_branches") and ".6." in key)]
        fitting = (key for key in keys if key in old and old[key].shape[1:] == own[key].shape[1:])
        return {key: carried_rows(own[key], old[key], rows, "random") for key in fitting}


def _turned(values: Tensor, bearings: Tensor, headings: Tensor) -> Tensor:
    """Codes in the lidar frame, from a step that is relative to the `bearings` and a turn from the `headings`."""
    parts = list(values.unbind(2))
    parts[7] = parts[7] + 1
    for (x, y), angles in (((0, 1), bearings), ((7, 6), headings), ((8, 9), bearings)):
        cos, sin = angles.cos(), angles.sin()
        parts[x], parts[y] = parts[x] * cos - parts[y] * sin, parts[x] * sin + parts[y] * cos
    return torch.stack(parts, dim=2)
