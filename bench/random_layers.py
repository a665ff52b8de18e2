#!/usr/bin/env python3
"""Prints a batch file of random, realistic layers, for fitting the cost model and for testing the fit."""

import argparse
import math
import random

WIDTHS = [16, 24, 32, 40, 48, 64, 72, 80, 96, 112, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 2048]
SIDES = [7, 8, 10, 14, 16, 19, 20, 28, 32, 35, 38, 40, 56, 64, 75, 80, 96, 112, 128, 160, 224, 256]
BATCHES = [1, 2, 4, 8, 16, 32, 64, 128, 256]
KINDS = {"dense": 9, "pointwise": 4, "depthwise": 4, "grouped": 3, "stem": 1, "head": 1}


def draw(rng: random.Random) -> tuple[str, float, float]:
    """A descriptor, its floating-point operations and its elements."""
    kind = rng.choices(list(KINDS), list(KINDS.values()))[0]
    rank = rng.choices([1, 2, 3], [2, 7, 1])[0]
    groups, inputs = 1, rng.choice(WIDTHS)
    outputs = rng.choice([inputs, rng.choice(WIDTHS)])
    taps = rng.choice({1: [3, 5, 7, 11], 2: [3, 3, 3, 5], 3: [3]}[rank])
    if kind == "pointwise":
        taps = 1
    elif kind == "depthwise":
        groups = outputs = inputs
        taps = rng.choice({1: [4, 7, 15, 31], 2: [3, 3, 5, 7, 9], 3: [3]}[rank])
    elif kind == "grouped":
        groups = rng.choice([2, 4, 8, 16, 32])
        outputs = inputs = groups * rng.choice([4, 8, 16, 24, 32, 48, 64])
    elif kind == "stem":
        inputs, outputs, taps = rng.choice([1, 3, 3, 4]), rng.choice(WIDTHS[:10]), rng.choice([3, 5, 7])
    elif kind == "head":
        outputs = rng.choice([1, 3, 21, 85, 255])
    stride = rng.choice([1, 1, 1, 2])
    dilation = rng.choice([1] * 7 + [2, 3]) if stride == 1 else 1
    side = rng.choice(SIDES) * (rng.choice([8, 50, 200]) if rank == 1 else 1)
    batch = rng.choice(BATCHES)
    axis = "whd"[rank - 1]
    pad = dilation * (taps - 1) // 2
    sizes = {"i": side, "k": taps, "s": stride, "d": dilation - 1, "p": pad}
    text = f"mb{batch}ic{inputs}oc{outputs}_" + "".join(f"{key}{axis}{size}" for key, size in sizes.items())
    pixels = batch * math.pow(side / stride, rank)
    flops = 2 * pixels * outputs * inputs / groups * taps**rank
    return (f"g{groups}" if groups > 1 else "") + text, flops, batch * side**rank * inputs + pixels * outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--gflop", type=float, default=150, help="the most work of a layer")
    parser.add_argument("--directions", action="store_true", help="give the layers the three in turn")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    count = 0
    while count < args.count:
        text, flops, elements = draw(rng)
        if flops <= args.gflop * 1e9 and args.gflop * 2e3 <= elements <= args.gflop * 8e5:
            direction = f"--dir={('fwd', 'bwd_d', 'bwd_w')[count % 3]} " if args.directions else ""
            print(f'{direction}{text}_n"random{args.seed}:{count}"')
            count += 1


if __name__ == "__main__":
    main()
