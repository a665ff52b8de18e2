"""Compiles a model's kernels ahead of its first step.

A first pass over the model notes each convolution and answers it with zeros. What was noted is compiled on
all cores. A second, real pass then meets whatever the zeros hid, such as lengths that depend on values.
"""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .. import _native
from .._errors import Error
from . import _kernels, _plans
from ._kernels import Parameters
from ._plans import Key

Sample: TypeAlias = Tensor | tuple[Any, ...] | Mapping[str, Any]


def unwrapped(model: nn.Module) -> nn.Module:
    """These wrappers expect real steps: one would wait for gradients, and the other trace the stand-ins."""
    while True:
        inner = (
            model.module
            if isinstance(model, nn.parallel.DistributedDataParallel)
            else getattr(model, "_orig_mod", None)
        )
        if inner is None:
            return model
        model = inner


def call(model: nn.Module, sample: Sample) -> None:
    if isinstance(sample, Mapping):
        model(**sample)
    else:
        model(*(sample if isinstance(sample, tuple) else (sample,)))


@contextlib.contextmanager
def state_kept(model: nn.Module) -> Iterator[None]:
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


def _tune(keys: Sequence[Key], seconds: float, progress: bool) -> None:
    found = _native.TuningTable()

    def tune_one(key: Key) -> None:
        found.merge(_native.tune(_plans.native_device(key.device), _plans.describe(key), seconds))

    _for_each([key for key in keys if key.x_sizes[0] > 0], tune_one, 1, "tuned", progress)
    _plans.extend_table(found)


def warmup(
    model: nn.Module,
    inputs: Sample | Iterable[Sample],
    *,
    backward: bool | None = None,
    progress: bool | None = None,
    tune: float = 0,
    table: str | os.PathLike[str] | None = None,
) -> None:
    """Compiles, on all cores, the kernels that a converted model needs for these inputs.

    Call it under the same autocast as the real steps. It leaves parameters, gradients, buffers and the random
    state as they were.

    Args:
        inputs: A tensor, a tuple of arguments or a dictionary of them. A list or generator of those covers a
            range of sizes.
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

    def note(key: Key, *tensors: Any) -> None:
        needed.update(dict.fromkeys([key, *(_kernels.backward_keys(key, *tensors) if backward else ())]))

    def answer_with_zeros(key: Key, x: Tensor, used: Parameters, learnt: Parameters) -> Tensor:
        result = _plans.describe(key).dst
        note(key, x, used, learnt)
        return x.new_empty_strided(result.sizes, result.strides).zero_()

    def answer(key: Key, x: Tensor, used: Parameters, learnt: Parameters) -> Tensor:
        note(key, x, used, learnt)
        return _kernels.forward(x, *used, key.geometry)

    def compile_missing() -> None:
        missing = [key for key in needed if key not in _plans.cache]
        _for_each(missing, _plans.create, len(os.sched_getaffinity(0)), "prepared", progress)

    for stand_in in (answer_with_zeros, answer):
        for sample in samples:
            with state_kept(model), torch.set_grad_enabled(backward), _kernels.replaced_by(stand_in):
                try:
                    call(model, sample)
                except Exception as error:
                    # The model's own code may choke on zeros. If they are not the cause, it fails again.
                    if stand_in is answer or isinstance(error, Error):
                        raise
        compile_missing()
    if not needed:
        warnings.warn("warmup met no convolution that runs on convjit; call convert first", stacklevel=2)
    if tune:
        _tune(list(needed), tune, progress)
        if table is not None:
            _plans.table.save(os.fspath(table))
        compile_missing()
