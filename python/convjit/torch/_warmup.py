"""Compiles a model's kernels ahead of its first step.

A first pass over the model notes each convolution and answers it with zeros. What was noted is compiled on
all cores. A second, real pass then meets whatever the zeros hid, such as lengths that depend on values.
"""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .. import _native
from .._devices import open_device, use_threads
from .._errors import Error, InputError
from .._geometry import without_sizes
from .._native import Route
from . import _background, _kernels, _plans, _private
from ._plans import Key, Tensors

Sample: TypeAlias = Tensor | tuple[Any, ...] | Mapping[str, Any]


def unwrapped(model: nn.Module) -> nn.Module:
    """These wrappers expect real steps: one would wait for gradients, and the other trace the stand-ins."""
    while True:
        distributed = isinstance(model, nn.parallel.DistributedDataParallel)
        inner: Any = model.module if distributed else _private.uncompiled(model)
        if inner is None:
            return model
        model = inner


def watch(model: nn.Module, sample: Sample, planner: Callable[..., _native.Plan | None]) -> None:
    """Runs the model, and leaves it as it was. `planner` sees each convolution, as `_plans.plan` would."""
    _kernels.install()
    if isinstance(sample, Mapping):
        step = functools.partial(model, **sample)
    else:
        step = functools.partial(model, *(sample if isinstance(sample, tuple) else (sample,)))
    # A compiled part of the model might capture the planner's answers in a CUDA graph.
    with _state_kept(model), _private.without_compilation():
        _native.call_watched(planner, step)


@contextlib.contextmanager
def _state_kept(model: nn.Module) -> Iterator[None]:
    """A forward pass moves running statistics and random numbers on."""
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        for module, name, buffer, value in buffers:
            setattr(module, name, buffer)
            # Through `data`, since graphs that are waiting for their backward pass check the version.
            if not torch.equal(buffer, value):
                with torch.inference_mode(buffer.is_inference()):
                    buffer.data.copy_(value)


def _for_each(
    keys: Sequence[Key], work: Callable[[Key], object], threads: int, verb: str, progress: bool
) -> None:
    with ThreadPoolExecutor(threads) as pool:
        try:
            for count, future in enumerate(as_completed([pool.submit(work, key) for key in keys]), 1):
                future.result()
                if progress:
                    end = "\n" if count == len(keys) else ""
                    print(
                        f"\rconvjit: {verb} {count} of {len(keys)} convolutions",
                        end=end,
                        file=sys.stderr,
                        flush=True,
                    )
        finally:
            pool.shutdown(cancel_futures=True)


def keys_of(tensors: Tensors, arguments: Any, route: Route, backward: bool) -> list[Key]:
    """Of a forward call and the backward call that will follow it. Empty if they are PyTorch's."""
    forward = _plans.outline_of(tensors, arguments, None, route)
    keys = [key for key, _ in forward.steps] if forward else []
    return keys + _plans.gradient_keys(tensors, arguments, route) if keys and backward else keys


def _ranges(keys: Iterable[Key]) -> dict[Key, _native.SizeRange | None]:
    """One key for each layer, with the range that its sizes span. A tensor with gaps has only its own."""
    layers: dict[Hashable, list[Key]] = {}
    for key in keys:
        layer = key._replace(x=key.weight, y=key.weight), without_sizes(key.x), without_sizes(key.y)
        layers.setdefault(layer, []).append(key)
    ranges: dict[Key, _native.SizeRange | None] = {}
    for some in layers.values():
        by_dimension = list(zip(*(key.x.sizes for key in some), strict=True))
        spanned = _native.SizeRange(list(map(min, by_dimension)), list(map(max, by_dimension)))
        ranges[some[0]] = spanned if len(some) > 1 else None
    return ranges


def compile_all(keys: Sequence[Key], progress: bool) -> None:
    def compile_one(key: Key) -> None:
        with contextlib.suppress(InputError):  # a problem past the limits stays with PyTorch
            _plans.convolution_of(key)

    _for_each(keys, compile_one, len(os.sched_getaffinity(0)), "prepared", progress)


def _prepare(ranges: Mapping[Key, _native.SizeRange | None], progress: bool) -> None:
    def prepare_one(key: Key) -> None:
        if sizes := ranges[key]:
            use_threads(key.threads)
            _plans.convolution_of(key).prepare(sizes)

    _for_each(list(ranges), prepare_one, len(os.sched_getaffinity(0)), "prepared all sizes of", progress)


def _tune(ranges: Mapping[Key, _native.SizeRange | None], seconds: float, progress: bool) -> None:
    found = _native.TuningTable()

    def tune_one(key: Key) -> None:
        found.merge(
            _native.tune(open_device(key.device, key.threads), _plans.describe(key), ranges[key], seconds)
        )

    _for_each(list(ranges), tune_one, 1, "tuned", progress)
    _plans.extend_table(found)


def warmup(
    model: nn.Module,
    inputs: Sample | Iterable[Sample],
    *,
    between: bool = False,
    backward: bool | None = None,
    progress: bool | None = None,
    tune: float = 0,
    table: str | os.PathLike[str] | None = None,
) -> None:
    """Compiles, on all cores, the kernels that a model needs for these inputs, after `enable` or `convert`.

    Call it under the same autocast as the real steps. It leaves parameters, gradients, buffers and the random
    state as they were.

    Args:
        inputs: A tensor, a tuple of arguments or a dictionary of them. A list or generator of those covers
            several sizes.
        between: Whether to cover all sizes between those too, so that the shortest and the longest suffice.
        backward: Whether to compile the gradients too; by default, if the model is being trained.
        progress: Whether to count on standard error; by default, if that is a terminal.
        tune: Seconds to spend on timing candidates for each convolution. Nothing is timed without it.
        table: A tuning table to use from now on. With `tune` it is created or extended.
    """
    model = unwrapped(model)
    samples = [inputs] if isinstance(inputs, (Tensor, tuple, Mapping)) else list(inputs)
    backward = model.training and torch.is_grad_enabled() if backward is None else backward
    progress = sys.stderr.isatty() if progress is None else progress
    if table is not None and (not tune or os.path.exists(table)):
        _plans.extend_table(_native.TuningTable.load(os.fspath(table)))
    needed: dict[Key, None] = {}
    compiled: set[Key] = set()

    def note(tensors: Tensors, arguments: Any, wanted: Any, route: Route) -> None:
        if not wanted:  # Otherwise the model takes a gradient in its forward pass.
            needed.update(dict.fromkeys(keys_of(tensors, arguments, route, backward)))

    def answer_with_zeros(tensors: Tensors, arguments: Any, wanted: Any, route: Route) -> _native.Plan | None:
        note(tensors, arguments, wanted, route)
        outline = None if wanted else _plans.outline_of(tensors, arguments, None, route)
        return None if outline is None else _native.Plan(outline.buffers, [])

    def answer(*call: Any) -> _native.Plan | None:
        note(*call)
        return _plans.plan(*call)

    def compile_missing() -> None:
        compile_all([key for key in needed if key not in compiled], progress)
        compiled.update(needed)

    for planner in (answer_with_zeros, answer):
        for sample in samples:
            try:
                with torch.set_grad_enabled(backward):
                    watch(model, sample, planner)
            except Exception as error:
                # The model's own code may choke on zeros. If they are not the cause, it fails again.
                if planner is answer or isinstance(error, Error):
                    raise
        compile_missing()
    _background.finish()
    if not needed:
        warnings.warn(
            "warmup met no convolution that runs on convjit; call convert first, or enable", stacklevel=2
        )
    ranges = _ranges(needed) if between else dict.fromkeys(needed)
    if tune:
        _tune(ranges, tune, progress)
        if table is not None:
            _plans.table.save(os.fspath(table))
        compiled.clear()
        compile_missing()
    if between:
        _prepare(ranges, progress)
