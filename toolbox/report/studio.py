"""Drawing in a process of its own, so that no plot holds up a step, and one that fails or crashes costs only itself."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image

from toolbox.console import FILE_ONLY, log
from toolbox.errors import DetboxError
from toolbox.files import replacing

_PATIENCE = 300
"""Seconds for one picture."""


class Studio:
    """Makes the files of one folder's report, and keeps count of those that could not be made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.failures: dict[str, str] = {}
        self.jobs: dict[str, Future[None]] = {}
        self.courier = ThreadPoolExecutor(1)
        self.process: Any = None

    def warm_up(self) -> None:
        """Have matplotlib imported by the time the first plot is wanted."""
        self.courier.submit(self._start)

    def order(self, name: str, draw: Callable[..., Image.Image], *arguments: Any) -> None:
        """Have the picture `draw(*arguments)` saved as `name`. This returns at once."""
        self.jobs[name] = self.courier.submit(self._deliver, (self.folder.resolve() / name, draw, arguments))

    def wait(self) -> None:
        while self.jobs:
            name, job = self.jobs.popitem()
            with self.attempt(name):
                job.result(_PATIENCE * (1 + len(self.jobs)))

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[name] = reason = str(error) if isinstance(error, DetboxError) else _in_words(error)
            log.warning(f"{name} could not be made. The weights and scores are not affected. {reason}")
            log.info("The error in full:", exc_info=error, extra=FILE_ONLY)

    def close(self) -> None:
        self.courier.shutdown(wait=False, cancel_futures=True)
        if self.process:
            self.process.kill()
        self.courier.shutdown()
        self._stop()

    def _start(self) -> None:
        # Not multiprocessing, which would run the user's script again.
        code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; import {__name__} as studio; studio.serve()"
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([sys.executable, "-c", code], **streams)

    def _stop(self) -> None:
        if process := self.process:
            self.process = None
            with suppress(OSError), process:  # closes its pipes, and waits for it
                process.kill()

    def _deliver(self, job: tuple[Any, ...]) -> None:
        if self.process is None:
            self._start()
        try:
            self.process.stdin.write(pickle.dumps(job))
            self.process.stdin.flush()
            failure = pickle.load(self.process.stdout)
        except (OSError, EOFError):
            self._stop()
            failure = "The drawing process ended."
        if failure:
            raise DetboxError(failure)


def save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as temporary:
        picture.save(temporary, Image.registered_extensions()[path.suffix], quality=88, compress_level=3)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not be taken for a reply
    with suppress(Exception):  # each plot will then report it
        import matplotlib.figure  # noqa: F401
    while True:
        path, draw, arguments = pickle.load(sys.stdin.buffer)
        failure = None
        try:
            save(draw(*arguments), path)
        except Exception as error:
            failure = _in_words(error)
        pickle.dump(failure, replies)
        replies.flush()


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
