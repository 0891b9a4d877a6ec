import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import saved
from toolbox import UserError
from toolbox.checkpoint import Checkpoint, load_checkpoint


def small(**fields):
    return Checkpoint({"type": "A"}, {"w": torch.ones(2)}, ["cat"], [7], {}, {}, **fields)


def test_numpy_values_are_stored_plainly_and_objects_refused():
    small(meta={"score": np.float64(0.5)}).save(Path("a.pt"))
    with pytest.raises(UserError, match="/meta/when, a PosixPath|WindowsPath"):
        small(meta={"when": Path()}).save(Path("a.pt"))
    assert saved("a.pt")["meta"] == {"score": 0.5}
    assert [file.name for file in Path().iterdir()] == ["a.pt"]


def test_a_pickle_that_would_run_code_is_refused():
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"model": MakesFolder()}, "a.pt")
    with pytest.raises(UserError, match="posix.mkdir, which is not on the allow-list"):
        load_checkpoint("a.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [({"format": "detbox", "version": 99}, "Upgrade detbox"), ({"w": torch.ones(1)}, "not a checkpoint that")],
)
def test_an_unknown_format_is_refused(content, message):
    torch.save(content, "a.pt")
    with pytest.raises(UserError, match=message):
        load_checkpoint("a.pt")


def test_a_url_is_downloaded_once(server):
    small().save(Path("a.pt"))
    assert load_checkpoint(f"{server}/a.pt").classes == ["cat"]
    Path("a.pt").unlink()
    assert load_checkpoint(f"{server}/a.pt").class_ids == [7]


def test_a_failed_download_gives_the_remedy_and_is_not_kept(server):
    with pytest.raises(UserError, match=r"404.*--load-from"):
        load_checkpoint(f"{server}/a.pt")
    Path("a.pt").write_text("<html>Please log in</html>")
    with pytest.raises(UserError, match="not a whole checkpoint"):
        load_checkpoint(f"{server}/a.pt")
    small().save(Path("a.pt"))
    assert load_checkpoint(f"{server}/a.pt").classes == ["cat"]
