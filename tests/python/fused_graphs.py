"""Runs the back end's pass without Inductor's code generation, which would take seconds for each graph."""

import torch
from convjit.torch._backend.operators import FUSED, WEIGHT_GRADIENT, parse
from convjit.torch._backend.rewrite import rewrite
from convjit.torch._backend.saved import steer_saving
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import detect_fake_mode
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.virtualized import V
from torch.fx.passes.fake_tensor_prop import FakeTensorProp


class Rewritten:
    """A compiled function that keeps its rewritten graphs, and interprets them."""

    def __init__(self, function, dynamic=False):
        torch._dynamo.reset()
        self.graphs = []
        backend = aot_autograd(
            fw_compiler=self.compile,
            partition_fn=self.partition,
            decompositions=select_decomp_table(),
            keep_inference_input_mutations=True,
        )
        self.function = torch.compile(function, backend=backend, dynamic=dynamic)

    def __call__(self, *arguments):
        return self.function(*arguments)

    def partition(self, module, inputs, **options):
        with V.set_fake_mode(detect_fake_mode(inputs)), torch.no_grad():
            steer_saving(module.graph)
        module.recompile()
        return min_cut_rematerialization_partition(module, inputs, **options)

    def compile(self, module, inputs):
        view_to_reshape(module)
        values = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        with V.set_fake_mode(detect_fake_mode(inputs)), torch.no_grad():
            FakeTensorProp(module, V.fake_mode).propagate_dont_convert_inputs(*values)
            rewrite(module.graph)
        module.graph.lint()
        module.recompile()
        self.graphs.append(module.graph)

        def run(arguments):
            return module(*arguments)

        run._boxed_call = True
        return run

    def nodes(self):
        return [node for graph in self.graphs for node in graph.nodes if node.op == "call_function"]

    @property
    def fusions(self):
        return [parse(node.args[0]) for node in self.nodes() if node.target is FUSED]

    @property
    def weight_gradients(self):
        return [parse(node.args[0]) for node in self.nodes() if node.target is WEIGHT_GRADIENT]

    @property
    def segments(self):
        return [len(node.args[1]) for node in self.nodes() if node.target is FUSED]

    def saved(self, elements):
        """How many tensors of at least so many elements the forward graph hands to the backward one."""
        inputs = self.graphs[-1].find_nodes(op="placeholder")
        values = [node.meta["val"] for node in inputs if not node.name.startswith("tangents")]
        return sum(
            isinstance(one, torch.Tensor) and one.numel() >= elements and len(one) <= 2 for one in values
        )

    def passes(self, elements):
        """The operators left to Inductor that write or read at least so many elements."""

        def is_large(node):
            return isinstance(node.meta.get("val"), torch.Tensor) and node.meta["val"].numel() >= elements

        return [
            node.target.overloadpacket.__name__
            for node in self.nodes()
            if getattr(node.target, "namespace", "") in ("aten", "prims") and not node.target.is_view
            if any(map(is_large, (node, *node.all_input_nodes)))
        ]
