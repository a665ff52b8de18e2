"""The functions for `before` and `after` of `convjit.conv`, and `apply` for a formula without a convolution.

    from convjit import formula as f

    y, total = convjit.conv(x, w, before=lambda x: f.silu(x * a + b), after=lambda y: (y, f.sum(y, (2, 3))))

Each function takes a symbolic value. Such values also have Python's arithmetic and comparisons, and combine
with numbers and with arrays, which broadcast as in NumPy.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ._call import Options, run
from ._values import Value, call, cast, reduce

__all__ = [
    "abs", "apply", "cast", "clip", "cos", "elu", "erf", "exp", "floor", "gelu", "gelu_tanh", "leaky_relu",
    "log", "maximum", "mean", "minimum", "mish", "relu", "round", "rsqrt", "sigmoid", "silu", "sin",
    "softplus", "sqrt", "square", "sum", "tanh", "var", "where",
]  # fmt: skip

_Axes = int | Sequence[int] | None


def _unary(name: str) -> Callable[[Any], Value]:
    def function(x: Any) -> Value:
        return call(name, x)

    function.__name__ = function.__qualname__ = name
    return function


abs = _unary("abs")
square = _unary("square")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
round = _unary("round")
floor = _unary("floor")
exp = _unary("exp")
log = _unary("log")
tanh = _unary("tanh")
sigmoid = _unary("sigmoid")
softplus = _unary("softplus")
erf = _unary("erf")
sin = _unary("sin")
cos = _unary("cos")
relu = _unary("relu")
elu = _unary("elu")
silu = _unary("silu")
mish = _unary("mish")
gelu = _unary("gelu")
gelu_tanh = _unary("gelu_tanh")


def minimum(a: Any, b: Any) -> Value:
    return call("minimum", a, b)


def maximum(a: Any, b: Any) -> Value:
    return call("maximum", a, b)


def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    return call("where", condition, if_true, if_false)


def clip(x: Any, low: Any, high: Any) -> Value:
    return minimum(maximum(x, low), high)


def leaky_relu(x: Any, slope: Any = 0.01) -> Value:
    return where(call("<", x, 0), call("*", x, slope), x)


def sum(x: Any, axis: _Axes = None, keepdims: bool = False, *, groups: int | None = None) -> Value:
    """The sum in float32. With `groups`, the channels are summed within each group, and their axis stays."""
    return reduce("sum", x, axis, keepdims, groups)


def mean(x: Any, axis: _Axes = None, keepdims: bool = False, *, groups: int | None = None) -> Value:
    return reduce("mean", x, axis, keepdims, groups)


def var(x: Any, axis: _Axes = None, keepdims: bool = False, *, groups: int | None = None) -> Value:
    """The variance of the whole population, as norms define it. It is accurate however large the mean is."""
    return reduce("var", x, axis, keepdims, groups)


def apply(
    function: Callable[[Any], Any], x: Any, *, dtype: Any = None, out: Any = None, stream: Any = None
) -> Any:
    """Evaluates `function` on `x` [n, channels, spatial...], as `after` would on a convolution's result."""
    return run(x, None, None, None, Options(after=function, dtype=dtype, out=out, stream=stream))
