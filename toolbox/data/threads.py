"""Decoding many images at once. OpenCV releases the interpreter's lock, so threads are enough."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from toolbox.allowance import available_cores

A = TypeVar("A")
B = TypeVar("B")


def map_in_threads(
    function: Callable[[A], B], items: Iterable[A], ahead: int | None = None, threads: int | None = None
) -> Iterator[B]:
    """In order, and only a few `ahead` of the caller, so that memory stays flat and Ctrl-C is quick."""
    threads = threads or min(32, available_cores())
    pending: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (4 * threads if ahead is None else ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterator[A], count: int) -> Iterator[A]:
    """Another thread fetches up to `count` items, none of which may be None, before the caller asks for them."""
    fetched = map_in_threads(lambda _: next(items, None), itertools.count(), count, 1)
    return itertools.takewhile(lambda item: item is not None, fetched)  # type: ignore[arg-type]
