#!/usr/bin/env python3
"""Whole PyTorch models with and without convjit, measured in turns in one process.

  train    A training step of timm models under bf16 autocast, in both layouts, with its peak memory
  host     What one eager call costs the host
  vocoder  Inference of a HiFi-GAN-style vocoder at several lengths, eager and as a CUDA graph
  video    The same for a causal 3D VAE decoder
  warmup   A warmup of ResNet-50 for inference with an empty cache; CUDA_CACHE_DISABLE=1 also
           turns the driver's off

PyTorch runs with cuDNN's autotuning on, and convjit with no tuning. Times are medians on the wall clock.
"""

import argparse
import contextlib
import copy
import functools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence

import convjit.torch as cj
import timm
import torch
import torch.nn.functional as F
import torch_models
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TIMM_MODELS = ["resnet50", "convnext_tiny", "mobilenetv2_100", "regnety_032"]
LAYOUTS = {"nhwc": torch.channels_last, "nchw": torch.contiguous_format}
Step = Callable[[], object]


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def seconds(step: Step, repeats: int = 1, *, host_only: bool = False) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    if not host_only:
        wait()
    return (time.perf_counter() - start) / repeats


def race(steps: Sequence[Step], repeats: int, rounds: int = 5, *, host_only: bool = False) -> list[float]:
    for step in steps:
        seconds(step, 2)
    times = [[seconds(step, repeats, host_only=host_only) for step in steps] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def versus(theirs: float, ours: float) -> str:
    return f"torch {theirs * 1e3:8.3f} ms  convjit {ours * 1e3:8.3f} ms  {theirs / ours:5.2f}x"


def distance(theirs: Tensor, ours: Tensor) -> float:
    return float((ours.double() - theirs.double()).norm() / theirs.double().norm())


def difference(theirs: Tensor, ours: Tensor) -> str:
    return f"difference {distance(theirs, ours):.1e}"


def timm_model(name: str) -> nn.Module:
    model: nn.Module = timm.create_model(name)
    return model.to(DEVICE)


def peak_bytes(step: Step) -> int:
    """What a step needs beyond what is held between steps."""
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - held


def train(name: str, layout: str, options: argparse.Namespace) -> None:
    batch, side = (8, 64) if options.tiny else (128, 224)
    x = torch.randn(batch, 3, side, side, device=DEVICE).contiguous(memory_format=LAYOUTS[layout])
    labels = torch.randint(1000, (batch,), device=DEVICE)
    theirs = timm_model(name).to(memory_format=LAYOUTS[layout])
    ours = cj.convert(copy.deepcopy(theirs))
    with torch.autocast(DEVICE, torch.bfloat16):
        warming = seconds(lambda: cj.warmup(ours, x))
        if options.layers:
            cj.compare(ours, x)

    def loss(model: nn.Module, *, mixed: bool = True) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed):
            return F.cross_entropy(model(x), labels)

    def gradient(model: nn.Module, *, mixed: bool = True) -> Tensor:
        parts = torch.autograd.grad(loss(model, mixed=mixed), [*model.parameters()])
        return torch.cat([part.flatten() for part in parts])

    def step(model: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        loss(model).backward()
        optimiser.step()
        optimiser.zero_grad()

    # An untrained network may amplify rounding, so both sides are held against PyTorch in f32.
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = gradient(theirs, mixed=False)
    errors = " and ".join(f"{distance(exact, gradient(one)):.1e}" for one in (theirs, ours))
    steps = [
        functools.partial(step, one, torch.optim.SGD(one.parameters(), 0.01, 0.9)) for one in (theirs, ours)
    ]
    times = race(steps, 1 if options.tiny else 4, 1 if options.tiny else 5)
    issuing = " and ".join(f"{1e3 * time:.1f}" for time in race(steps, 1, 3, host_only=True))
    line = f"{name:16} {layout}  {versus(*times)}  host {issuing} ms  gradient errors {errors}"
    if DEVICE == "cuda":
        their_peak, our_peak = map(peak_bytes, steps)
        line += f"  peak {their_peak >> 20} and {our_peak >> 20} MiB ({our_peak / their_peak - 1:+.1%})"
    print(f"{line}  warmup {warming:.1f} s", flush=True)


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
            return 1e6 * race([step], 50, 41, host_only=True)[0]

    # Before convjit's kernels are installed, which every later call passes through.
    stock = {name: microseconds(name[1], *case) for name, case in cases.items()}
    for (layout, mode), (layer, x) in cases.items():
        converted = microseconds(mode, cj.convert(copy.deepcopy(layer)), x)
        print(
            f"{layout} {mode:9}  torch {stock[layout, mode]:5.1f} us  convert {converted:5.1f} us  "
            f"enable {microseconds(mode, layer, x, True):5.1f} us  left to torch {microseconds(mode, layer, x):5.1f} us"
        )


def captured(model: nn.Module, x: Tensor) -> tuple[Step, Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    graph.replay()
    return graph.replay, y


@torch.no_grad()
def infer(theirs: nn.Module, shapes: Sequence[Sequence[int]], options: argparse.Namespace) -> None:
    theirs = theirs.to(DEVICE, torch.float16).eval()
    ours = cj.convert(copy.deepcopy(theirs))
    samples = [torch.randn(shape, device=DEVICE).half() for shape in shapes]
    print(f"warmup {seconds(lambda: cj.warmup(ours, samples[:-1])):.1f} s, for all sizes but the last")
    for x in samples:
        steps = [functools.partial(model, x) for model in (theirs, ours)]
        size = "x".join(map(str, x.shape))
        print(f"{size:16} first  {versus(*map(seconds, steps))}")
        repeats = max(1, int(0.05 / seconds(steps[0])))
        print(f"{size:16} eager  {versus(*race(steps, repeats))}  {difference(theirs(x), ours(x))}")
        if DEVICE == "cuda":
            (their_replay, expected), (our_replay, result) = captured(theirs, x), captured(ours, x)
            times = race([their_replay, our_replay], repeats)
            print(f"{size:16} graph  {versus(*times)}  {difference(expected, result)}")
    if options.layers:
        cj.compare(ours, samples[0])


@torch.no_grad()
def fresh_lengths(theirs: nn.Module, least: int, most: int) -> None:
    """Every call has a length that neither side has seen, so PyTorch does not autotune."""
    torch.backends.cudnn.benchmark = False
    theirs = theirs.to(DEVICE, torch.float16).eval()
    ours = cj.convert(copy.deepcopy(theirs))
    # The warmup meets every size bucket, with every power of two that a length may hold.
    steps = {min(least << doubling, most) // 8 * 8 for doubling in range((most // least).bit_length() + 1)}
    seen = {step + more for step in steps for more in (1, 2, 4, 8)}
    unseen = [length for length in range(least, most) if length not in seen]
    known, samples = (
        [torch.randn(1, 80, length, device=DEVICE).half() for length in lengths]
        for lengths in (seen, random.Random(0).sample(unseen, min(40, len(unseen))))
    )
    print(f"warmup {seconds(lambda: cj.warmup(ours, known)):.1f} s, for {len(known)} other lengths")
    for x in known:
        theirs(x)
    times = [[seconds(functools.partial(model, x)) for model in (theirs, ours)] for x in samples]
    for name, average in (("median", statistics.median), ("mean", statistics.mean)):
        print(f"new lengths, {name:6}  {versus(*map(average, zip(*times, strict=True)))}")


@torch.no_grad()
def cold_warmup(options: argparse.Namespace) -> None:
    side = 32 if options.tiny else 224
    model, x = timm_model("resnet50").half().eval(), torch.randn(1, 3, side, side, device=DEVICE).half()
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
    print(f"first call {first * 1e3:.1f} ms  {difference(expected, model(x))}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["train", "host", "vocoder", "video", "warmup"])
    parser.add_argument("--models", nargs="+", default=TIMM_MODELS, help="timm's names, for train")
    parser.add_argument(
        "--layouts", nargs="+", default=list(LAYOUTS), choices=list(LAYOUTS), help="for train"
    )
    parser.add_argument("--layers", action="store_true", help="also compare layer by layer")
    parser.add_argument("--tiny", action="store_true", help="small sizes, to try the script on a CPU")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}")
    if options.what == "train":
        for name in options.models:
            for layout in options.layouts:
                train(name, layout, options)
    elif options.what == "host":
        host()
    elif options.what == "vocoder":
        channels, lengths = (16, (3, 4)) if options.tiny else (512, (173, 400, 861, 517))
        infer(torch_models.vocoder(channels), [(1, 80, length) for length in lengths], options)
        fresh_lengths(torch_models.vocoder(channels), *((5, 9) if options.tiny else (100, 900)))
    elif options.what == "video":
        decoder = torch_models.video_decoder((4,) * 4) if options.tiny else torch_models.video_decoder()
        sizes = [(1, 2, 2), (2, 2, 2)] if options.tiny else [(3, 32, 32), (2, 30, 52)]
        infer(decoder, [(1, 16, *size) for size in sizes], options)
    else:
        cold_warmup(options)


if __name__ == "__main__":
    main()
