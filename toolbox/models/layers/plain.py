"""The shorter ways of `unit.py`, for convolutions outside a unit: a head's, or those of another library's network."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.models.layers.unit import convolve, folded


class Conv(nn.Conv2d):
    """Padded to keep the size. On a CPU it also applies the BatchNorm that `follows` it, while that is fixed."""

    follows: tuple["Absorbed", ...] = ()
    """In a tuple, so that the norm keeps its own place in the state dict."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.follows and self.follows[0].is_absorbed(x):
            return convolve(self, x, *folded(self, self.follows[0]))
        return convolve(self, x, self.weight, self.bias)

    def fold_for_good(self) -> None:
        (norm,), self.follows = self.follows, ()
        self.weight, self.bias = (nn.Parameter(tensor.detach()) for tensor in folded(self, norm))
        norm.is_folded = True


class Absorbed(nn.BatchNorm2d):
    is_folded = False

    def is_absorbed(self, x: Tensor) -> bool:
        return self.is_folded or (x.is_cpu and not self.training)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.is_absorbed(x) else super().forward(x)


def with_norm(conv: Any) -> nn.Sequential:
    """A `Conv` without a bias, then BatchNorm and ReLU."""
    conv.follows = (Absorbed(conv.out_channels, eps=1e-3, momentum=0.05),)
    return nn.Sequential(conv, *conv.follows, nn.ReLU(inplace=True))


def tower(width: int, depth: int, normalised: bool) -> nn.Sequential:
    """3 x 3 convolutions for all levels to share, each with a ReLU, and if `normalised` with GroupNorm."""
    layers: list[nn.Module] = []
    for _ in range(depth):
        norm = [nn.GroupNorm(math.gcd(width, 32), width)] if normalised else []
        layers += [initialised(Conv(width, width, 3), 0.01), *norm, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def shorten(network: nn.Module) -> None:
    """Turn its ordinary convolutions into `Conv`s, and join each to a BatchNorm that alone uses its output."""
    modules = dict(network.named_modules())
    try:
        calls = [node for node in torch.fx.symbolic_trace(network).graph.nodes if node.op == "call_module"]
    except Exception:  # a network that cannot be traced is only slower
        return
    uses = Counter(node.target for node in calls)
    once = {node: modules[node.target] for node in calls if uses[node.target] == 1}
    for node, conv in once.items():
        if _is_ordinary(conv):
            conv.__class__ = Conv
            norm = once.get(next(iter(node.users))) if len(node.users) == 1 else None
            if type(norm) is nn.BatchNorm2d and norm.affine and norm.track_running_stats and conv.bias is None:
                norm.__class__, conv.follows = Absorbed, (norm,)  # type: ignore[assignment]


def _is_ordinary(conv: nn.Module) -> bool:
    if type(conv) is not nn.Conv2d or conv.padding_mode != "zeros":
        return False
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation)
    return geometry == tuple((side, side) for side in (kernel, stride, (kernel - 1) // 2, 1))


def initialised(layer: nn.Conv2d | nn.Linear, std: float | None = None, bias: float = 0) -> nn.Module:
    """With normal weights of deviation `std`, or else uniform ones that keep the input's variance."""
    nn.init.normal_(layer.weight, std=std) if std else nn.init.kaiming_uniform_(layer.weight, a=1)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)
    return layer
