#!/usr/bin/env python3
"""Times fused layers beside the bare convolution, through `convjit.conv` in bf16, and prints CSV.

  block      A scale and shift per sample and channel, SiLU, the layer, bias, residual, sums and squares
  resnet     Sums and squares per channel; and a scale, shift and ReLU on the input
  upsample   Upsampling by 2 before a 3x3 filter, beside that filter on the upsampled tensor
  causal     A causal depthwise layer of 4 taps with bias and SiLU, beside a copy of its input

A CUDA graph replays each side over random tensors that together exceed the L2 cache. A time is the median of
the second half of `--seconds` of steady load. `error` is the distance from the same steps in float32, and
the exit code is 1 if any is larger than rounding explains.
"""

import argparse
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import convjit
import torch
import torch.nn.functional as F
from convjit import formula as f
from convjit_bench import Layer, read_suite
from torch import Tensor
from torch_timing import distance

SUITES = Path(__file__).parent / "suites"
ROTATED_BYTES = 150e6
ALLOWED_ERROR = 2e-2


class Side(NamedTuple):
    name: str
    call: Callable[[Any], Any]  # of a set of tensors
    exact: Callable[[Any], Any]


class Case(NamedTuple):
    name: str
    draw: Callable[[], Any]
    sides: list[Side]  # The first is what the others are measured against.


def layers_of(*suites: str) -> Iterator[tuple[str, Layer]]:
    for suite in suites:
        for name, _, layer in read_suite(SUITES / f"{suite}.txt"):
            yield name, layer


def channels_last(shape: list[int], scale: float = 1) -> Tensor:
    drawn = torch.randn(shape[0], *shape[2:], shape[1], device="cuda", dtype=torch.bfloat16)
    return (drawn * scale).movedim(-1, 1)


def tensors_of(layer: Layer) -> Any:
    src, weights, dst = layer.shapes
    ones = [1] * len(layer.stride)
    return SimpleNamespace(
        x=channels_last(src),
        w=channels_last(weights, math.prod(weights[1:]) ** -0.5),
        bias=torch.randn(dst[1], device="cuda").bfloat16(),
        residual=channels_last(dst),
        scale=torch.rand(*src[:2], *ones, device="cuda") + 0.5,
        shift=torch.randn(*src[:2], *ones, device="cuda"),
    )


def layer_side(name: str, layer: Layer, before: Any = None, after: Any = None, bias: bool = False) -> Side:
    """`before` and `after` take a value, the tensors, and the module whose functions they are to use."""
    geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
    functions = SimpleNamespace(silu=F.silu, relu=F.relu, sum=torch.sum)

    def call(t: Any) -> Any:
        formulas: dict[str, Any] = {"before": before, "after": after}
        bound: dict[str, Any] = {
            key: functools.partial(one, t=t, m=f) for key, one in formulas.items() if one
        }
        return convjit.conv(t.x, t.w, t.bias if bias else None, *geometry, **bound)

    def exact(t: Any) -> Any:
        x = before(t.x.float(), t, functions) if before else t.x.float()
        convolve: Any = F.conv2d if x.dim() == 4 else F.conv3d
        y = convolve(x, t.w.float(), t.bias.float() if bias else None, *geometry)
        return after(y, t, functions) if after else y

    return Side(name, call, exact)


def block_cases() -> Iterator[Case]:
    def before(x: Any, t: Any, m: Any) -> Any:
        return m.silu(x * t.scale + t.shift)

    def after(y: Any, t: Any, m: Any) -> Any:
        y, pixels = y + t.residual, tuple(range(2, t.x.dim()))
        return y, m.sum(y, pixels), m.sum(y * y, pixels)

    for name, layer in layers_of("diffusion", "volumetric"):
        weights = layer.shapes[1]
        if min(weights[:2]) >= 96 and set(weights[2:]) == {3}:
            sides = [
                layer_side("bare", layer),
                layer_side("before", layer, before),
                layer_side("after", layer, None, after, True),
                layer_side("both", layer, before, after, True),
            ]
            yield Case(name, functools.partial(tensors_of, layer), sides)


def resnet_cases() -> Iterator[Case]:
    def before(x: Any, t: Any, m: Any) -> Any:
        return m.relu(x * t.scale[:1] + t.shift[:1])

    def after(y: Any, t: Any, m: Any) -> Any:
        return y, m.sum(y, (0, 2, 3)), m.sum(y * y, (0, 2, 3))

    for name, layer in layers_of("resnet50"):
        sides = [
            layer_side("bare", layer),
            layer_side("before", layer, before),
            layer_side("after", layer, None, after),
        ]
        yield Case(name, functools.partial(tensors_of, layer), sides)


def upsample_cases() -> Iterator[Case]:
    def draw(channels: int, side: int) -> Any:
        x = channels_last([1, channels, side, side])
        w = channels_last([channels, channels, 3, 3], (9 * channels) ** -0.5)
        return SimpleNamespace(x=x, w=w, large=F.interpolate(x, scale_factor=2))

    def exact(t: Any) -> Tensor:
        return F.conv2d(t.large.float(), t.w.float(), padding=1)

    sides = [
        Side("bare", lambda t: convjit.conv(t.large, t.w, padding=1), exact),
        Side("fused", lambda t: convjit.conv(t.x, t.w, padding=1, upsample=2), exact),
    ]
    for channels, side in ((512, 128), (512, 256), (256, 512)):
        yield Case(f"{channels}@{side}", functools.partial(draw, channels, side), sides)


def causal_cases() -> Iterator[Case]:
    channels, length = 4096, 4096

    def draw(layout: str) -> Any:
        x = channels_last([4, channels, length])
        w, bias = (torch.randn(shape, device="cuda").bfloat16() for shape in ((channels, 1, 4), (channels,)))
        return SimpleNamespace(x=x if layout == "nlc" else x.contiguous(), w=w, bias=bias)

    def call(t: Any) -> Any:
        return convjit.conv(t.x, t.w, t.bias, padding=[(3, 0)], groups=channels, after=f.silu)

    def exact(t: Any) -> Tensor:
        return F.silu(F.conv1d(F.pad(t.x.float(), (3, 0)), t.w.float(), t.bias.float(), groups=channels))

    sides = [Side("copy", lambda t: t.x.clone(), lambda t: t.x), Side("fused", call, exact)]
    for layout in ("ncl", "nlc"):
        yield Case(layout, functools.partial(draw, layout), sides)


def steady_us(call: Callable[[Any], Any], sets: list[Any], seconds: float) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        results = [call(one) for one in sets]  # all kept, so that each call writes memory of its own
        graph.capture_end()
    times: list[float] = []
    began = time.perf_counter()
    while len(times) < 6 or time.perf_counter() < began + seconds:
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before.record()
        graph.replay()
        after.record()
        after.synchronize()
        times.append(1000 * before.elapsed_time(after) / len(results))
    return statistics.median(times[len(times) // 2 :])


def error_of(side: Side, tensors: Any) -> float:
    exact, found = (
        one if isinstance(one, tuple) else (one,) for one in (side.exact(tensors), side.call(tensors))
    )
    return max(map(distance, exact, found))


def main() -> int:
    kinds = {"block": block_cases, "resnet": resnet_cases, "upsample": upsample_cases, "causal": causal_cases}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kinds", nargs="+", choices=kinds)
    parser.add_argument("--seconds", type=float, default=0.8)
    options = parser.parse_args()
    torch.manual_seed(0)
    print("kind,layer,side,us,ratio,error")
    errors = []
    for kind in options.kinds:
        cases = [(case, case.draw()) for case in kinds[kind]()]
        with ThreadPoolExecutor() as pool:  # compiles in parallel
            for job in [pool.submit(side.call, first) for case, first in cases for side in case.sides]:
                job.result()
        ratios: dict[str, list[float]] = {}
        for case, first in cases:
            count = min(32, max(2, int(ROTATED_BYTES // first.x.nbytes)))
            sets = [case.draw() for _ in range(count)]
            torch.cuda.synchronize()
            times = [steady_us(side.call, sets, options.seconds) for side in case.sides]
            for side, us in zip(case.sides, times, strict=True):
                ratios.setdefault(side.name, []).append(us / times[0])
                errors.append(error_of(side, first))
                row = f"{kind},{case.name},{side.name},{us:.1f},{us / times[0]:.3f},{errors[-1]:.1e}"
                print(row, flush=True)
        for name, values in ratios.items():
            print(f"{kind},geometric mean,{name},,{statistics.geometric_mean(values):.3f},", flush=True)
    return int(not all(error <= ALLOWED_ERROR for error in errors))


if __name__ == "__main__":
    sys.exit(main())
