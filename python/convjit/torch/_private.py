"""Every private name of PyTorch's that the package uses, and the differences between its versions."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as _modules
from torch.nn.modules.conv import _ConvNd
from torch.utils import _pytree
from torch.utils.checkpoint import CheckpointPolicy

Function = TypeVar("Function", bound=Callable[..., Any])

_C: Any = torch._C

# Tensors and kernels

wrap_tensor = _C._wrap_tensor_impl
unwrap_tensor = _C.TensorBase._cdata.__get__
without_torch_function = _C.DisableTorchFunction
leaves = _pytree.tree_leaves


def own_kernel(operator: Any) -> Callable[..., Any]:
    """PyTorch's kernel for all devices, which stays in place beneath those for the CPU and CUDA."""
    return functools.partial(operator._op_dk, _C.DispatchKey.CompositeExplicitAutograd)


def schema_arguments(operator: Any) -> str:
    return "(" + str(operator._schema).partition("(")[2]


def gives_channels_last(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Sequence[Any]) -> bool:
    """Whether PyTorch's kernel would give channels-last results. It raises PyTorch's error for bad shapes."""
    backend = _C._select_conv_backend(x, weight, bias, *geometry, None)
    if x.dim() == 3:  # PyTorch runs this as a dense image of one row
        x, weight = x.contiguous().unsqueeze(2), weight.unsqueeze(2)
    return bool(_C._conv_determine_backend_memory_format(x, weight, backend) != torch.contiguous_format)


# Where the setting is per operator, the older one raises an error once they differ.
_precision_of = getattr(_C, "_get_fp32_precision_getter", None)


def allows_tf32() -> bool:
    return bool(_precision_of("cuda", "conv") == "tf32" if _precision_of else _C._get_cudnn_allow_tf32())


# Autograd

running_node = _C._current_autograd_node
next_node_number: Callable[[], int] = _C._autograd._get_sequence_nr  # counts the nodes that a thread makes
ConvolutionNode = _C._functions.ConvolutionBackward0


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def is_compiled_node(node: Any) -> bool:
    return type(node).__name__ == "CompiledFunctionBackward"


# torch.compile and torch.export. Importing Dynamo takes seconds, so it is used only once it is loaded.

_frames = _C._dynamo.eval_frame
set_frame_hook = _frames.set_eval_frame


def never_a_graph_of_its_own(function: Function) -> Function:
    """Dynamo still follows calls into it, as it does for PyTorch's own module code."""
    if hasattr(_frames, "set_code_exec_strategy"):
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
    return function


def run_while_tracing(function: Function) -> Function:
    """torch.compiler.assume_constant_result, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return never_a_graph_of_its_own(function)


def graph_being_traced() -> fx.Graph | None:
    from torch._dynamo.symbolic_convert import tls
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if (mode := get_proxy_mode()) is not None:
        return mode.tracer.graph
    translator = getattr(tls, "current_tx", None)
    return None if translator is None else translator.output.graph


def wrap_compiled_graphs(wrapper_for: Callable[[fx.GraphModule], Callable[[Any], Any]]) -> None:
    """`wrapper_for` sees each of Dynamo's graphs before any back end does. The function that it returns gets
    what the back end made, and returns what is to be called."""
    from torch._dynamo.output_graph import OutputGraph

    compile_graph = OutputGraph.call_user_compiler

    @functools.wraps(compile_graph)
    def compile_and_wrap(self: Any, module: fx.GraphModule, *others: Any, **keywords: Any) -> Any:
        return wrapper_for(module)(compile_graph(self, module, *others, **keywords))

    OutputGraph.call_user_compiler = compile_and_wrap  # type: ignore[method-assign, assignment]


@contextlib.contextmanager
def without_compilation() -> Iterator[None]:
    loaded = "torch._dynamo" in sys.modules
    with torch.compiler.set_stance("force_eager") if loaded else contextlib.nullcontext():
        yield


# Inductor, which is loaded only once the back end is used.


def compile_with_inductor(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None,
    options: dict[str, Any],
    passes: Sequence[Callable[[fx.Graph], None]],
    identity: str | None,
) -> Any:
    """`passes` edit each joint graph and each ATen graph, after any of the user's. `identity` enters the key
    of Inductor's caches, and None turns them off."""
    import torch._inductor
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Passes(CustomGraphPass):
        def __init__(self, theirs: Any, ours: Callable[[fx.Graph], None]) -> None:
            self.theirs, self.ours = theirs if isinstance(theirs, (list, tuple)) else [theirs], ours

        def __call__(self, graph: fx.Graph) -> None:
            for one in (*self.theirs, self.ours):
                one(graph)

        def uuid(self) -> Any:
            parts = [
                identity,
                *(one.uuid() if isinstance(one, CustomGraphPass) else None for one in self.theirs),
            ]
            return None if None in parts else tuple(parts)

    patches = dict(torch._inductor.list_mode_options(mode)) if mode else {}
    # Freezing would otherwise give a CPU's convolutions to oneDNN before the pass sees them.
    patches["cpp.weight_prepack"] = False
    patches.update({key.replace("-", "_"): value for key, value in options.items()})
    for slot, ours in zip(("joint_custom_post_pass", "post_grad_custom_pre_pass"), passes, strict=True):
        patches[slot] = Passes(patches.get(slot, getattr(torch._inductor.config, slot)) or [], ours)
    return torch._inductor.compile(module, list(inputs), patches)


def has_frozen_parameters(graph: fx.Graph) -> bool:
    return getattr(graph.owning_module, "_has_frozen_params", False)


def is_frozen(tensor: Tensor) -> bool:
    """Whether Inductor's freezing has made it a constant of any graph. Others may still change it."""
    return getattr(tensor, "_is_frozen_param", False)


def is_tangent(node: fx.Node) -> bool:
    """Whether it is the gradient of an output, in a joint graph."""
    return node.op == "placeholder" and "tangents" in str(node.target)


def prefer_to_recompute(nodes: Iterable[fx.Node]) -> None:
    """What activation checkpointing has said of a node still holds."""
    for node in nodes:
        node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)


def prefer_to_save(node: fx.Node) -> None:
    node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def has_memory_budget() -> bool:
    from torch._functorch import config

    return bool(config.activation_memory_budget < 1)


def is_dense(tensor: Tensor) -> bool:
    return bool(torch.ops.aten.is_non_overlapping_and_dense(tensor))


def ask_inductor_for_channels_last(operator: Any, places: Callable[[fx.Node], Sequence[fx.Node]]) -> None:
    """Of the arguments of a call of `operator`, those that `places` names are to be laid out so."""
    from torch._inductor import ir, lowering

    def constrain(node: fx.Node, *arguments: Any, **keywords: Any) -> Any:
        wanted = places(node)

        def lay_out(source: Any, value: Any) -> Any:
            if not any(source is one for one in wanted):
                return value
            rank = len(value.get_size())
            return ir.ExternKernel.require_stride_order(value, [rank - 1, 0, *range(rank - 2, 0, -1)])

        laid_out = [
            list(map(lay_out, source, value)) if isinstance(source, (list, tuple)) else lay_out(source, value)
            for source, value in zip(node.args, arguments, strict=False)
        ]
        return tuple(laid_out), keywords

    lowering.make_fallback(operator, layout_constraint=constrain, warn=False)


def force_stride_order() -> Any:
    from torch._inductor import inductor_prims

    return inductor_prims.force_stride_order


def sort_topologically(graph: fx.Graph) -> None:
    from torch._inductor.pattern_matcher import stable_topological_sort

    stable_topological_sort(graph)


@contextlib.contextmanager
def among_fake_tensors() -> Iterator[None]:
    from torch._dispatch.python import enable_python_dispatcher
    from torch._inductor.virtualized import V

    with V.fake_mode, enable_python_dispatcher():
        yield


def among_real_tensors() -> contextlib.AbstractContextManager[Any]:
    from torch._subclasses.fake_tensor import unset_fake_temporarily

    return unset_fake_temporarily()


metadata_assertion = torch.ops.aten._assert_tensor_metadata.default


def schema_of(node: fx.Node) -> Any:
    return getattr(node.target, "_schema", None)


# Modules

ConvolutionLayer = _ConvNd


def _has_hooks(layer: nn.Module) -> bool:
    return bool(
        layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_backward_pre_hooks
        or _modules._global_backward_hooks
    )


@never_a_graph_of_its_own
def call_module(layer: _ConvNd, *arguments: Any, **keywords: Any) -> Any:
    # Dynamo takes this short cut for other modules. The long way would double the time of its guards.
    if is_dynamo_compiling() and not _has_hooks(layer):
        return layer.forward(*arguments, **keywords)
    return super(_ConvNd, layer).__call__(*arguments, **keywords)


def wrap_layer_calls(call: Callable[..., Any]) -> None:
    """Makes each call of a convolution layer go through `call`, which must end in `call_module`. Unlike a
    hook or a `forward` on the instance, this is invisible to whatever copies, scripts or rewrites a layer."""
    _ConvNd.__call__ = call  # type: ignore[method-assign]
    # Code that was compiled before has no guard on this, and would be reused for converted layers.
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset_code_caches()


def uncompiled(model: nn.Module) -> nn.Module | None:
    return getattr(model, "_orig_mod", None)
