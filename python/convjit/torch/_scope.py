"""Runs a function so that its convolutions, and later their gradients, go where the caller chose.

The function calls PyTorch's own convolution, so nothing above the kernels can tell. The choice travels beside
the call: in eager mode as a scope of the thread and a mark on autograd's nodes, and in a traced graph as a
note on its nodes, which becomes a scope around whatever the graph is compiled into.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from .. import _native
from . import _graphs, _kernels, _private

_CHOICES = {to_convjit: _native.Choice(_graphs.route_of(to_convjit), []) for to_convjit in (False, True)}


def _mark_nodes(choice: _native.Choice, result: Any, first: int, end: int) -> None:
    """Those that lead to `result` and have the numbers from `first` to before `end`."""
    results = [result] if isinstance(result, Tensor) else _private.leaves(result)
    waiting = [tensor.grad_fn for tensor in results if isinstance(tensor, Tensor)]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen or not first <= _private.node_number(node) < end:
            continue
        seen.add(node)
        # A compiled backward graph may compute checkpointed convolutions again.
        recomputes = _private.is_compiled_node(node)
        choice.mark(node, recomputes)
        if recomputes:
            node.register_prehook(_native.expect_recomputation)
        waiting += [earlier for earlier, _ in node.next_functions]


@_private.never_a_graph_of_its_own
def _run(
    choice: _native.Choice, single: bool, function: Callable[..., Any], arguments: Any, keywords: Any
) -> Any:
    first = _private.next_node_number()
    result = choice.call(function, arguments, keywords)
    end = _private.next_node_number()
    if end == first:
        return result
    with _private.without_torch_function():
        if single and type(node := getattr(result, "grad_fn", None)) is _private.ConvolutionNode:
            choice.mark(node, False)
            return result
        hook = _private.set_frame_hook(None)
        try:
            _mark_nodes(choice, result, first, end)
        finally:
            _private.set_frame_hook(hook)
    return result


def _wrapper_for(module: fx.GraphModule) -> Callable[[Any], Any]:
    choice = _graphs.choice_for(module)
    if choice is None:
        return lambda compiled: compiled
    _kernels.install()
    return lambda compiled: lambda *arguments: _run(choice, False, compiled, arguments, {})


@functools.cache
def _watch_compiler() -> None:
    _private.wrap_compiled_graphs(_wrapper_for)


@_private.run_while_tracing
def _begin_tracing() -> str:
    _watch_compiler()
    return _graphs.last_convolution(_private.graph_being_traced())


@_private.run_while_tracing
def _end_tracing(earlier: str, to_convjit: bool) -> bool:
    _graphs.note_choice(_private.graph_being_traced(), earlier, to_convjit)
    return True


@_private.never_a_graph_of_its_own
def call(to_convjit: bool, single: bool, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """The kernels must be installed. `single` promises at most one convolution, which saves a search."""
    if not torch.compiler.is_compiling():
        return _run(_CHOICES[to_convjit], single, function, arguments, keywords)
    earlier = _begin_tracing()
    result = function(*arguments, **keywords)
    _end_tracing(earlier, to_convjit)
    return result


@_private.never_a_graph_of_its_own
def on_convjit(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls one of PyTorch's convolution functions."""
    if not torch.compiler.is_compiling():
        _kernels.install()
    return call(True, True, function, arguments, keywords)
