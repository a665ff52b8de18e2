"""Adds nodes to a graph, and answers questions about its symbolic sizes without adding guards."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx

from .. import _private

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

Size: TypeAlias = Any  # an int or a torch.SymInt
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# A symbolic size is known by its values under three assignments of the symbols: the example's, multiples of
# those, which keep every divisibility that a guard may have asked for, and those multiples plus one.
EXAMPLE, MULTIPLE, ODD = range(3)

_OPERATORS: dict[str, Any] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}


class UnfusableError(Exception):
    """Says why something stays as it is."""


def value_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def shape_of(node: fx.Node) -> tuple[Size, ...]:
    return tuple(node.meta["val"].shape)


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Those of an operator's call by name, with their defaults."""
    return {
        one.name: node.args[i] if i < len(node.args) else node.kwargs.get(one.name, one.default_value)
        for i, one in enumerate(_private.schema_of(node).arguments)
    }


def calls(graph: fx.Graph, *targets: Any) -> list[fx.Node]:
    return [node for node in graph.nodes if node.target in targets]


def ancestors(nodes: Iterable[fx.Node], passes: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """Those that can be reached from `nodes`, themselves included, over nodes that all pass."""
    pending, found = list(nodes), set()
    while pending:
        node = pending.pop()
        if node not in found and passes(node):
            found.add(node)
            pending += node.all_input_nodes
    return found


def is_static(*nodes: fx.Node) -> bool:
    return not any(isinstance(size, SYMBOLIC) for node in nodes for size in shape_of(node))


class Editor:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.anchor = graph.output_node()  # New nodes go before this one, and `finish` sorts them.
        self._made: dict[str, fx.Node] = {}
        self._sources: dict[Any, tuple[fx.Node, int | None]] = {}
        self._assignments: tuple[dict[Any, int], ...] = ({}, {}, {})
        self._values: dict[tuple[Any, int], Any] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = value_of(node)
            for dim, size in enumerate(value.shape) if isinstance(value, Tensor) else [(None, value)]:
                if isinstance(size, torch.SymInt):
                    self._bind(size.node, node, dim)

    def _bind(self, size: Any, node: fx.Node, dim: int | None) -> None:
        if not size.expr.is_Symbol or size.hint is None or size.expr in self._sources:
            return
        multiple = size.hint * (3 + 2 * len(self._sources))
        self._sources[size.expr] = node, dim
        for assignment, value in zip(self._assignments, (size.hint, multiple, multiple + 1), strict=True):
            assignment[size.expr] = value

    @property
    def probes(self) -> Sequence[int]:
        return (EXAMPLE, MULTIPLE, ODD) if self._sources else (EXAMPLE,)

    def at(self, value: Any, probe: int) -> Any:
        """A number, or a node or symbolic value that stands for one, under an assignment of the symbols."""
        value = value_of(value) if isinstance(value, fx.Node) else value
        if not isinstance(value, SYMBOLIC):
            return value
        key = value.node.expr, probe
        if key not in self._values:
            if not key[0].free_symbols <= self._sources.keys():
                raise UnfusableError("a size depends on data")
            self._values[key] = value.node.pytype(key[0].subs(self._assignments[probe]))
        return self._values[key]

    def probed(self, size: Size) -> tuple[int, int]:
        """Sizes that a reshape relates are equal if these are."""
        return self.at(size, EXAMPLE), self.at(size, MULTIPLE)

    def elements(self, shape: Iterable[Size]) -> tuple[int, int]:
        sizes = list(map(self.probed, shape))
        return math.prod(size[EXAMPLE] for size in sizes), math.prod(size[MULTIPLE] for size in sizes)

    def constant(self, value: Any) -> int:
        """The value of a size or of an argument that does not vary."""
        found = {self.at(value, probe) for probe in self.probes}
        if len(found) > 1:
            raise UnfusableError("it varies with the sizes")
        return int(found.pop())

    def size_node(self, size: Size) -> Any:
        return self._compute(size.node.expr) if isinstance(size, torch.SymInt) else size

    def _compute(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression in self._sources:
            node, dim = self._sources[expression]
            return node if dim is None else self.call(aten.sym_size.int, node, dim)
        function = _OPERATORS.get(type(expression).__name__)
        if function is None:
            raise UnfusableError(f"the size {expression} cannot be computed from the inputs")
        return functools.reduce(functools.partial(self.call, function), map(self._compute, expression.args))

    def add(self, target: Any, *arguments: Any, **keywords: Any) -> fx.Node:
        with _private.among_fake_tensors():
            value = target(*fx.map_arg(arguments, value_of), **fx.map_arg(keywords, value_of))
        with self.graph.inserting_before(self.anchor):
            node = self.graph.call_function(target, arguments, keywords)
        node.meta["val"] = value
        return node

    def call(self, target: Any, *arguments: Any) -> fx.Node:
        """As `add`, but equal calls share a node. Lists may hold symbolic sizes."""
        arguments = tuple([*map(self.size_node, one)] if isinstance(one, list) else one for one in arguments)
        key = repr((target, arguments))
        known = self._made.get(key)
        if known is None or known.args != arguments:  # An erased node has lost its arguments.
            known = self._made[key] = self.add(target, *arguments)
        return known

    def reshape(self, node: fx.Node, shape: Sequence[Size]) -> fx.Node:
        same = list(map(self.probed, shape)) == list(map(self.probed, shape_of(node)))
        return node if same else self.call(aten.reshape.default, node, list(shape))

    def permute(self, node: fx.Node, order: Sequence[int]) -> fx.Node:
        return node if list(order) == sorted(order) else self.call(aten.permute.default, node, list(order))

    def expand(self, node: fx.Node, shape: Sequence[Size]) -> fx.Node:
        same = list(map(is_one, shape)) == list(map(is_one, shape_of(node)))
        return node if same else self.call(aten.expand.default, node, list(shape))

    def cast(self, node: fx.Node, dtype: torch.dtype) -> fx.Node:
        same = value_of(node).dtype == dtype
        return node if same else self.call(prims.convert_element_type.default, node, dtype)

    def pin_strides(self, node: fx.Node, strides: Sequence[Size]) -> None:
        """Its users get it with these, whatever layout it is computed in."""
        self.anchor, users = node.next, list(node.users)
        pinned = self.call(_private.force_stride_order(), node, list(strides))
        for user in users:
            user.replace_input_with(node, pinned)

    def finish(self) -> None:
        """Sorts the nodes and drops the dead ones. The writes to the graph's inputs stay last."""
        _private.sort_topologically(self.graph)
        for node in self.graph.find_nodes(op="call_function", target=aten.copy_.default):
            if all(user.op == "output" for user in node.users):
                self.graph.output_node().prepend(node)
        self.anchor = self.graph.output_node()
        self.graph.eliminate_dead_code()
