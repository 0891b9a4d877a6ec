import pytest
import torch

from toolbox import UserError, hardware
from toolbox.structures.process import Process


def pretend(monkeypatch, gpus, cuda="13.0", nvidia_smi=True):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(hardware.shutil, "which", lambda _: nvidia_smi)


def test_idle_gpus_are_reported_with_the_flag_that_uses_them(monkeypatch, logged):
    pretend(monkeypatch, 4)
    hardware.report_unused_gpus(Process("cuda:0"), 4)
    assert not logged
    hardware.report_unused_gpus(Process("cuda:0"), 1)
    assert "3 of this machine's 4 GPUs are left idle" in logged[0]
    assert "--gpus 4" in logged[0]


def test_a_card_with_a_cpu_only_torch_gets_the_install_command(monkeypatch, logged):
    pretend(monkeypatch, 0, cuda=None, nvidia_smi=False)
    hardware.report_unused_gpus(Process(), 1)
    assert not logged
    pretend(monkeypatch, 0, cuda=None)
    hardware.report_unused_gpus(Process(), 1)
    assert "pip install --force-reinstall torch" in logged[0]


def test_each_rank_takes_its_own_gpu_and_a_missing_one_is_refused(monkeypatch):
    pretend(monkeypatch, 2)
    assert [hardware.choose_device(None, rank) for rank in (None, 0, 1)] == ["cuda:0", "cuda:0", "cuda:1"]
    with pytest.raises(UserError, match="GPU 2 was asked for, but torch sees 2"):
        hardware.choose_device("cuda:2")


@pytest.mark.parametrize(("device", "native", "expected"), [
    ("cpu", True, "bf16"), ("cpu", False, "fp32"), ("cuda:0", True, "bf16"), ("cuda:0", False, "fp16"),
])  # fmt: skip
def test_auto_precision_follows_the_hardware(monkeypatch, device, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert hardware.choose_precision("auto", device) == expected
