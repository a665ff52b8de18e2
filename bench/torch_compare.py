#!/usr/bin/env python3
"""Times whole models on PyTorch and on convjit, eager and compiled, and prints CSV.

A run is a model of torch_models.py, as its library builds it or, as in `video-vae:last`, with its weights
and input made channels-last. Each run has a process. They compile side by side, and take turns for all that
is timed or autotuned. PyTorch runs with cuDNN's autotuning on, and convjit with no tuning.

A time is the median over a second of steady load. `error` is the distance of the output, or of all gradients,
from PyTorch's in strict float32. `peak_mib` is the most memory that a step has allocated, with the model's.
CUDA graphs hide their memory, so for a compiled side only `--no-graphs` reports it.
TORCHINDUCTOR_COMPILE_THREADS=4 suits ten runs on 16 cores. All compiled sides of all runs hold their memory
at once, so on a smaller GPU, or with more sides, give fewer runs.
"""

import argparse
import contextlib
import copy
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import convjit.torch as cj
import torch
from torch import Tensor, nn
from torch_models import MODELS, Work
from torch_timing import DEVICE, distance, seconds

EAGER_SIDES = ("torch", "enable", "convert")
COMPILED_SIDES = (*EAGER_SIDES, "backend")
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass
class Step:
    """One inference or one step of training."""

    model: nn.Module
    call: Callable[[Tensor], Tensor]
    x: Tensor
    trains: bool
    autocast: bool = True
    enabled: bool = False

    def __post_init__(self) -> None:
        # A rate of zero does all the work, and the weights do not drift.
        self.parameters = list(self.model.parameters())
        self.optimiser = torch.optim.SGD(self.parameters, 0.0, 0.9)

    def outcome(self) -> list[Tensor]:
        """The output, or the gradients."""
        with cj.enable() if self.enabled else contextlib.nullcontext():
            with (
                torch.set_grad_enabled(self.trains),
                torch.autocast(DEVICE, torch.bfloat16, enabled=self.trains and self.autocast),
            ):
                y = self.call(self.x)
            if not self.trains:
                return [y]
            y.float().square().mean().backward()
        gradients = [one.grad for one in self.parameters if one.grad is not None]
        self.optimiser.step()
        self.optimiser.zero_grad()
        return gradients

    def flat_outcome(self) -> Tensor:
        return torch.cat([part.flatten() for part in self.outcome()])


def load(run: str, small: bool) -> tuple[Work, Tensor]:
    name, _, layout = run.partition(":")
    work = MODELS[name](small)
    dtype = torch.float32 if work.trains else work.dtype
    work.model.to(DEVICE, dtype).train(work.trains)
    x = torch.randn(work.shape, device=DEVICE).to(dtype)
    for tensor in (x, *work.model.parameters()):
        if layout == "last" and tensor.dim() in CHANNELS_LAST:
            tensor.data = tensor.data.contiguous(memory_format=CHANNELS_LAST[tensor.dim()])
    return work, x


def exact_outcome(work: Work, x: Tensor) -> Tensor:
    wide = copy.deepcopy(work.model).float()
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        return Step(wide, wide, x.float(), work.trains, autocast=False).flat_outcome()


def prepare(work: Work, x: Tensor, side: str, compiled: bool, graphs: bool = False) -> tuple[Step, float]:
    """With the seconds of its first call."""
    model = copy.deepcopy(work.model)
    if side == "convert":
        cj.convert(model)
    if compiled and work.exported:
        with torch.no_grad():
            model = torch.export.export(model, (x,), strict=False).module()
    backend, mode = "convjit" if side == "backend" else "inductor", "reduce-overhead" if graphs else None
    call = torch.compile(model, backend=backend, mode=mode) if compiled else model
    step = Step(model, call, x, work.trains, enabled=side == "enable")
    return step, seconds(step.outcome)


def peak_mib(step: Step) -> int:
    """What else the process holds, such as the other sides' models, is left out."""
    kept = [*step.model.state_dict().values(), step.x]
    kept += [one for state in step.optimiser.state.values() for one in state.values()]
    others = torch.cuda.memory_allocated() - sum(one.nbytes for one in kept)
    torch.cuda.reset_peak_memory_stats()
    step.outcome()
    return (torch.cuda.max_memory_allocated() - others) >> 20


def report(label: str, step: Step, first_seconds: float, exact: Tensor, graphs: bool = False) -> None:
    seconds(step.outcome, 3)
    repeats = max(1, round(0.2 / seconds(step.outcome)))
    time = statistics.median(seconds(step.outcome, repeats) for _ in range(6))
    error, peak = distance(exact, step.flat_outcome()), peak_mib(step) if exact.is_cuda and not graphs else ""
    print(f"{label},{time * 1e3:.3f},{error:.1e},{first_seconds:.1f},{peak}", flush=True)
    torch.cuda.empty_cache()


def measure(run: str, options: argparse.Namespace, turn: Any, barrier: Any) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    graphs = DEVICE == "cuda" and not options.no_graphs
    try:
        work, x = load(run, options.small)
        barrier.wait()
        with turn:
            exact = exact_outcome(work, x)
            torch.cuda.empty_cache()
            for side in options.eager:
                report(f"{run},eager,{side}", *prepare(work, x, side, False), exact)
        barrier.wait()
        steps = {side: prepare(work, x, side, True, graphs) for side in options.compiled}
        barrier.wait()
        with turn:
            for side, prepared in steps.items():
                report(f"{run},compiled,{side}", *prepared, exact, graphs)
    except BaseException:
        barrier.abort()  # or the others would wait for ever
        raise


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="*", default=list(MODELS), help=f"by default: {' '.join(MODELS)}")
    parser.add_argument("--small", action="store_true", help="small sizes, to try the script on a CPU")
    parser.add_argument("--eager", nargs="*", choices=EAGER_SIDES, default=["torch", "enable"])
    parser.add_argument("--compiled", nargs="*", choices=COMPILED_SIDES, default=["torch", "backend"])
    parser.add_argument("--no-graphs", action="store_true", help="compile without CUDA graphs")
    options = parser.parse_args()
    if unknown := [run for run in options.runs if run.removesuffix(":last") not in MODELS]:
        parser.error(f"{unknown[0]} is not a model, with or without :last")
    spawn = multiprocessing.get_context("spawn")
    shared = options, spawn.Lock(), spawn.Barrier(len(options.runs))
    processes = [spawn.Process(target=measure, args=(run, *shared)) for run in options.runs]
    print("model,mode,side,ms,error,first_call_s,peak_mib", flush=True)
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return int(any(process.exitcode for process in processes))


if __name__ == "__main__":
    sys.exit(main())
