"""Replaces each convolution by convjit's operator, which also does the pointwise work and sums after it.

A node may join only the region of the last convolution that it depends on, and its other operands must not
depend on that one. Regions are then disjoint, and replacing them makes no cycle.
"""

import contextlib
import operator
from collections import defaultdict
from typing import Any, NamedTuple

from torch import Tensor, fx

from ..._geometry import Geometry
from .editor import Editor, UnfusableError, arguments_of, aten, calls, shape_of, value_of
from .frames import VIEWS, Frame, Space
from .layers import STORED_INPUT, geometry_of, nodes_for_convolutions, report, takes_as_input
from .operators import FUSED, OPERATORS, Fusion, result_like, views_an_input
from .primitives import REDUCTIONS, RULES, Tracer, holds_values, is_free, is_pointwise
from .terms import Algebra, Term, fits, text_of

_MOST_RESULTS = 8


class _Value(NamedTuple):
    """What a node of a region is."""

    term: Term
    frame: Frame
    axes: tuple[int, ...] = ()  # that it reduces over
    groups: int = 0


class _Ancestry:
    """The last convolution that each node depends on, counted from 1."""

    def __init__(self, graph: fx.Graph) -> None:
        self.numbers: dict[fx.Node, int] = {}
        self.followers: dict[int, list[fx.Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.target is aten.convolution.default:
                self.numbers[node] = 1 + max(self.followers, default=0)
            self.followers[self[node]].append(node)

    def __getitem__(self, node: fx.Node) -> int:
        if node not in self.numbers:
            self.numbers[node] = max((self[one] for one in node.all_input_nodes), default=0)
        return self.numbers[node]


class _Region(Tracer):
    def __init__(
        self, editor: Editor, convolution: fx.Node, ancestry: _Ancestry, inputs: set[fx.Node]
    ) -> None:
        result = value_of(convolution)
        super().__init__(Algebra(Space(editor, result.shape), result.dtype), result.device)
        self.editor = editor
        self.convolution = convolution
        self.ancestry = ancestry
        self.inputs = inputs  # the nodes that only lead to the inputs of convolutions
        self.values = {convolution: _Value(self.algebra.element(), self.space.frame)}
        self.sums: dict[fx.Node, dict[fx.Node, _Value]] = {}  # by reduction, the nodes of its results
        self.refusals: list[str] = []
        self._outside: dict[tuple[fx.Node, Frame], Term] = {}

    def full(self, node: fx.Node, frame: Frame) -> Term:
        if node in self.values:
            if self.values[node].frame != frame:
                raise UnfusableError("it combines different elements")
            return self.values[node].term
        if (node, frame) not in self._outside:
            self._outside[node, frame] = self._from_outside(node, frame)
        return self._outside[node, frame]

    def _from_outside(self, node: fx.Node, frame: Frame) -> Term:
        """A function of one tensor is computed again, so that Inductor need not store it."""
        is_unstored = (
            is_free(node, self.algebra) or value_of(node).dtype != self.algebra.dtype or len(node.users) == 1
        )
        with contextlib.suppress(UnfusableError):
            leaves = (term := self.compute(node, frame)).full_leaves()
            if len(leaves) == 1 and (is_unstored or views_an_input(leaves[0].value)):
                return term
        return self.read(node, frame)

    def grow(self, most: int) -> None:
        for node in self.ancestry.followers[self.ancestry[self.convolution]][1:]:
            sources = [one for one in node.all_input_nodes if one in self.values]
            if sources and node.op == "call_function" and len(self.values) + len(self.sums) < most:
                try:
                    self._take(node, self.values[sources[0]])
                except UnfusableError as reason:
                    if node not in self.inputs and node.target not in OPERATORS:
                        self.refusals.append(f"{node.name} ({reason})")

    def _take(self, node: fx.Node, source: _Value) -> None:
        own = self.ancestry[node]
        if any(one not in self.values and self.ancestry[one] == own for one in node.all_input_nodes):
            raise UnfusableError("it waits for other work on the result")
        if node.target in REDUCTIONS:
            self.sums[node] = self._reduce(node, source)
        elif node.target in VIEWS:
            self.values[node] = _Value(source.term, self.space.after(node, source.frame))
        elif node.target not in RULES or not self.space.is_full(node):
            raise UnfusableError("formulas have no such function of one element")
        else:
            frame = ((),) * (len(shape_of(node)) - len(source.frame)) + source.frame
            self.values[node] = _Value(self.compute(node, frame), frame)

    def _reduce(self, node: fx.Node, source: _Value) -> dict[fx.Node, _Value]:
        given, functions = arguments_of(node), REDUCTIONS[node.target]
        parts: Any = {node: 0} if len(functions) == 1 else {user: user.args[1] for user in node.users}
        if not all(holds_values(one, self.algebra) for one in parts):
            raise UnfusableError("it has another type")
        dims = given.get("dim") or range(len(source.frame))
        axes, groups, frame = self.space.reduction(source.frame, dims)
        keeps_pixels = any(
            axis not in axes and self.space.frame[axis] for axis in range(2, len(self.space.frame))
        )
        if keeps_pixels and not self._serves_convolutions(node):
            raise UnfusableError("Inductor needs a pass over each pixel's channels anyway")
        details = "".join(f",{axis}" for axis in axes) + (f",groups={groups}" if groups else "")
        terms = [self.algebra.call(name, source.term, details=details) for name in functions]
        if (correction := given.get("correction", 0)) != 0:
            count = 1
            for dim in dims:
                count *= self.editor.constant(shape_of(node.all_input_nodes[0])[dim])
            correction = 1 if correction is None else correction
            if correction % 1 != 0 or count <= (correction := self.editor.constant(correction)):
                raise UnfusableError("its correction is no whole number below its count")
            terms[0] = self.algebra.multiply(terms[0], self.algebra.number(count / (count - correction)))
        return {part: _Value(terms[number], frame, axes, groups) for part, number in parts.items()}

    def _serves_convolutions(self, reduction: fx.Node) -> bool:
        pending, seen = [reduction], set()
        while pending:
            node = pending.pop()
            if node in self.inputs or node in seen:
                continue
            if node.op == "output" or (isinstance(value_of(node), Tensor) and self.space.is_full(node)):
                return False
            seen.add(node)
            pending += node.users
        return True

    def _can_wait(self, uses: list[tuple[fx.Node, fx.Node]]) -> bool:
        """Whether the users would compute a value on their way, at no cost in memory."""
        own = self.ancestry[self.convolution]
        return all(user in self.inputs or takes_as_input(user, used) for used, user in uses) or all(
            self.ancestry[user] == own and (is_pointwise(user) or user.target in REDUCTIONS)
            for _, user in uses
        )

    def _sources(self, node: fx.Node) -> list[fx.Node]:
        return [one for one in node.all_input_nodes if one in self.values]

    def _reads_outside(self, node: fx.Node) -> bool:
        tensors = [one for one in node.all_input_nodes if isinstance(value_of(one), Tensor)]
        return any(one not in self.values and self.space.is_full(one) for one in tensors)

    def stored(self) -> list[fx.Node]:
        """The fewest and narrowest nodes from which the rest of the graph gets what it needs."""
        uses = {
            node: [(node, user) for user in node.users if user not in self.values and user not in self.sums]
            for node in self.values
        }
        stored = []
        for node in reversed(self.values):
            sources, dtype = self._sources(node), value_of(node).dtype
            if not uses[node]:
                continue
            if is_free(node, self.algebra) and dtype == value_of(sources[0]).dtype:
                uses[sources[0]] += uses[node]
            elif dtype != self.algebra.dtype and (
                dtype != self.algebra.real or (self._can_wait(uses[node]) and not self._reads_outside(node))
            ):
                for source in sources:
                    uses[source].append((source, node))
            else:
                stored.append(node)
        # Each node's full-size origins, among the stored nodes and those that cannot be computed from them.
        origins: dict[fx.Node, set[fx.Node]] = {}
        kept: list[fx.Node] = []
        for node in self.values:
            origins[node] = set().union(*(origins[one] for one in self._sources(node)))
            if node is self.convolution or self._reads_outside(node):
                origins[node].add(node)
            if node in stored and not (
                len(origins[node]) == 1 and origins[node] <= {*kept} and self._can_wait(uses[node])
            ):
                kept.append(node)
                origins[node] = {node}
        return sorted(kept, key=lambda node: value_of(node).dtype != self.algebra.dtype)

    def results(self) -> dict[fx.Node, _Value]:
        results = {node: self.values[node] for node in self.stored()}
        for parts in self.sums.values():
            results |= parts
        return results

    def replace(self, geometry: Geometry, results: dict[fx.Node, _Value]) -> None:
        editor, given = self.editor, arguments_of(self.convolution)
        kinds = {
            node: (value.term, result_like(node, value.axes, value.groups)) for node, value in results.items()
        }
        distinct = list(dict.fromkeys(kinds.values()))
        text, tensors = text_of(term for term, _ in distinct)
        fusion = Fusion(geometry, tuple(result for _, result in distinct), "" if text == "x" else text)
        fused = editor.add(FUSED, fusion.text, [given["input"]], given["weight"], given["bias"], tensors)
        fused.meta.update(
            {
                key: value
                for key, value in self.convolution.meta.items()
                if key in ("stack_trace", STORED_INPUT)
            }
        )
        fused.meta["convjit"] = self.convolution.name, self.refusals
        self.ancestry.numbers[fused] = self.ancestry[self.convolution]
        taken = set()
        for node, value in results.items():
            result = editor.call(operator.getitem, fused, distinct.index(kinds[node]))
            # Tensors that were apart must not come to share memory.
            result = editor.add(aten.clone.default, result) if result in taken else result
            taken.add(result)
            node.replace_all_uses_with(self.space.from_axes(result, value.frame, shape_of(node)))


def fuse_epilogues(editor: Editor) -> None:
    ancestry, inputs = _Ancestry(editor.graph), nodes_for_convolutions(editor.graph)
    for node in calls(editor.graph, aten.convolution.default):
        editor.anchor = node
        try:
            geometry = geometry_of(editor, node)
        except UnfusableError as reason:
            report(node.name, f"stays with PyTorch: {reason}")
            continue
        most = len(ancestry.followers[ancestry[node]])
        while True:
            region = _Region(editor, node, ancestry, inputs)
            region.grow(most)
            results = region.results()
            if len(results) <= _MOST_RESULTS and fits(
                frozenset().union(*(one.term.parts for one in results.values()))
            ):
                break
            most = (len(region.values) + len(region.sums)) * 3 // 4
        if results:
            region.replace(geometry, results)
