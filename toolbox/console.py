"""The log and the progress bars: live on a terminal, plain lines everywhere else."""

import logging
import logging.handlers
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text
from terminaltables import AsciiTable

T = TypeVar("T")

log = logging.getLogger("detbox")
FILE_ONLY = {"file_only": True}
"""Pass as `extra=` for detail that belongs in the log file but would flood the screen."""

_FIRST_LINE_SECONDS, _LINE_SECONDS = 2, 15
_screen = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ScreenHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False) or log.isEnabledFor(logging.DEBUG):
            prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
            text = (prefix + self.format(record)).encode(_screen.encoding, "backslashreplace").decode(_screen.encoding)
            _screen.print(text, style="yellow" if prefix else None)


log.addHandler(_ScreenHandler())
log.setLevel(logging.INFO)
log.propagate = False


@contextmanager
def recorded_log(level: str) -> Iterator[Callable[[Path], None]]:
    """Record the log at `level`. The function given names the file, which also gets the earlier lines."""
    memory = logging.handlers.MemoryHandler(capacity=0)

    def write_to(path: Path) -> None:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        handler.handleError = lambda _: None  # type: ignore[method-assign,assignment]  # a full disk is reported once
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        memory.setTarget(handler)
        memory.flush()

    previous = log.level
    log.setLevel(level)
    log.addHandler(memory)
    try:
        yield write_to
    finally:
        log.removeHandler(memory)
        log.setLevel(previous)
        if memory.target:
            with suppress(OSError):
                memory.target.close()


class _Count(MofNCompleteColumn):
    def render(self, task: Task) -> Text:
        return super().render(task) if task.total or task.completed else Text()


_COLUMNS = TextColumn("{task.description}", markup=False), BarColumn(bar_width=20), _Count(), TimeRemainingColumn()
_stages = Progress(*_COLUMNS, console=_screen, transient=True, refresh_per_second=4)


def shows_progress() -> bool:
    return (_stages.live.is_started or sys.stdout.isatty()) and log.isEnabledFor(logging.INFO)


@contextmanager
def working(description: str, total: int | None = None, has_lines: bool = False) -> Iterator[Callable[..., None]]:
    """A bar for one stage, below those that it is part of. Without a `total` it only pulses.

    Gives a function that takes `advance`, `completed` or a new `description`. With no terminal, a stage that takes long
    prints a line now and then, unless it `has_lines` of its own.
    """
    if not log.isEnabledFor(logging.INFO) or (has_lines and not shows_progress()):
        yield lambda **_: None
        return
    task, has_ended = _stages.add_task(description, total=total), threading.Event()
    if shows_progress():
        _stages.start()
    else:
        threading.Thread(target=_print_lines, args=(task, has_ended), daemon=True).start()
    try:
        yield partial(_stages.update, task)
    finally:
        has_ended.set()
        _stages.remove_task(task)
        if not _stages.tasks:
            _stages.stop()


def _print_lines(number: TaskID, has_ended: threading.Event) -> None:
    pause = _FIRST_LINE_SECONDS
    while not has_ended.wait(pause):
        for task in (task for task in _stages.tasks[-1:] if task.id == number):  # an inner stage speaks for the outer
            count = f" {task.completed:,.0f}" * bool(task.completed) + f" of {task.total or 0:,.0f}" * bool(task.total)
            _screen.print(f"{task.description}...{count if task.completed else ''}")
            pause = _LINE_SECONDS


def track(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """Iterate under a progress bar."""
    with working(description, total) as update:
        for item in items:
            yield item
            update(advance=1)


def table(rows: Sequence[Sequence[Any]]) -> str:
    """A text table whose first row is the heading. Every column but the first is set to the right."""
    drawn = AsciiTable([[str(cell) for cell in row] for row in rows])
    drawn.justify_columns = dict.fromkeys(range(1, len(rows[0])), "right")
    return str(drawn.table)
