"""Times and checks each convolution of a model, on convjit and on PyTorch."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._native import Route
from . import _convert, _plans, _private, _scope, _warmup
from ._plans import Tensors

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


def _copy_of(tensor: Tensor) -> Tensor:
    """With the same strides. The model may overwrite or free the original before it is measured."""
    extent = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided([extent], [1]).clone().as_strided(tensor.shape, tensor.stride())


def _measure(tensors: Tensors, arguments: Sequence[Any], learns: Sequence[bool]) -> tuple[float, ...]:
    """convjit's and PyTorch's time, and then their errors."""
    x = tensors[0]
    inputs = [
        None if tensor is None else tensor.detach().requires_grad_(wanted)
        for tensor, wanted in zip(tensors, learns, strict=True)
    ]
    learning = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]

    def convolve(on_convjit: bool, operands: Sequence[Tensor | None]) -> Any:
        return _scope.call(on_convjit, True, torch.convolution, (*operands, *arguments), {})

    exact = convolve(False, [None if t is None else t.detach().double() for t in (x[:1], *tensors[1:])])

    def time_and_error(on_convjit: bool) -> tuple[float, float]:
        result = convolve(on_convjit, inputs).detach()

        def step() -> None:
            output = convolve(on_convjit, inputs)
            if learning:
                torch.autograd.grad(output, learning, result)

        error = (result[:1] - exact).abs().max() / exact.abs().max().clamp_min(1e-300)
        return _microseconds(step, x.device), float(error)

    # Autocast has already had its say on the types.
    with torch.autocast(x.device.type, enabled=False), torch.set_grad_enabled(bool(learning)):
        ours, theirs = time_and_error(True), time_and_error(False)
    return ours[0], theirs[0], ours[1], theirs[1]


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

    It makes no difference whether the model is converted or the process enabled. Direct `F.conv*` calls
    count under the module that makes them.

    Args:
        inputs: A tensor, a tuple of arguments or a dictionary of them.
        backward: Whether the times include the gradients; by default, if the model is being trained.
        leave_slower: Afterwards converts the layers that convjit ran faster, and leaves the others to
            PyTorch, even in an enabled process.
    """
    model = _warmup.unwrapped(model)
    backward = model.training and torch.is_grad_enabled() if backward is None else backward
    examples: dict[Any, tuple[Tensors, Sequence[Any], list[bool]]] = {}
    calls: dict[str, list[tuple[str, Any]]] = {}
    keys: dict[_plans.Key, None] = {}

    def collect(tensors: Tensors, arguments: Sequence[Any], wanted: Any, _: Route) -> None:
        kind = () if wanted else tuple(_warmup.keys_of(tensors, arguments, Route.convjit, backward))
        if not kind:
            return
        keys.update(dict.fromkeys(kind))
        with _private.without_torch_function():
            if kind not in examples:
                learns = [backward and tensor is not None and tensor.requires_grad for tensor in tensors]
                copies: Any = tuple(None if tensor is None else _copy_of(tensor) for tensor in tensors)
                examples[kind] = copies, arguments, learns
            calls.setdefault(running[-1], []).append((_plans.problem_text(*tensors[:2], arguments), kind))

    with torch.set_grad_enabled(backward), _names_of_running_modules(model) as running:
        _warmup.watch(model, inputs, collect)
    _warmup.compile_all(list(keys), progress=False)
    measured = {kind: _measure(*example) for kind, example in examples.items()}

    reports = []
    for name, made in calls.items():
        ours, theirs, our_errors, their_errors = zip(*(measured[kind] for _, kind in made), strict=True)
        problem = made[0][0] + (f" and {len(made) - 1} more" if len(made) > 1 else "")
        reports.append(LayerReport(name, problem, sum(ours), sum(theirs), max(our_errors), max(their_errors)))
    if reports:
        _print_table(reports, backward)
    if leave_slower:
        is_faster = {report.name: report.convjit_us <= report.torch_us for report in reports}
        for name, layer in _convert.layers_of(model):
            if name in is_faster:
                _convert.switch(layer, is_faster[name])
    return reports
