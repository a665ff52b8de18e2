#!/usr/bin/env python3
"""Times 8-bit types against bf16, and a fused residual against the bare convolution, forward in NHWC."""

import argparse
import math
import statistics
from collections.abc import Callable
from pathlib import Path

from convjit_bench import bench_rows, parse_layer

WIDE_LAYERS = Path(__file__).parent / "wide3x3.txt"
RESNET = Path(__file__).parent / "suites" / "resnet50.txt"
FORWARD = ["--stag=nhwc", "--wtag=ohwi", "--dtag=nhwc", "--dir=fwd"]
QUANTISED = "--attr-scales=src:common:0.25+wei:per_oc+dst:common:2"
NARROW = {"int8": ["--dt=u8:s8:u8", QUANTISED], "fp8": ["--dt=f8_e4m3", QUANTISED]}
BARE = ["--dt=bf16"]
FUSED = ["--dt=bf16", "--dir=FWD_B", "--attr-post-ops=add:bf16:per_tensor:nhwc+relu"]
MEMORY_BYTES_PER_US = 3.0e6
Bench = Callable[[Path, list[str]], list[dict[str, str]]]


def narrow_types(bench: Bench) -> None:
    wide = bench(WIDE_LAYERS, BARE)
    for name, options in NARROW.items():
        ratios = []
        for theirs, ours in zip(wide, bench(WIDE_LAYERS, options), strict=True):
            ratios.append(float(theirs["us"]) / float(ours["us"]))
            print(
                f"{ours['name']:24} bf16 {theirs['us']:>8} us  {name} {ours['us']:>8} us  {ratios[-1]:.2f}x"
            )
        print(f"{name}: {statistics.geometric_mean(ratios):.2f}x bf16 in the geometric mean")


def residual(bench: Bench) -> None:
    ratios = []
    for bare, fused in zip(*(bench(RESNET, kind) for kind in (BARE, FUSED)), strict=True):
        reading = 2 * math.prod(parse_layer(bare["problem"]).shapes[2]) / MEMORY_BYTES_PER_US
        ratios.append(float(fused["us"]) / (float(bare["us"]) + reading))
        print(
            f"{bare['name']:24} bare {bare['us']:>8} us  residual {reading:6.1f} us  "
            f"fused {fused['us']:>8} us  {ratios[-1]:.2f}"
        )
    print(
        f"bias + residual + ReLU: {statistics.geometric_mean(ratios):.2f} times the sum in the geometric "
        f"mean, and {max(ratios):.2f} at worst"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `convjit bench`.")
    parser.add_argument("--convjit", default="build/convjit")
    args, others = parser.parse_known_args()

    def bench(suite: Path, options: list[str]) -> list[dict[str, str]]:
        return bench_rows(args.convjit, [*FORWARD, *others, *options], suite)

    narrow_types(bench)
    residual(bench)


if __name__ == "__main__":
    main()
