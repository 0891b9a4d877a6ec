"""Prediction on a CPU through oneDNN's own calls, which torch otherwise makes only in compiled code.

A plain convolution lays its weights out afresh at every call, and its activation takes another pass over the output.
"""

from typing import Any

import torch
from torch import Tensor, nn

from toolbox.models.layers.plain import Conv
from toolbox.models.layers.unit import ConvUnit

_ACTIVATIONS = {nn.SiLU: "swish", nn.ReLU: "relu", nn.Hardswish: "hardswish"}
_IN_PLACE: Any = {"swish": nn.functional.silu, "relu": nn.functional.relu, "hardswish": nn.functional.hardswish}
_FEW_PIXELS = 1024
"""Up to this many, a matrix product is done before oneDNN has set up its call."""
_ONEDNN = torch.ops.mkldnn


class _Packed(nn.Conv2d):
    activation = "none"
    packed: tuple[torch.Size, Tensor] | None = None
    """For inputs of one shape. For another, oneDNN would convert them at every call, far more slowly than it packs."""
    matrix: Tensor | None = None
    """The weights, if it is a plain 1 x 1."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"packed": None}

    def forward(self, x: Tensor) -> Tensor:
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        if self.matrix is not None and x.numel() <= _FEW_PIXELS * self.in_channels:
            y = nn.functional.linear(x.permute(0, 2, 3, 1), self.matrix, self.bias).permute(0, 3, 1, 2)
            return y if self.activation == "none" else _IN_PLACE[self.activation](y, inplace=True)
        if (packed := self.packed) is None or packed[0] != x.shape:
            packed = self.packed = (
                x.shape,
                _ONEDNN._reorder_convolution_weight(self.weight.detach(), *geometry, x.shape),
            )
        x = x.contiguous(memory_format=torch.channels_last)
        return _ONEDNN._convolution_pointwise(x, packed[1], self.bias, *geometry, self.activation, [], "")


def fuse_for_cpu(model: nn.Module) -> nn.Module:
    """In place, for a model in fp32 whose norms are folded. It can then no longer learn or be exported."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not torch.backends.mkldnn.is_available():
        return model
    parent: Any
    for parent in list(model.modules()):
        for name, part in list(parent.named_children()):
            is_bare = isinstance(part, ConvUnit) and isinstance(part.bn, nn.Identity) and _can_pack(part.conv)
            if is_bare and type(part.activate) in _ACTIVATIONS:
                part.conv.activation = _ACTIVATIONS[type(part.activate)]
                setattr(parent, name, part := part.conv)
            if _can_pack(part):
                part.__class__ = _Packed
                if (part.kernel_size, part.stride, part.padding, part.groups) == ((1, 1), (1, 1), (0, 0), 1):
                    part.matrix = part.weight.detach().flatten(1).mT.contiguous().mT
    return model


def _can_pack(conv: Any) -> bool:
    is_plain = type(conv) is nn.Conv2d or (type(conv) is Conv and not conv.follows)
    return is_plain and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
