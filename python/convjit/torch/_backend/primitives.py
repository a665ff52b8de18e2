"""ATen's pointwise operators as terms, and the tracing of a node back to the tensors that it is made of."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from .editor import UnfusableError, arguments_of, aten, prims, shape_of, value_of
from .frames import VIEWS, Frame
from .terms import Algebra, Term, fits

Rule = Callable[..., Term]  # of an Algebra and the operator's arguments, with terms for tensors and numbers


def _function(name: str) -> Rule:
    return lambda m, *operands: m.call(name, *operands)


def _comparison(name: str, swapped: bool = False) -> Rule:
    return lambda m, a, b: m.compare(name, b, a) if swapped else m.compare(name, a, b)


def _power(m: Algebra, x: Term, exponent: Term) -> Term:
    named = {2.0: "square", 0.5: "sqrt", -0.5: "rsqrt"}.get(exponent.value)
    return m.call(named, x) if named else m.call("pow", x, details=f",{exponent.value!r}")


def _log1p(m: Algebra, x: Term) -> Term:
    if x.function != "exp":
        raise UnfusableError("formulas have log1p only as part of softplus")
    return m.call("softplus", x.operands[0])


def _expm1(m: Algebra, x: Term) -> Term:
    above = m.call("*", m.negate(m.call("elu", m.negate(x))), m.call("exp", x))
    return m.call("where", m.call("<", x, m.number(0)), m.call("elu", x), above)


def _clamp(m: Algebra, x: Term, low: Term | None, high: Term | None) -> Term:
    x = x if low is None else m.call("maximum", x, low)
    return x if high is None else m.call("minimum", x, high)


def _unchanged(_m: Algebra, x: Term, *_: Any) -> Term:
    return x


_FUNCTIONS = "abs sqrt rsqrt round floor exp log tanh sigmoid erf sin cos relu minimum maximum".split()  # noqa: SIM905
_COMPARISONS = {
    "lt": _comparison("<"),
    "le": _comparison("<="),
    "gt": _comparison("<", swapped=True),
    "ge": _comparison("<=", swapped=True),
    "eq": _comparison("=="),
    "ne": _comparison("!="),
}
# They change no value, unless a conversion narrows it.
COPIES = {prims.convert_element_type.default, aten.clone.default, aten.alias.default}
RULES: dict[Any, Rule] = {
    **dict.fromkeys(COPIES, _unchanged),
    **{getattr(aten, name).default: _function(name) for name in _FUNCTIONS},
    **{getattr(aten, name).Tensor: rule for name, rule in _COMPARISONS.items()},
    **{getattr(aten, name).Scalar: rule for name, rule in _COMPARISONS.items()},
    **dict.fromkeys(
        (aten.add.Tensor, aten.add.Scalar), lambda m, a, b, alpha: m.add(a, m.multiply(b, alpha))
    ),
    **dict.fromkeys(
        (aten.sub.Tensor, aten.sub.Scalar), lambda m, a, b, alpha: m.subtract(a, m.multiply(b, alpha))
    ),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), Algebra.multiply),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar, aten.true_divide.Tensor), Algebra.divide),
    **dict.fromkeys((aten.clamp_min.default, aten.clamp_min.Tensor), _function("maximum")),
    **dict.fromkeys((aten.clamp_max.default, aten.clamp_max.Tensor), _function("minimum")),
    aten.clamp.default: _clamp,
    aten.neg.default: Algebra.negate,
    aten.reciprocal.default: lambda m, x: m.divide(m.number(1), x),
    aten.pow.Tensor_Scalar: _power,
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.where.self: _function("where"),
}
REDUCTIONS = {
    aten.sum.dim_IntList: ("sum",),
    aten.sum.default: ("sum",),
    aten.mean.dim: ("mean",),
    aten.mean.default: ("mean",),
    aten.var.correction: ("var",),
    aten.var_mean.correction: ("var", "mean"),
}
_FILLS = {aten.full.default: "fill_value", aten.scalar_tensor.default: "s"}


def fill_of(node: fx.Node) -> float | None:
    """The number that all the elements of a floating-point constant are."""
    fill = arguments_of(node)[_FILLS[node.target]] if node.target in _FILLS else None
    return fill if isinstance(fill, (int, float)) and value_of(node).is_floating_point() else None


def is_pointwise(node: fx.Node) -> bool:
    return node.target in RULES or torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_free(node: fx.Node, algebra: Algebra) -> bool:
    """Whether it only views its operand, copies it, or widens it from the convolution's type."""
    if node.target not in COPIES:
        return node.target in VIEWS
    source = value_of(node.all_input_nodes[0]).dtype
    return holds_values(node, algebra) and source in (algebra.dtype, value_of(node).dtype)


def holds_values(node: fx.Node, algebra: Algebra) -> bool:
    return value_of(node).dtype in (algebra.dtype, algebra.real)


class Tracer:
    """Turns nodes into terms over one Space. A subclass says where a term ends and a tensor is read."""

    def __init__(self, algebra: Algebra, device: torch.device) -> None:
        self.algebra = algebra
        self.space = algebra.space
        self.device = device

    def full(self, node: fx.Node, frame: Frame) -> Term:
        """For a node that does not broadcast."""
        raise NotImplementedError

    def read(self, node: fx.Node, frame: Frame) -> Term:
        dtype = value_of(node).dtype
        if value_of(node).device != self.device:
            raise UnfusableError(f"{node.name} is on another device")
        if dtype not in (torch.bool, torch.float16, torch.bfloat16, torch.float32, self.algebra.real):
            raise UnfusableError(f"{node.name} has type {dtype}")
        return self.algebra.tensor(self.space.to_axes(node, frame))

    def operand(self, argument: Any, frame: Frame) -> Any:
        if isinstance(argument, fx.Node) and fill_of(argument) is not None:
            argument = fill_of(argument)
        if isinstance(argument, (int, float)):
            if math.isnan(argument):
                raise UnfusableError("a number is NaN")
            return self.algebra.number(argument)
        if not isinstance(argument, fx.Node):
            return argument
        if not isinstance(value_of(argument), Tensor):
            raise UnfusableError("a number varies with the sizes")
        if argument.target is aten.expand.default:
            return self.operand(argument.args[0], frame)
        if self.space.is_full(argument):
            return self.full(argument, frame[len(frame) - len(shape_of(argument)) :])
        widens = argument.target in COPIES and is_free(argument, self.algebra)
        return self.read(argument.all_input_nodes[0] if widens else argument, frame)

    def compute(self, node: fx.Node, frame: Frame) -> Term:
        """Applies the node's own operator to the terms of its operands."""
        if node.target in VIEWS:
            return self.full(node.all_input_nodes[0], self.space.before(node, frame))
        if node.target not in RULES:
            raise UnfusableError("formulas have no such function")
        compares = value_of(node).dtype == torch.bool and RULES[node.target] in _COMPARISONS.values()
        if not compares and not holds_values(node, self.algebra):
            raise UnfusableError(f"it has type {value_of(node).dtype}")
        term = RULES[node.target](
            self.algebra, *(self.operand(one, frame) for one in arguments_of(node).values())
        )
        if not term.is_full:
            raise UnfusableError("all its operands broadcast")
        if not fits(term.parts):
            raise UnfusableError("the formula would be too large")
        return term
