"""The terms of a formula, simplified as they are built, and their text.

Arithmetic on tensors that broadcast is moved out of the formula and into the graph, where it is done once for
each of their few elements. A batch norm's four tensors so become one scale and one shift.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx

from .editor import aten, is_one, shape_of
from .frames import Space

# These stay well within the library's limits, and within a thread's registers.
MOST_TERMS = 96
MOST_TENSORS = 12


class Term:
    """A function of other terms, or a leaf: "x", a "number", or a "tensor" over the axes of a Space."""

    def __init__(self, function: str, operands: tuple["Term", ...], value: Any, is_full: bool) -> None:
        self.function = function
        self.operands = operands
        self.value = value  # of a leaf, or the text of further arguments
        self.is_full = is_full  # It has an element for each of the tensor's.
        self.parts: frozenset[Term] = frozenset([self]).union(*(one.parts for one in operands))

    @property
    def is_factor(self) -> bool:
        return self.function in ("number", "tensor") and not self.is_full

    def is_number(self, value: float) -> bool:
        return self.function == "number" and self.value == value

    def full_leaves(self) -> list["Term"]:
        return [part for part in self.parts if part.is_full and not part.operands]


def fits(parts: frozenset[Term]) -> bool:
    return len(parts) <= MOST_TERMS and sum(part.function == "tensor" for part in parts) <= MOST_TENSORS


class Algebra:
    """Makes terms. Equal ones are the same object."""

    def __init__(self, space: Space, dtype: torch.dtype) -> None:
        self.space = space
        self.dtype = dtype  # of the convolution
        self.real = torch.float64 if dtype == torch.float64 else torch.float32
        self._terms: dict[Any, Term] = {}

    def _make(self, function: str, operands: tuple[Term, ...], value: Any, is_full: bool) -> Term:
        key = function, operands, repr(value)
        if key not in self._terms:
            self._terms[key] = Term(function, operands, value, is_full)
        return self._terms[key]

    def element(self, value: Any = None) -> Term:
        return self._make("x", (), value, True)

    def number(self, value: float) -> Term:
        return self._make("number", (), float(value), False)

    def tensor(self, node: fx.Node) -> Term:
        return self._make("tensor", (), node, self.space.is_full(node))

    def call(self, function: str, *operands: Term, details: str = "") -> Term:
        return self._make(function, operands, details, any(one.is_full for one in operands))

    def _varying_axes(self, factor: Term) -> set[int]:
        shape = shape_of(factor.value) if factor.function == "tensor" else ()
        return {axis for axis, size in enumerate(shape) if not is_one(size)}

    def _merges(self, a: Term, b: Term) -> bool:
        """Whether both broadcast, and a tensor of their product would be no larger than one for each sample
        and channel, or than one of them."""
        first, second = self._varying_axes(a), self._varying_axes(b)
        return (
            a.is_factor and b.is_factor and (first | second <= {0, 1} or first <= second or second <= first)
        )

    def _joins(self, a: Term, b: Term) -> bool:
        """Whether `b` should join the factor that `a` ends in. A number would make a new tensor of that, and
        an activation often needs the old one too."""
        factor = a.operands[1]
        return self._merges(factor, b) and (b.function == "tensor" or factor.function == "number")

    def _real(self, factor: Term) -> Any:
        return (
            factor.value if factor.function == "number" else self.space.editor.cast(factor.value, self.real)
        )

    def _merged(self, function: Any, overload: Any, a: Term, b: Term) -> Term:
        if a.function == "number":
            a, b = b, a
        if a.function == "number":
            return self.number(function(a.value, b.value))
        return self.tensor(self.space.editor.call(overload, self._real(a), self._real(b)))

    def add(self, a: Term, b: Term) -> Term:
        if a.is_factor:
            a, b = b, a
        if b.is_number(0):
            return a
        if self._merges(a, b):
            return self._merged(operator.add, aten.add.Tensor, a, b)
        if a.function == "+" and self._joins(a, b):
            return self.add(a.operands[0], self.add(a.operands[1], b))
        return self.call("+", a, b)

    def subtract(self, a: Term, b: Term) -> Term:
        return self.add(a, self.multiply(b, self.number(-1))) if b.is_factor else self.call("-", a, b)

    def multiply(self, a: Term, b: Term) -> Term:
        if a.is_factor:
            a, b = b, a
        if b.is_number(1):
            return a
        if self._merges(a, b):
            return self._merged(operator.mul, aten.mul.Tensor, a, b)
        if a.function == "*" and self._joins(a, b):
            return self.multiply(a.operands[0], self.multiply(a.operands[1], b))
        # x * scale - mean * scale cancels, which matters unless x has far fewer bits than the arithmetic.
        if a.function == "+" and self.dtype != self.real and b.function == "tensor" and self._joins(a, b):
            return self.add(*(self.multiply(one, b) for one in a.operands))
        return self.call("*", a, b)

    def divide(self, a: Term, b: Term) -> Term:
        if b.function == "number" and b.value != 0:
            return self.multiply(a, self.number(1 / b.value))
        if b.function == "tensor" and b.is_factor:
            return self.multiply(
                a, self.tensor(self.space.editor.call(aten.reciprocal.default, self._real(b)))
            )
        if b.function == "+" and b.operands[1].is_number(1) and b.operands[0].function == "exp":
            return self.multiply(a, self.call("sigmoid", self.negate(b.operands[0].operands[0])))
        return self.call("/", a, b)

    def compare(self, function: str, a: Term, b: Term) -> Term:
        """The gradients of ReLU and leaky ReLU test their results, which have the signs of their inputs."""
        if function == "<=" and b.is_number(0) and a.function == "relu":
            a = a.operands[0]
        if function == "<" and a.is_number(0) and b.function == "where":
            test, x, other = b.operands
            scales = (
                other.function == "*" and other.operands[0] is x and other.operands[1].function == "number"
            )
            if test is self.call("<", a, x) and scales and other.operands[1].value >= 0:
                return test
        return self.call(function, a, b)

    def negate(self, a: Term) -> Term:
        return a.operands[0] if a.function == "-" and len(a.operands) == 1 else self.call("-", a)


def text_of(values: Iterable[Term]) -> tuple[str, list[fx.Node]]:
    """The formula, and its tensors from t0 on."""
    names: dict[Term, str] = {}
    lines: list[str] = []
    tensors: list[fx.Node] = []

    def spell(term: Term, operands: Sequence[str]) -> str:
        if term.function[0].isalpha():
            return f"{term.function}({','.join(operands)}{term.value})"
        return term.function.join(operands) if len(operands) == 2 else term.function + operands[0]

    def name(term: Term) -> str:
        if term in names:
            return names[term]
        if term.function == "tensor":
            tensors.append(term.value)
            names[term] = f"t{len(tensors) - 1}"
        elif term.operands:
            text = spell(term, [name(one) for one in term.operands])
            names[term] = f"v{len(lines)}"
            lines.append(f"{names[term]}={text};")
        else:
            names[term] = "x" if term.function == "x" else f"({term.value!r})"
        return names[term]

    last = ",".join([name(value) for value in values])
    return "".join(lines) + last, tensors
