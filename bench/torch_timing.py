"""The clock and the measure of error that the PyTorch benchmarks share."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def seconds(step: Callable[[], object], repeats: int = 1, *, host_only: bool = False) -> float:
    """The mean over `repeats` steps. With `host_only`, the clock stops before the device has finished."""
    _wait()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    if not host_only:
        _wait()
    return (time.perf_counter() - start) / repeats


def distance(exact: Tensor, result: Tensor) -> float:
    return float((result.float() - exact.float()).norm() / exact.float().norm())
