#!/usr/bin/env python3
"""Times convjit and PyTorch (autotuned cuDNN) on the same layers in one run, and writes both as CSV.

Both sides replay a CUDA graph over rotating random tensors that together exceed the L2 cache, and report
the median. `convjit bench` checks every kernel that it times. The column model_us is convjit without its
tuning table, in NHWC.
"""

import argparse
import csv
import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from convjit_bench import Layer, bench_rows, parse_layer

TAGS = {"nhwc": ("nhwc", "ohwi"), "nchw": ("nchw", "oihw")}
TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "tf32": torch.float32}
ROTATED_BYTES = 300e6


def replay_us(calls: list[Callable[[], object]]) -> float:
    calls[0]()  # autotunes
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        outputs = [call() for call in calls]  # all kept, so that each call writes memory of its own
        graph.capture_end()
    times = []
    for _ in range(8):
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before.record()
        graph.replay()
        after.record()
        after.synchronize()
        times.append(1000 * before.elapsed_time(after) / len(outputs))
    return float(statistics.median(times[2:]))


def pytorch_us(layer: Layer, direction: str, layout: str, dtype: torch.dtype) -> float:
    rank = len(layer.stride)
    channels_last = torch.channels_last if rank == 2 else torch.channels_last_3d
    order = channels_last if layout == "nhwc" else torch.contiguous_format
    geometry = (layer.stride, layer.padding, layer.dilation, False, [0] * rank, layer.groups)

    def call(src: torch.Tensor, weights: torch.Tensor, dst: torch.Tensor) -> object:
        if direction == "fwd":
            return torch.ops.aten.convolution(src, weights, None, *geometry)
        wanted = [direction == "bwd_d", direction == "bwd_w", False]
        return torch.ops.aten.convolution_backward(dst, src, weights, None, *geometry, wanted)

    def draw(shape: list[int]) -> torch.Tensor:
        return torch.empty(shape, device="cuda", dtype=dtype, memory_format=order).normal_()

    size = dtype.itemsize * sum(math.prod(shape) for shape in layer.shapes)
    sets = min(512, max(3, int(ROTATED_BYTES // size)))
    src, weights, dst = layer.shapes
    return replay_us([partial(call, draw(src), draw(weights), draw(dst)) for _ in range(sets)])


def convjit_rows(
    args: argparse.Namespace, suite: Path, layout: str, options: list[str]
) -> list[dict[str, str]]:
    activations, weights = TAGS[layout]
    types = ["--dt=f32", "--attr-fpmath=tf32"] if args.dtype == "tf32" else [f"--dt={args.dtype}"]
    tags = [f"--stag={activations}", f"--wtag={weights}", f"--dtag={activations}"]
    return bench_rows(args.convjit, [*types, f"--dir={args.dirs}", *tags, f"--mb={args.mb}", *options], suite)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path)
    parser.add_argument("--convjit", default="build/convjit")
    parser.add_argument("--dirs", default="fwd,bwd_d,bwd_w")
    parser.add_argument("--layouts", default="nhwc,nchw")
    parser.add_argument("--dtype", choices=TYPES, default="bf16")
    parser.add_argument("--mb", type=int, default=0, help="replace every batch size")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(
        ["suite", "name", "layout", "dir", "floor_us", "pytorch_us", "us", "model_us", "workspace_bytes"]
    )
    for suite in args.suites:
        for layout in args.layouts.split(","):
            tuned = convjit_rows(args, suite, layout, [])
            untuned = convjit_rows(args, suite, layout, ["--no-builtin-table"]) if layout == "nhwc" else None
            for i, row in enumerate(tuned):
                peer = pytorch_us(parse_layer(row["problem"]), row["dir"], layout, TYPES[args.dtype])
                times = [row["floor_us"], f"{peer:.3f}", row["us"], untuned[i]["us"] if untuned else ""]
                out.writerow([suite.stem, row["name"], layout, row["dir"], *times, row["workspace_bytes"]])
            sys.stdout.flush()


if __name__ == "__main__":
    main()
