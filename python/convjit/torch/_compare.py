"""Times and checks each convolution of a model, on convjit and on PyTorch."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._geometry import Geometry
from . import _convert, _kernels, _operators, _warmup
from ._functional import Interception
from ._kernels import Parameters
from ._plans import Key

_ROUNDS = 3
_SECONDS_PER_ROUND = 0.01


@dataclass(frozen=True)
class LayerReport:
    """One module's convolutions. Times are in microseconds, summed over its calls. An error is the largest
    difference from a float64 result on the first sample, over that result's largest magnitude."""

    name: str
    problem: str
    convjit_us: float
    torch_us: float
    convjit_error: float
    torch_error: float


def _pytorch_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    rank = len(geometry.stride)
    before, after = geometry.padding[:rank], geometry.padding[rank:]
    if before == after:
        return torch.convolution(x, weight, bias, geometry.stride, before, *geometry[2:])
    sides = [side for i in reversed(range(rank)) for side in (before[i], after[i])]
    arguments = (geometry.stride, (0,) * rank, *geometry[2:])
    if geometry.transposed:
        return F.pad(torch.convolution(x, weight, bias, *arguments), [-side for side in sides])
    return torch.convolution(F.pad(x, sides), weight, bias, *arguments)


def _microseconds(step: Callable[[], object], device: torch.device) -> float:
    """Back to back on the wall clock, so that the host's cost counts as it does in an eager model."""

    def seconds(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / repeats

    seconds(1)
    repeats = math.ceil(_SECONDS_PER_ROUND / seconds(1))
    return min(seconds(repeats) for _ in range(_ROUNDS)) * 1e6


def _measure(key: Key, x: Tensor, used: Parameters, learnt: Parameters, backward: bool) -> tuple[float, ...]:
    first_sample: list[Any] = [None if t is None else t.detach().double() for t in (x[:1], *used)]
    exact = _pytorch_convolution(first_sample[0], first_sample[1], first_sample[2], key.geometry)
    inputs = [
        None if t is None else t.detach().requires_grad_(backward and t.requires_grad) for t in (x, *learnt)
    ]
    learning = [t for t in inputs if t is not None and t.requires_grad]

    def time_and_error(convolve: Callable[..., Tensor]) -> tuple[float, float]:
        result = convolve(*inputs, key.geometry).detach()

        def step() -> None:
            output = convolve(*inputs, key.geometry)
            if learning:
                torch.autograd.grad(output, learning, result)

        error = (result[:1] - exact).abs().max() / exact.abs().max().clamp_min(1e-300) if len(x) else 0
        with torch.set_grad_enabled(bool(learning)):
            return _microseconds(step, x.device), float(error)

    # In training each step rounds the parameters anew, so autocast must not keep them.
    with torch.autocast(x.device.type, enabled=torch.is_autocast_enabled(x.device.type), cache_enabled=False):
        ours, theirs = time_and_error(_operators.convolve), time_and_error(_pytorch_convolution)
    return ours[0], theirs[0], ours[1], theirs[1]


def _problem_text(key: Key) -> str:
    parts = [
        "x".join(map(str, key.x_sizes)),
        "*T" if key.geometry.transposed else "*",
        "x".join(map(str, key.weight_sizes)),
    ]
    for letter, values in (
        ("s", key.geometry.stride),
        ("d", key.geometry.dilation),
        ("g", (key.geometry.groups,)),
    ):
        if max(values) > 1:
            parts.append(letter + ",".join(map(str, values if len(set(values)) > 1 else values[:1])))
    return " ".join(parts)


@contextlib.contextmanager
def _names_of_running_modules(model: nn.Module) -> Iterator[list[str]]:
    stack = [""]

    def leave(*_: object) -> None:
        stack.pop()

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=name: stack.append(name)))
            hooks.enter_context(module.register_forward_hook(leave))
        yield stack


def _print_table(reports: list[LayerReport], backward: bool) -> None:
    total = LayerReport(
        "total",
        "forward and backward" if backward else "forward",
        sum(report.convjit_us for report in reports),
        sum(report.torch_us for report in reports),
        max(report.convjit_error for report in reports),
        max(report.torch_error for report in reports),
    )
    rows = [("layer", "problem", "convjit us", "torch us", "speed-up", "convjit error", "torch error")]
    for report in (*reports, total):
        times = (
            f"{report.convjit_us:.1f}",
            f"{report.torch_us:.1f}",
            f"{report.torch_us / report.convjit_us:.2f}x",
        )
        rows.append(
            (
                report.name or "(model)",
                report.problem,
                *times,
                f"{report.convjit_error:.1e}",
                f"{report.torch_error:.1e}",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(row))
        )


def compare(
    model: nn.Module, inputs: _warmup.Sample, *, backward: bool | None = None, leave_slower: bool = False
) -> list[LayerReport]:
    """Prints and returns, for each module that convolves, convjit's and PyTorch's time and error.

    The model may be converted or not. Direct `F.conv*` calls count under the module that makes them.

    Args:
        inputs: A tensor, a tuple of arguments or a dictionary of them.
        backward: Whether the times include the gradients; by default, if the model is being trained.
        leave_slower: Afterwards converts the layers that convjit ran faster, and reverts the others.
    """
    model = _warmup.unwrapped(model)
    backward = model.training and torch.is_grad_enabled() if backward is None else backward
    with Interception():
        _warmup.warmup(model, inputs, backward=backward)
    measured: dict[Any, tuple[float, ...]] = {}
    calls: dict[str, list[tuple[Key, tuple[float, ...]]]] = {}

    def measure(key: Key, x: Tensor, used: Parameters, learnt: Parameters) -> Tensor:
        kind = key, x.requires_grad, learnt[0].requires_grad
        if kind not in measured:
            # Hooks on saved tensors, as in checkpointing, must not see what the measurement saves.
            with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t), torch.enable_grad():
                measured[kind] = _measure(key, x, used, learnt, backward)
        calls.setdefault(running[-1], []).append((key, measured[kind]))
        return _pytorch_convolution(x, *used, key.geometry)

    with (
        _warmup.state_kept(model),
        torch.set_grad_enabled(backward),
        _names_of_running_modules(model) as running,
        _kernels.replaced_by(measure),
        Interception(),
    ):
        _warmup.call(model, inputs)

    reports = []
    for name, made in calls.items():
        ours, theirs, our_errors, their_errors = zip(*(figures for _, figures in made), strict=True)
        problem = _problem_text(made[0][0]) + (f" and {len(made) - 1} more" if len(made) > 1 else "")
        reports.append(LayerReport(name, problem, sum(ours), sum(theirs), max(our_errors), max(their_errors)))
    if reports:
        _print_table(reports, backward)
    if leave_slower:
        is_faster = {report.name: report.convjit_us <= report.torch_us for report in reports}
        for name, layer in _convert.layers_of(model):
            if name in is_faster:
                _convert.switch(layer, is_faster[name])
    return reports
