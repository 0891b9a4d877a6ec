from pathlib import Path

import pytest

from tests.support import write_files
from toolbox import allowance


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/job/step\n", "job/step/memory.max": "max\n", "job/memory.max": "1000\n"},
        {"own": "4:memory:/docker/abc\n0::/\n", "memory/memory.limit_in_bytes": "1000\n"},
    ],
)
def test_a_containers_limits_count(files, monkeypatch):
    """Pitfall 33."""
    write_files(".", files | {"cpu.max": "50000 100000\n"})
    monkeypatch.setattr(allowance, "CGROUPS", Path())
    monkeypatch.setattr(allowance, "OWN_CGROUPS", Path("own"))
    assert (allowance.total_memory(), allowance.available_cores()) == (1000, 1)
