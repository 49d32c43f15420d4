"""Work spread over threads. Each piece writes its own results, so the thread count never changes them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import threadpool_limits

from evopolicy.errors import check_range

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_limit: ContextVar[int] = ContextVar("threads", default=_CORES)


def thread_count() -> int:
    return _limit.get()


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Run the block on at most `count` threads; None keeps the present limit."""
    check_range("--threads", count, 1, 1024)
    token = _limit.set(count or thread_count())
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def reproducible_threads(count: int | None) -> Iterator[None]:
    """`use_threads`, with BLAS held to one thread: a threaded BLAS makes sums depend on the thread count."""
    with use_threads(count), threadpool_limits(1, "blas"):
        yield


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    # Keyed on the process, since a forked child inherits no threads. Workers are limited to one
    # thread, so nested work runs in place and cannot deadlock the pool.
    return ThreadPoolExecutor(size, "evopolicy", initializer=_limit.set, initargs=(1,))


def map_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on threads, for functions that release the GIL."""
    items = list(items)
    if min(thread_count(), len(items)) <= 1:
        return [function(item) for item in items]
    return list(_pool(thread_count(), os.getpid()).map(function, items))


def spread(function: Callable[..., None], count: int, *arguments: object, grain: int = 1) -> None:
    """Call `function(start, stop, *arguments)` on slices that cover range(count), in whole grains."""
    grains = -(-count // grain)
    size = max(1, -(-grains // thread_count())) * grain
    map_threads(lambda start: function(start, min(start + size, count), *arguments), range(0, count, size))
