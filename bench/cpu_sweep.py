#!/usr/bin/env python3
"""Times seeded random layers of odd but real kinds on the CPU, with PyTorch's kernels and under `enable()`.

The two sides take turns on the same float32 tensors, and each one's time is its median. The rows are CSV,
with the slowest beside PyTorch last. The exit code is 1 if two results differ.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import convjit.torch as cj
import torch
from torch import Tensor
from torch_timing import distance, seconds

WIDTHS = [1, 3, 8, 16, 22, 24, 32, 40, 48, 64, 80, 96, 100, 128, 192, 256, 384, 512, 1024, 1152, 2048]
SIDES = [7, 8, 13, 14, 19, 28, 33, 56, 64, 100, 128]


@dataclass(frozen=True)
class Layer:
    kind: str
    batch: int
    inputs: int
    outputs: int
    sides: tuple[int, ...]
    taps: tuple[int, ...]
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    direction: str = "fwd"
    channels_last: bool = False

    def __str__(self) -> str:
        """As `convjit bench` reads it."""
        tag = "axb" if self.channels_last else "abx"
        axes = "".join(
            f"i{axis}{side}k{axis}{taps}s{axis}{self.stride}p{axis}{self.pad}d{axis}{self.dilation - 1}"
            for axis, side, taps in zip("dhw"[-len(self.sides) :], self.sides, self.taps, strict=True)
        )
        first, second = "io" if self.transposed else "oi"
        weights = f"g{first}hw{second}" if self.channels_last else f"g{first}{second}hw"
        options = f"--dir={self.direction} --stag={tag} --wtag={weights} --dtag={tag}"
        sizes = f"g{self.groups}mb{self.batch}ic{self.inputs}oc{self.outputs}_{axes}"
        return f"{'--deconv ' * self.transposed}{options} {sizes}"

    def flops(self) -> float:
        extents = [(taps - 1) * self.dilation + 1 for taps in self.taps]
        results = [
            (a + 2 * self.pad - b) // self.stride + 1 for a, b in zip(self.sides, extents, strict=True)
        ]
        pixels = math.prod(self.sides if self.transposed else (max(0, one) for one in results))
        return 2 * self.batch * pixels * math.prod(self.taps) * self.inputs * self.outputs / self.groups

    def call(self) -> Callable[[], Tensor]:
        def draw(*shape: int) -> Tensor:
            x = torch.randn(shape)
            return x.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else x

        rank = len(self.sides)
        first, second = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        x, w = draw(self.batch, self.inputs, *self.sides), draw(first, second // self.groups, *self.taps)
        steps = [self.stride] * rank, [self.pad] * rank, [self.dilation] * rank
        geometry = (*steps, self.transposed, [0] * rank, self.groups)
        if self.direction == "fwd":
            return lambda: torch.ops.aten.convolution(x, w, None, *geometry)
        dy = torch.randn_like(torch.ops.aten.convolution(x, w, None, *geometry))
        which = int(self.direction == "bwd_w")
        wanted = [which == 0, which == 1, False]
        return lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)[which]


def draw(rng: random.Random) -> Layer:
    pick = rng.choice
    rank = pick([1, 2, 2])
    side, stride, taps = (
        pick(SIDES) * (pick([1, 8, 60]) if rank == 1 else 1),
        pick([2, 4, 8, 16]),
        pick([3, 5, 7]),
    )
    plain = Layer("", pick([1, 1, 2, 8, 32]), pick(WIDTHS), pick(WIDTHS), (side,) * rank, (taps,) * rank)
    same, wide = replace(plain, pad=taps // 2), plain.inputs
    dilation, groups, hop = pick([2, 6, 12, 27]), pick([2, 4, 16, 32]), pick([128, 160, 256, 441])
    kinds = {
        "same": same,
        "whole-image": replace(plain, sides=(taps,) * rank),
        "whole-row": replace(plain, inputs=pick([1, 3]), sides=(side, hop), taps=(taps, hop)),
        "one-pixel": replace(plain, sides=(1,) * rank, taps=(1,) * rank),
        "strided-1x1": replace(plain, taps=(1,) * rank, stride=2),
        "patches": replace(plain, inputs=3, sides=(14 * stride,) * 2, taps=(stride,) * 2, stride=stride),
        "upsampler": replace(
            plain, taps=(2 * stride,) * rank, stride=stride, pad=stride // 2, transposed=True
        ),
        "stft": replace(plain, inputs=1, sides=(50 * hop,), taps=(4 * hop,), stride=hop),
        "inverse-stft": replace(plain, outputs=1, sides=(100,), taps=(4 * hop,), stride=hop, transposed=True),
        "dilated": replace(plain, pad=taps // 2 * dilation, dilation=dilation),
        "depthwise": replace(same, outputs=wide * pick([1, 1, 2]), groups=wide, stride=pick([1, 2])),
        "large-depthwise": replace(plain, outputs=wide, groups=wide, taps=(31,) * rank, pad=15),
        "grouped": replace(
            same, inputs=groups * pick([2, 4, 12]), outputs=groups * pick([2, 8, 24]), groups=groups
        ),
        "strip": replace(plain, sides=(side, pick(SIDES)), taps=pick([(1, taps), (taps, 1)])),
        "volume": replace(plain, sides=(pick(SIDES[:4]), side, side), taps=(3, 3, 3), pad=1),
    }
    kind = pick(list(kinds))
    last = len(kinds[kind].sides) > 1 and rng.random() < 0.5
    return replace(
        kinds[kind], kind=kind, direction=pick(["fwd", "fwd", "bwd_d", "bwd_w"]), channels_last=last
    )


def compare(layer: Layer) -> tuple[float, float, float]:
    """PyTorch's time, convjit's, and the distance between their results."""
    call = layer.call()

    def turn() -> tuple[float, Tensor]:
        result = call()
        return seconds(call, max(1, round(0.003 / seconds(call)))), result

    theirs, ours = [], []
    for _ in range(5):
        time, expected = turn()
        theirs.append(time)
        with cj.enable():
            time, found = turn()
        ours.append(time)
    return statistics.median(theirs), statistics.median(ours), distance(expected, found)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rng, layers = random.Random(options.seed), list[Layer]()
    while len(layers) < options.count:
        layer = draw(rng)
        if 1e6 <= layer.flops() <= 1e9:
            layers.append(layer)
    rows = [(layer, *compare(layer)) for layer in layers]
    print("kind,torch_us,us,ratio,problem")
    for layer, theirs, ours, _ in sorted(rows, key=lambda row: row[2] / row[1]):
        print(f"{layer.kind},{theirs * 1e6:.1f},{ours * 1e6:.1f},{theirs / ours:.2f},{layer}")
    wrong = [layer for layer, _, _, apart in rows if not apart < 1e-4]
    for layer in wrong:
        print(f"the results differ: {layer}", file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
