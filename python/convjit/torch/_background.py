"""Compiles on the other cores what a later call will need."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


@functools.cache
def _pool() -> ThreadPoolExecutor | None:
    spare = len(os.sched_getaffinity(0)) - 1
    return ThreadPoolExecutor(spare, "convjit") if spare else None


# A child has none of the pool's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def start(work: Callable[[_Item], object], items: Iterable[_Item]) -> None:
    """A failure is dropped, since the call that needs the result meets it again."""
    if pool := _pool():
        with contextlib.suppress(RuntimeError):  # While the interpreter exits, a pool takes no more work.
            for item in items:
                pool.submit(work, item)


def finish() -> None:
    pool = _pool()
    _pool.cache_clear()
    if pool:
        pool.shutdown()
