#!/usr/bin/env python3
"""Times layers through PyTorch, on its own operators (autotuned cuDNN) and on convjit's, and prints CSV.

Both sides replay a CUDA graph over the same rotating random tensors, which together exceed the L2 cache, and
report the median. The exit code is 1 if the two results of any case are further apart than rounding explains.
"""

import argparse
import csv
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import convjit.torch  # noqa: F401  (defines torch.ops.convjit)
import torch
from convjit_bench import Layer, read_suite
from torch import Tensor
from torch_timing import distance

# With the distance that is allowed. "tf32" is float32 under PyTorch's defaults.
TYPES = {
    "bf16": (torch.bfloat16, 2e-2),
    "f16": (torch.float16, 4e-3),
    "tf32": (torch.float32, 2e-3),
    "f32": (torch.float32, 1e-4),
}
ROTATED_BYTES = 300e6
OPERATIONS_PER_US, BYTES_PER_US = 949e6, 3.0e6  # of an H100, in 16 bits


def replay_us(calls: list[Callable[[], Tensor]], steady_seconds: float) -> float:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        outputs = [call() for call in calls]  # all kept, so that each call writes memory of its own
        graph.capture_end()
    times: list[float] = []
    end = time.perf_counter() + steady_seconds
    while len(times) < 12 or time.perf_counter() < end:
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before.record()
        graph.replay()
        after.record()
        after.synchronize()
        times.append(1000 * before.elapsed_time(after) / len(outputs))
    return statistics.median(times[len(times) // 2 :])


def floor_us(layer: Layer, dtype: torch.dtype, direction: str) -> float:
    src, weights, dst = layer.shapes
    reached = [
        min(size, count * taps) for size, count, taps in zip(src[2:], dst[2:], weights[2:], strict=True)
    ]
    touched = src if direction == "bwd_d" else [*src[:2], *reached]
    operations = 2 * math.prod(dst) * math.prod(weights[1:]) * dtype.itemsize / 2
    moved = dtype.itemsize * sum(map(math.prod, (touched, weights, dst)))
    return max(operations / OPERATIONS_PER_US, moved / BYTES_PER_US)


def draw_sets(layer: Layer, layout: str, dtype: torch.dtype, bias: bool) -> list[list[Tensor | None]]:
    def draw(shape: list[int]) -> Tensor:
        order = (0, *range(2, len(shape)), 1) if layout == "nhwc" and shape[1:] else range(len(shape))
        return torch.empty_permuted(shape, tuple(order), device="cuda", dtype=dtype).normal_()

    count = int(ROTATED_BYTES // (dtype.itemsize * sum(map(math.prod, layer.shapes))))
    return [
        [*map(draw, layer.shapes), draw(layer.shapes[1][:1]) if bias else None]
        for _ in range(min(512, max(3, count)))
    ]


def call(operators: Any, layer: Layer, direction: str, tensors: list[Tensor | None]) -> Any:
    src, weights, dst, bias = tensors
    geometry = layer.stride, layer.padding, layer.dilation, False, [0] * len(layer.stride), layer.groups
    if direction == "fwd":
        return operators.convolution(src, weights, bias, *geometry)
    wanted = [direction == "bwd_d", direction == "bwd_w", direction == "bwd_w" and bias is not None]
    sizes = layer.shapes[1][:1]
    return operators.convolution_backward(dst, src, weights, sizes, *geometry, wanted)[wanted.index(True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path)
    parser.add_argument("--dirs", default="fwd,bwd_d,bwd_w", help="for the lines that name no direction")
    parser.add_argument("--layouts", default="nhwc,nchw")
    parser.add_argument("--dtype", choices=TYPES, default="bf16")
    parser.add_argument("--bias", action="store_true", help="add it forward, and sum its gradient")
    parser.add_argument("--mb", type=int, default=0, help="replace every batch size")
    parser.add_argument("--steady", type=float, default=0, help="the seconds of load for each time")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = args.dtype != "f32"
    (dtype, allowed), worst = TYPES[args.dtype], 0.0
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["suite", "name", "layout", "dir", "floor_us", "pytorch_us", "us", "distance"])
    for suite, layout in ((one, layout) for one in args.suites for layout in args.layouts.split(",")):
        for name, only, layer in read_suite(suite, args.mb):
            sets = draw_sets(layer, layout, dtype, args.bias)
            for direction in [only] if only else args.dirs.split(","):
                sides: list[list[Callable[[], Tensor]]] = [
                    [partial(call, operators, layer, direction, tensors) for tensors in sets]
                    for operators in (torch.ops.aten, torch.ops.convjit)
                ]
                apart = distance(*(calls[0]() for calls in sides))  # which also autotunes and compiles
                worst = max(worst, math.inf if math.isnan(apart) else apart)
                times = floor_us(layer, dtype, direction), *(replay_us(one, args.steady) for one in sides)
                out.writerow(
                    [suite.stem, name, layout, direction, *(f"{us:.3f}" for us in times), f"{apart:.1e}"]
                )
                sys.stdout.flush()
    return int(worst > allowed)


if __name__ == "__main__":
    sys.exit(main())
