"""Convolution, BatchNorm and SiLU as one unit, with shorter ways through it for training on a CPU."""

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
        if self._folds(x):
            return self._folded(x)
        if _is_slow_in_bf16(self.conv, x):
            return self.activate(self.bn(convolve(self.conv, x, self.conv.weight, None)))
        if not self._is_lean(x):
            return super().forward(x)
        return _LeanUnit.apply(x, self.conv.weight, self.bn.weight, self.bn.bias, self.conv, self.bn)

    def _folds(self, x: Tensor) -> bool:
        """On a GPU, launching the small kernels of folding would cost more than the pass that it saves."""
        return x.is_cpu and type(self.bn) is nn.BatchNorm2d and not self.bn.training

    def _folded(self, x: Tensor) -> Tensor:
        y = convolve(self.conv, x, *folded(self.conv, self.bn))
        is_frozen_silu = type(self.activate) is nn.SiLU and not y.requires_grad
        return functional.silu(y, inplace=True) if is_frozen_silu else self.activate(y)

    def _is_lean(self, x: Tensor) -> bool:
        if not (torch.is_grad_enabled() and _is_eager_fp32(x)):
            return False
        is_plain = type(self.bn) is nn.BatchNorm2d and self.bn.training and type(self.activate) is nn.SiLU
        return is_plain and (x.numel() >= _CHUNK // 4 or _takes_products(self.conv, len(x)))


def folded(conv: nn.Conv2d, norm: Any) -> tuple[Tensor, Tensor]:
    """With fixed statistics, BatchNorm only scales the weights and adds a bias, and it still learns."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt_()
    return conv.weight * scale.view(-1, 1, 1, 1), norm.bias.addcmul(norm.running_mean, scale, value=-1)


def convolve(conv: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.requires_grad and torch.is_grad_enabled() and _is_eager_fp32(x) and _takes_products(conv, len(x)):
        return _Convolution.apply(x, weight, bias, conv)
    if _is_slow_in_bf16(conv, x):
        with torch.autocast("cpu", enabled=False):
            return conv._conv_forward(x.float(), weight, bias).bfloat16()
    return conv._conv_forward(x, weight, bias)


def _is_slow_in_bf16(conv: nn.Conv2d, x: Tensor) -> bool:
    """oneDNN takes fifty times as long as in fp32 for the input gradient of a strided depthwise convolution."""
    return conv.groups > 1 and conv.stride[0] > 1 and x.dtype == torch.bfloat16 and x.is_cpu and x.requires_grad


def _is_eager_fp32(x: Tensor) -> bool:
    is_plain = not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")
    return is_plain and x.is_cpu and x.dtype == torch.float32


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, conv: Any) -> Tensor:
        ctx.conv = conv
        ctx.save_for_backward(x, weight)
        return conv._conv_forward(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *_conv_gradients(ctx, gradient), gradient.sum(dim=(0, 2, 3)) if ctx.needs_input_grad[2] else None, None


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
        normed, scale, shift, inverse_std = ctx.saved_tensors[2:]
        gradient = aten.silu_backward(gradient, normed)
        # Read as an input with mean `shift` and deviation `scale`, the output normalises to the same values.
        gradient, d_scale, d_shift = aten.native_batch_norm_backward(
            gradient, normed, scale * scale * inverse_std, None, None, shift, 1 / scale, True, 0, [True] * 3
        )
        return *_conv_gradients(ctx, gradient), d_scale, d_shift, None, None


def _conv_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """For the input and the weight, which are the first two arguments and the first two saved tensors of `ctx`."""
    conv, (x, weight), (wants_x, wants_weight) = ctx.conv, ctx.saved_tensors[:2], ctx.needs_input_grad[:2]
    by_products = wants_weight and _takes_products(conv, len(x))
    geometry = (conv.stride, conv.padding, (1, 1), False, (0, 0), conv.groups)
    wanted = [wants_x, wants_weight and not by_products, False]
    d_x, d_weight, _ = aten.convolution_backward(gradient, x, weight, None, *geometry, wanted)
    return d_x, weight_gradient(x, gradient, conv.kernel_size[0], conv.stride[0]) if by_products else d_weight


def _takes_products(conv: nn.Conv2d, batch: int) -> bool:
    """Whether the weight gradient is quicker as matrix products."""
    is_large = conv.out_channels > 16 if conv.kernel_size[0] > 1 else conv.in_channels * conv.out_channels > 2**14
    return _SLOW_WEIGHT_GRADIENTS and is_large and conv.groups == 1 and batch % torch.get_num_threads() == 0


def weight_gradient(x: Tensor, gradient: Tensor, kernel: int, stride: int) -> Tensor:
    """A convolution's, as matrix products with the unfolded input. Each thread takes its own images."""
    (batch, outputs, rows, columns), inputs, lanes = gradient.shape, x.shape[1], torch.get_num_threads()
    x, gradient = x.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1)
    x = (functional.pad(x, (0, 0, *[(kernel - 1) // 2] * 4)) if kernel > 1 else x).contiguous()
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
