#!/usr/bin/env python3
"""What convjit.torch costs outside its kernels, and small batches on a CPU. torch_compare.py times the rest.

  cpu      ResNet-50 and a vocoder at batch 1 in float32: the back end beside Inductor with freezing
  host     What one eager call costs the host
  lengths  A vocoder that meets a new length on every call
  warmup   A warmup of ResNet-50 for inference with an empty cache; CUDA_CACHE_DISABLE=1 also
           turns the driver's off

Times are medians on the wall clock.
"""

import argparse
import contextlib
import copy
import functools
import os
import random
import statistics
import tempfile

import convjit.torch as cj
import torch
import torch_models
from torch import Tensor, nn
from torch_timing import DEVICE, distance, seconds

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
    # The warmup meets every size bucket, with every power of two that a length may hold.
    steps = {min(least << doubling, most) // 8 * 8 for doubling in range((most // least).bit_length() + 1)}
    seen = {step + more for step in steps for more in (1, 2, 4, 8)}
    unseen = [length for length in range(least, most) if length not in seen]
    known, samples = (
        [torch.randn(1, length, 80, device=DEVICE).half() for length in lengths]
        for lengths in (seen, random.Random(0).sample(unseen, min(40, len(unseen))))
    )
    print(f"warmup {seconds(lambda: cj.warmup(ours, known)):.1f} s, for {len(known)} other lengths")
    for x in known:
        theirs(x)
    times = [[seconds(functools.partial(model, x)) for model in (theirs, ours)] for x in samples]
    for name, average in (("median", statistics.median), ("mean", statistics.mean)):
        print(f"new lengths, {name:6}  {versus(*map(average, zip(*times, strict=True)))}")


@torch.no_grad()
def cold_warmup(small: bool) -> None:
    work = torch_models.MODELS["resnet50-batch1"](small)
    model, x = work.model.to(DEVICE).half().eval(), torch.randn(work.shape, device=DEVICE).half()
    expected = model(x)  # which also keeps PyTorch's own start out of the time
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CONVJIT_CACHE_DIR"] = cache
        cj.convert(model)
        warming = seconds(lambda: cj.warmup(model, x))
        kernels = sum(len(files) for _, _, files in os.walk(cache))
        first = seconds(lambda: model(x))
        later = sum(len(files) for _, _, files in os.walk(cache)) - kernels
    print(
        f"warmup {warming:.2f} s on {len(os.sched_getaffinity(0))} cores, {kernels} kernels, {later} after it"
    )
    print(f"first call {first * 1e3:.1f} ms  difference {distance(expected, model(x)):.1e}")


@torch.no_grad()
def beside_freezing(small: bool) -> None:
    """The two sides take turns, since a shared machine's speed drifts."""
    for name in ("resnet50-batch1", "vocoder"):
        work = torch_models.MODELS[name](small)
        model = work.model.eval()
        x = torch.randn(work.shape) if name != "vocoder" else torch.randn(1, 8 if small else 100, 80)
        ours = torch.compile(copy.deepcopy(model), backend="convjit")
        ours(x)
        with torch._inductor.config.patch(freezing=True):
            theirs = torch.compile(copy.deepcopy(model))
            theirs(x)
        times = [[seconds(functools.partial(side, x), 3) for side in (theirs, ours)] for _ in range(15)]
        medians = map(statistics.median, zip(*times, strict=True))
        print(f"{name:16} {versus(*medians)}  difference {distance(model(x), ours(x)):.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["cpu", "host", "lengths", "warmup"])
    parser.add_argument("--small", action="store_true", help="small sizes, to try the script on a CPU")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}")
    if options.what == "cpu":
        beside_freezing(options.small)
    elif options.what == "host":
        host()
    elif options.what == "lengths":
        fresh_lengths(options.small)
    else:
        cold_warmup(options.small)


if __name__ == "__main__":
    main()
