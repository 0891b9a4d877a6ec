import functools
import http.server
import logging
import os
import signal
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.support import ROOT
from toolbox.console import log
from toolbox.data.shapes import draw_data_set

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_one_thread(tmp_path_factory):
    os.environ["DETBOX_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and weights."""
    folder = (ROOT / os.environ.get("DETBOX_TEST_DATA", "../shared/data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"needs the real data sets in {folder}; set DETBOX_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def nano_weights(shared) -> Path:
    return shared / "weights/yolox_nano.pth"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Eight training and five validation images of three classes, in the COCO layout."""
    return draw_data_set(tmp_path_factory.mktemp("shapes"), train=8, val=5)


@pytest.fixture
def logged():
    """The lines of the log."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lines
    log.removeHandler(handler)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a local server for the test's folder."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()
