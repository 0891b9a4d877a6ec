import functools

import pytest
import torch

from tests.support import results, train
from toolbox.compiling import Compiled, repays_tuning, should_compile
from toolbox.structures.process import Process

VOC = "configs/yolox_voc.py"
SMALL = {"model.width": 0.125, "model.depth": 0.1, "data.painter": "torch", "data.multiscale.period": 1}


@pytest.fixture
def compile_with(monkeypatch):
    """Puts a backend of the test's in the place of Inductor, which takes minutes."""
    torch.compiler.reset()
    return lambda backend: monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))


def losses(run):
    return [float(row["loss"]) for row in results(run.work_dir)]


def test_a_compiled_multiscale_run_needs_few_graphs_and_learns_the_same(shapes, compile_with, logged):
    graphs = []
    compile_with(lambda graph, _: graphs.append(graph) or graph.forward)
    options = SMALL | {"runner.max_epochs": 6, "data.input_size": 128, "optimizer.lr": 1e-6}
    compiled, plain = (train(shapes, options | {"compile": flag}, VOC, validate=False) for flag in (True, False))
    assert losses(compiled) == pytest.approx(losses(plain), rel=1e-3)
    assert not any("failed" in line for line in logged)
    assert 3 <= len(graphs) <= 7  # for three functions and five sizes


def test_a_run_goes_on_uncompiled_when_the_compiler_fails(shapes, compile_with, logged):
    def broken(*_):
        raise OSError("no working C compiler")

    compile_with(broken)
    compiled, plain = (train(shapes, SMALL | {"compile": flag}, VOC, validate=False) for flag in (True, False))
    assert losses(compiled) == losses(plain)
    assert sum("goes on uncompiled" in line and "no working C compiler" in line for line in logged) == 3


def test_a_fault_in_the_function_is_not_blamed_on_the_compiler(compile_with, logged):
    compile_with("eager")
    with pytest.raises(RuntimeError, match="must match"):
        Compiled(lambda x: x + torch.ones(3), "the sum")(torch.ones(2))
    assert not any("failed" in line for line in logged)


@pytest.mark.parametrize(
    ("setting", "device", "iters", "minutes", "expected"),
    [
        ("auto", "cuda:0", 500_000, None, True),
        ("auto", "cuda:0", 500, None, False),
        ("auto", "cuda:0", 10**9, 2, False),
        ("auto", "cuda:0", 10**9, 60, True),
        ("auto", "cpu", 500_000, None, False),
        (True, "cpu", 1, None, True),
        (False, "cuda:0", 500_000, None, False),
    ],
)
def test_auto_compiles_only_long_runs_on_a_gpu(monkeypatch, setting, device, iters, minutes, expected):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "triton")
    assert should_compile(setting, Process(device), repays_tuning(iters, 8, minutes)) is expected
