import copy

import pytest
import torch
from mmcv.cnn import ConvModule

from toolbox.models.layers import unit as module
from toolbox.models.layers.blocks import Blocks


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(("kernel", "stride", "groups"), [(1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (3, 2, 6)])
def test_the_lean_unit_equals_autograd(monkeypatch, request, kernel, stride, groups, layout, threads):
    monkeypatch.setattr(module, "_takes_products", lambda conv, _: conv.groups == 1)
    monkeypatch.setattr(module, "_CHUNK", 100)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    lean = Blocks().conv(6, 6, kernel, stride, groups).to(memory_format=layout)
    lean.bn.weight.data, lean.bn.bias.data = torch.tensor([1, -2, 0.01, 0, -1e-20, 3]), torch.randn(6)
    plain, results = copy.deepcopy(lean), []
    x = torch.randn(4, 6, 9, 14).to(memory_format=layout).requires_grad_()
    for unit, output in ((lean, lean(x)), (plain, ConvModule.forward(plain, x))):
        gradients = torch.autograd.grad(output.sin().sum(), [x, *unit.parameters()])
        results.append([output, *gradients, *unit.buffers()])
    assert "Lean" in type(results[0][0].grad_fn).__name__
    for position, (ours, expected) in enumerate(zip(*results, strict=True)):
        # The scale's gradient in the two dead channels rests on outputs that differ by only 1e-5.
        tolerance = torch.tensor([1e-4, 1e-4, 1e-4, 1e-2, 1e-2, 1e-4]) if position == 3 else 1e-4
        assert ((ours - expected).abs() <= tolerance * expected.abs().max()).all()


@pytest.mark.parametrize(("kernel", "stride", "groups"), [(1, 1, 1), (3, 2, 1), (3, 1, 6)])
def test_a_unit_with_fixed_statistics_is_folded_and_learns_the_same(monkeypatch, kernel, stride, groups):
    monkeypatch.setattr(module, "_takes_products", lambda conv, _: conv.groups == 1)
    torch.manual_seed(0)
    unit = Blocks().conv(6, 6, kernel, stride, groups).eval()
    for tensor in (unit.bn.weight, unit.bn.bias, unit.bn.running_mean, unit.bn.running_var):
        tensor.data = torch.rand(6) * 3
    x = torch.randn(4, 6, 9, 14).requires_grad_()
    expected = ConvModule.forward(unit, x)
    monkeypatch.setattr(torch.nn.functional, "batch_norm", None)
    results = [[y, *torch.autograd.grad(y.sin().sum(), [x, *unit.parameters()])] for y in (unit(x), expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("learns_statistics", [True, False])
def test_a_strided_depthwise_unit_gives_the_gradients_of_fp32_in_bf16(learns_statistics):
    torch.manual_seed(0)
    layer = Blocks().conv(8, 8, 3, 2, groups=8).train(learns_statistics)
    x, weights = torch.randn(2, 8, 9, 12).bfloat16().requires_grad_(), torch.randn(2, 8, 5, 6)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    plain = layer.activate(layer.bn(layer.conv(x.float())))
    ours, theirs = (torch.autograd.grad((out * weights).sum(), [x, *layer.parameters()]) for out in (y, plain))
    for own, expected in zip(ours, theirs, strict=True):
        assert (own - expected).norm() < 0.03 * expected.norm()
