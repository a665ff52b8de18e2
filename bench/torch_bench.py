#!/usr/bin/env python3
"""What convjit.torch costs outside its kernels, and small batches on a CPU. torch_compare.py times the rest.

  cpu      ResNet-50 and a vocoder at batch 1 in float32: the back end beside Inductor with freezing
  host     What one eager call costs the host
  images   Three layers that meet a new image size on every call, with an empty cache
  lengths  A vocoder that meets a new length on every call
  step     The first eager training step of ResNet-50 with an empty cache
  warmup   A warmup of ResNet-50 for inference with an empty cache; CUDA_CACHE_DISABLE=1 also
           turns the driver's off

Times are on the wall clock, and medians where a call is repeated.
"""

import argparse
import contextlib
import copy
import functools
import os
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import convjit.torch as cj
import torch
import torch_models
from torch import Tensor, nn
from torch_timing import DEVICE, distance, seconds

CORES = len(os.sched_getaffinity(0))
LAYOUTS = {"nhwc": torch.channels_last, "nchw": torch.contiguous_format}


def versus(theirs: float, ours: float) -> str:
    return f"torch {theirs * 1e3:8.3f} ms  convjit {ours * 1e3:8.3f} ms  {theirs / ours:5.2f}x"


def host() -> None:
    """The layer is small and the bursts are short, so the host never waits for the GPU."""
    cases = {}
    for layout, memory_format in LAYOUTS.items():
        for mode in ("inference", "with bias", "autograd", "backward", "autocast", "float32"):
            dtype = torch.float32 if mode in ("autocast", "float32") else torch.bfloat16
            layer = nn.Conv2d(64, 64, 3, padding=1, bias=mode == "with bias")
            layer.to(DEVICE, dtype, memory_format=memory_format)  # type: ignore[call-overload]
            x = torch.randn(1, 64, 8, 8, device=DEVICE).contiguous(memory_format=memory_format)
            cases[layout, mode] = layer, x if mode == "float32" else x.bfloat16()

    def microseconds(mode: str, layer: nn.Module, x: Tensor, enabled: bool = False) -> float:
        def both_ways() -> object:
            return torch.autograd.grad(layer(x), [*layer.parameters()], x)

        step = both_ways if mode == "backward" else functools.partial(layer, x)
        with (
            cj.enable() if enabled else contextlib.nullcontext(),
            torch.set_grad_enabled(mode in ("autograd", "backward", "autocast")),
            torch.autocast(DEVICE, torch.bfloat16, enabled=mode == "autocast", cache_enabled=False),
        ):
            seconds(step, 2)
            return 1e6 * statistics.median(seconds(step, 50, host_only=True) for _ in range(41))

    torch.backends.cudnn.benchmark = True
    # Before convjit's kernels are installed, which every later call passes through.
    stock = {name: microseconds(name[1], *case) for name, case in cases.items()}
    for (layout, mode), (layer, x) in cases.items():
        converted = microseconds(mode, cj.convert(copy.deepcopy(layer)), x)
        enabled, left = microseconds(mode, layer, x, True), microseconds(mode, layer, x)
        print(
            f"{layout} {mode:9}  torch {stock[layout, mode]:5.1f} us  convert {converted:5.1f} us  "
            f"enable {enabled:5.1f} us  left to torch {left:5.1f} us"
        )


@torch.no_grad()
def fresh_lengths(small: bool) -> None:
    """Every call has a length that neither side has seen, so PyTorch does not autotune."""
    least, most = (5, 9) if small else (100, 900)
    theirs = torch_models.vocoder(small).model.to(DEVICE, torch.float16).eval()
    ours = cj.convert(copy.deepcopy(theirs))
    lengths = random.Random(0).sample(range(least + 1, most), min(40, most - least - 1))
    known, samples = (
        [torch.randn(1, length, 80, device=DEVICE).half() for length in some]
        for some in ((least, most), lengths)
    )
    print(f"warmup {seconds(lambda: cj.warmup(ours, known, between=True)):.1f} s, for all lengths")
    for x in known:
        theirs(x)
    times = [[seconds(functools.partial(model, x)) for model in (theirs, ours)] for x in samples]
    for name, average in (("median", statistics.median), ("mean", statistics.mean)):
        print(f"new lengths, {name:6}  {versus(*map(average, zip(*times, strict=True)))}")


@contextlib.contextmanager
def empty_cache() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CONVJIT_CACHE_DIR"] = cache
        yield cache


@torch.no_grad()
def fresh_images(small: bool) -> None:
    """The two sides take turns at each of 200 sizes, and convjit's time includes all that it compiles."""
    draw = functools.partial(random.Random(0).randint, 60, 200)
    for layout, memory_format in LAYOUTS.items():
        layers = (nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 64, 3, 2, 1), nn.Conv2d(64, 64, 3, padding=1))
        theirs = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
        theirs.to(DEVICE, memory_format=memory_format)  # type: ignore[call-overload]
        ours = cj.convert(copy.deepcopy(theirs))
        theirs(torch.randn(1, 3, 8, 8, device=DEVICE))  # which keeps PyTorch's own start out of the time
        times = []
        with empty_cache():
            for _ in range(10 if small else 200):
                x = torch.randn(1, 3, draw(), draw(), device=DEVICE).contiguous(memory_format=memory_format)
                times.append([seconds(functools.partial(model, x)) for model in (theirs, ours)])
                torch.testing.assert_close(ours(x), theirs(x), rtol=1e-2, atol=1e-3)
        stock, generated = zip(*times, strict=True)
        print(f"{layout} in all  {versus(sum(stock), sum(generated))}")
        print(f"{layout} median  {versus(statistics.median(stock), statistics.median(generated))}")


def first_step(small: bool) -> None:
    work = torch_models.MODELS["resnet50-train"](small)
    model, x = work.model.to(DEVICE), torch.randn(work.shape, device=DEVICE)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            model(x).float().square().mean().backward()

    step()  # which keeps PyTorch's own start out of the time
    with empty_cache(), cj.enable():
        print(f"first step {seconds(step):.2f} s on {CORES} cores, second {seconds(step):.2f} s")


@torch.no_grad()
def cold_warmup(small: bool) -> None:
    work = torch_models.MODELS["resnet50-batch1"](small)
    model, x = work.model.to(DEVICE).half().eval(), torch.randn(work.shape, device=DEVICE).half()
    expected = model(x)  # which also keeps PyTorch's own start out of the time
    with empty_cache() as cache:
        cj.convert(model)
        warming = seconds(lambda: cj.warmup(model, x))
        entries = sum(len(files) for _, _, files in os.walk(cache))
        first = seconds(lambda: model(x))
        later = sum(len(files) for _, _, files in os.walk(cache)) - entries
    print(f"warmup {warming:.2f} s on {CORES} cores, {entries} cache entries, {later} after it")
    print(f"first call {first * 1e3:.1f} ms  difference {distance(expected, model(x)):.1e}")


@torch.no_grad()
def beside_freezing(small: bool) -> None:
    """The two sides take turns, since a shared machine's speed drifts."""
    for name in ("resnet50-batch1", "vocoder"):
        work = torch_models.MODELS[name](small)
        model = work.model.eval()
        x = torch.randn(work.shape) if name != "vocoder" else torch.randn(1, 8 if small else 100, 80)
        sides = {}
        for backend, freezing in (("inductor", True), ("convjit", True), ("convjit", False)):
            with torch._inductor.config.patch(freezing=freezing):
                # Without options that differ, Dynamo would run the graph that is not frozen for both.
                options: dict[str, Any] = {"freezing": freezing}
                sides[backend, freezing] = torch.compile(
                    copy.deepcopy(model), backend=backend, options=options
                )
                sides[backend, freezing](x)
        times = [[seconds(functools.partial(side, x), 3) for side in sides.values()] for _ in range(15)]
        theirs, *ours = map(statistics.median, zip(*times, strict=True))
        for time, (_, freezing) in zip(ours, list(sides)[1:], strict=True):
            apart = distance(model(x), sides["convjit", freezing](x))
            print(f"{name:16} freezing={freezing!s:5} {versus(theirs, time)}  difference {apart:.1e}")


BENCHMARKS: dict[str, Callable[[bool], None]] = {
    "cpu": beside_freezing,
    "host": lambda _: host(),
    "images": fresh_images,
    "lengths": fresh_lengths,
    "step": first_step,
    "warmup": cold_warmup,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=BENCHMARKS)
    parser.add_argument("--small", action="store_true", help="small sizes, to try the script on a CPU")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}")
    BENCHMARKS[options.what](options.small)


if __name__ == "__main__":
    main()
