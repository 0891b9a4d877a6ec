"""Convolution, BatchNorm and SiLU as one unit, with a leaner backward pass for fp32 on a CPU."""

from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn import functional

aten = torch.ops.aten

_SMALLEST_SCALE = 1e-5
"""BatchNorm is undone by dividing by its scale, so a dead channel's is raised to this."""
_CHUNK = 2**19
"""How many numbers stay in a core's cache. Smaller inputs are not worth the time that Python takes."""
_SLOW_WEIGHT_GRADIENTS = torch.backends.cpu.get_cpu_capability() == "AVX2"
"""There oneDNN takes twice as long for a 3 x 3 weight gradient as for the forward pass."""


class ConvUnit(ConvModule):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if not self._is_lean(x):
            return super().forward(x)
        return _LeanUnit.apply(x, self.conv.weight, self.bn.weight, self.bn.bias, self.conv, self.bn)

    def _is_lean(self, x: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or not torch.is_grad_enabled():
            return False
        is_plain = type(self.bn) is nn.BatchNorm2d and self.bn.training and type(self.activate) is nn.SiLU
        pays = x.numel() >= _CHUNK // 4 or (_SLOW_WEIGHT_GRADIENTS and _is_worth_unfolding(self.conv, len(x)))
        return is_plain and pays and x.is_cpu and x.dtype == torch.float32


class _LeanUnit(torch.autograd.Function):
    """Keeps two tensors where autograd keeps three.

    BatchNorm's backward pass needs its normalised input, which its output gives just as well (Rota Bulo et al.,
    In-Place Activated BatchNorm, 2018). So the convolution's output is freed at once.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, conv: Any, norm: Any) -> Tensor:
        scale = scale.abs().clamp_(min=_SMALLEST_SCALE).copysign_(scale)
        convolved = functional.conv2d(x, weight, None, conv.stride, conv.padding, 1, conv.groups)
        running = (norm.running_mean, norm.running_var)
        normed, _, inverse_std = torch.native_batch_norm(
            convolved, scale, shift, *running, True, norm.momentum, norm.eps
        )
        norm.num_batches_tracked += 1
        ctx.conv = conv
        ctx.save_for_backward(x, weight, normed, scale, shift, inverse_std)
        return aten.silu.out(normed, out=convolved)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, normed, scale, shift, inverse_std = ctx.saved_tensors
        gradient = aten.silu_backward(gradient, normed)
        # Read as an input with mean `shift` and deviation `scale`, the output normalises to the same values.
        gradient, d_scale, d_shift = aten.native_batch_norm_backward(
            gradient, normed, scale * scale * inverse_std, None, None, shift, 1 / scale, True, 0, [True] * 3
        )
        conv, (wants_x, wants_weight) = ctx.conv, ctx.needs_input_grad[:2]
        by_products = wants_weight and _SLOW_WEIGHT_GRADIENTS and _is_worth_unfolding(conv, len(x))
        geometry = (conv.stride, conv.padding, (1, 1), False, (0, 0), conv.groups)
        wanted = [wants_x, wants_weight and not by_products, False]
        d_x, d_weight, _ = aten.convolution_backward(gradient, x, weight, None, *geometry, wanted)
        if by_products:
            d_weight = weight_gradient(x, gradient, conv.kernel_size[0], conv.stride[0])
        return d_x, d_weight, d_scale, d_shift, None, None


def _is_worth_unfolding(conv: nn.Conv2d, batch: int) -> bool:
    is_large = conv.kernel_size[0] > 1 or conv.in_channels * conv.out_channels > 2**14
    return is_large and conv.groups == 1 and batch % torch.get_num_threads() == 0


def weight_gradient(x: Tensor, gradient: Tensor, kernel: int, stride: int) -> Tensor:
    """A convolution's, as matrix products with the unfolded input. Each thread takes its own images."""
    (batch, outputs, rows, columns), inputs, lanes = gradient.shape, x.shape[1], torch.get_num_threads()
    x, gradient = x.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1)
    x = (functional.pad(x, (0, 0, *[kernel // 2] * 4)) if kernel > 1 else x).contiguous()
    row = x.shape[2] * inputs
    shape, steps = (
        (batch, rows, columns, kernel, kernel * inputs),
        (x.shape[1] * row, stride * row, stride * inputs, row, 1),
    )
    patches, width = x.as_strided(shape, steps), kernel * kernel * inputs
    total = x.new_zeros(lanes, outputs, width)
    images = batch if kernel == 1 else lanes * max(1, _CHUNK // (rows * columns * width))
    for some_gradients, some_patches in zip(gradient.split(images), patches.split(images), strict=True):
        total.baddbmm_(some_gradients.reshape(lanes, -1, outputs).mT, some_patches.reshape(lanes, -1, width))
    return total.sum(dim=0).view(outputs, kernel, kernel, inputs).permute(0, 3, 1, 2)
