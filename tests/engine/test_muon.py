import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.support import on_each_device
from toolbox.engine.muon import Muon, orthogonalise


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.Conv2d(8, 8, 1, bias=False), nn.Conv2d(8, 8, 1, bias=False)]
    return nn.Sequential(*layers, nn.BatchNorm2d(8), nn.Conv2d(8, 2, 1)).to(memory_format=torch.channels_last)


def give_gradients(seed, *models):
    for model in models:
        torch.manual_seed(seed)
        for parameter in model.parameters():
            parameter.grad = torch.empty_like(parameter).copy_(torch.randn(parameter.shape))


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 999))
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(rows, columns, seed):
    torch.manual_seed(seed)
    u, _, vh = torch.linalg.svd(torch.randn(2, rows, columns), full_matrices=False)
    values = 1e-4 * (1 + 9 * torch.rand(2, 1, min(rows, columns)))
    core = u.mT @ orthogonalise(u * values @ vh, steps=5) @ vh.mT
    diagonal = core.diagonal(dim1=1, dim2=2)
    assert torch.allclose(core, diagonal.diag_embed(), atol=1e-3)
    assert 0.65 < diagonal.min() <= diagonal.max() < 1.25


def test_each_channel_moves_downhill_by_the_rate_times_its_own_size():
    model = network()
    model[0].weight.data *= torch.logspace(-2, 2, 8).view(8, 1, 1, 1)
    before = model[0].weight.detach().clone()
    give_gradients(0, model)
    Muon(model.parameters(), model, lr=0.005, gain=2, steps=5).step()
    moved = (model[0].weight - before).flatten(1)
    assert (moved.norm(dim=1) / before.flatten(1).norm(dim=1)).tolist() == pytest.approx([0.01] * 8, rel=0.35)
    assert ((moved * model[0].weight.grad.flatten(1)).sum(dim=1) < 0).all()


@pytest.mark.parametrize("fused", [False, True])
def test_norms_and_layers_with_a_bias_follow_adamw(fused):
    ours, theirs = network(), network()
    settings = {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1}
    optimizers = (
        Muon(ours.parameters(), ours, fused=fused, **settings),
        torch.optim.AdamW(theirs.parameters(), **settings),
    )
    for seed in range(3):
        give_gradients(seed, ours, theirs)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[3:].state_dict(), theirs[3:].state_dict())


@on_each_device
def test_a_step_that_is_not_finite_changes_nothing(device):
    model = network().to(device)
    optimizer = Muon(model.parameters(), model, lr=0.01, weight_decay=0.1, fused=True)
    give_gradients(0, model)
    optimizer.step()
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    for parameter in model.parameters():
        parameter.grad.fill_(torch.nan)
    optimizer.found_inf = torch.ones((), device=device)
    optimizer.step()
    torch.testing.assert_close([model.state_dict(), optimizer.state_dict()["state"]], before, rtol=0, atol=0)
