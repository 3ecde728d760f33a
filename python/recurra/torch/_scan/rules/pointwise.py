"""Functions of the values at one place, and the gradients that PyTorch has operators for. `g` is a gradient."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.values import Operand, Value, join


def _node(operator: str) -> Callable[[Value], Value]:
    return lambda x: x.map(operator)


def _sigmoid(x: Value) -> Value:
    return x.map("Sigmoid")


def _sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def _is_number(x: Value) -> Value:
    return x <= math.inf


def _truncate(x: Value) -> Value:
    return _sign(x) * x.map("Abs").map("Floor")


def _divide(a: Value, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise ScanError("a division that rounds")
    return a / b


def _power(x: Operand, exponent: Operand) -> Operand:
    if not isinstance(x, Value):
        assert isinstance(exponent, Value)
        return exponent.graph.lift(x).zip("Pow", exponent)
    if isinstance(exponent, Value) or exponent not in (0, 0.5, 1, 2, 3, 4, -0.5, -1, -2, -3):
        return x.zip("Pow", exponent)
    if exponent < 0:
        return 1 / _power(x, -exponent)
    return x.map("Sqrt") if exponent == 0.5 else math.prod([x] * int(exponent))


def _clamp(x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    if not isinstance(low, Value) and not isinstance(high, Value):
        return x.map(
            "Clip", min=-math.inf if low is None else float(low), max=math.inf if high is None else float(high)
        )
    x = x if low is None else x.zip("Max", low)
    return x if high is None else x.zip("Min", high)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    smooth = (x * beta).map("Softplus") / beta
    # From 17 on, the two are the same float.
    return smooth if threshold >= 17 else (x * beta > threshold).where(x, smooth)


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1:
        return x.map("Elu", alpha=float(alpha)) * scale
    return (x > 0).where(x, (x * input_scale).map("Expm1") * alpha) * scale


def _elu_backward(g: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value) -> Value:
    below = x + alpha * scale if is_result else (x * input_scale).map("Exp") * (alpha * scale)
    return g * (x <= 0).where(below * input_scale, scale)


def _gelu_backward(g: Value, x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        density = (x * x * -0.5).map("Exp") / math.sqrt(2 * math.pi)
        return g * (((x * math.sqrt(0.5)).map("Erf") + 1) * 0.5 + x * density)
    # It is x σ(u), with u = √(8/π) (x + 0.044715 x³).
    linear = math.sqrt(8 / math.pi)
    gate = _sigmoid(x * (x * x * 0.044715 + 1) * linear)
    return g * (gate + (x * (x * x * (3 * 0.044715) + 1) * linear).zip("recurra.ThroughSigmoid", gate))


def _mish_backward(g: Value, x: Value) -> Value:
    gate = x.map("Softplus").map("Tanh")
    return g * (gate + (x * _sigmoid(x)).zip("recurra.ThroughTanh", gate))


def _halves(x: Value, dim: int) -> tuple[Value, Value]:
    return x.slice(dim, 0, x.shape[dim] // 2), _sigmoid(x.slice(dim, x.shape[dim] // 2, None))


def _glu(x: Value, dim: int = -1) -> Value:
    linear, gate = _halves(x, dim)
    return linear * gate


def _glu_backward(g: Value, x: Value, dim: int) -> Value:
    linear, gate = _halves(x, dim)
    return join([g * gate, (g * linear).zip("recurra.ThroughSigmoid", gate)], dim)


def _hard_sigmoid(x: Value) -> Value:
    return _clamp(x + 3, 0, 6) / 6


def _put(x: Value, indices: Sequence[Value | None], value: Value, accumulate: bool = False) -> Value:
    """`x[mask] = number`. Indices that are integers are refused before they come here."""
    if len(indices) != 1 or indices[0] is None or accumulate or math.prod(value.shape) != 1:
        raise ScanError("a write through indices")
    mask = indices[0]
    return mask.reshape(mask.shape + (1,) * (x.rank - mask.rank)).where(value.reshape(()), x)


def _nan_to_num(x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Value:
    largest = 3.4028234663852886e38
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _is_number(x).where((x > largest).where(high, (x < -largest).where(low, x)), nan or 0)


def _truth(x: Operand) -> Operand:
    return 1 - x.equals(0) if isinstance(x, Value) else float(bool(x))


_SAME_IN_ONNX = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Relu Round Sigmoid"
)
_SAME_IN_ONNX += " Sin Sinh Sqrt Tan Tanh"

RULES: dict[str, Callable[..., Any]] = {
    **{operator.lower(): _node(operator) for operator in _SAME_IN_ONNX.split()},
    "_to_copy": lambda x: x,
    "copy": lambda x, source, non_blocking=False: source,
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.map("Sqrt"),
    "pow": _power,
    "exp2": lambda x: (x * math.log(2)).map("Exp"),
    "log2": lambda x: x.map("Log") / math.log(2),
    "log10": lambda x: x.map("Log") / math.log(10),
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "logaddexp": lambda a, b: a.zip("Max", b) + a.equals(b).where(0, -(a - b).map("Abs")).map("Softplus"),
    "maximum": lambda a, b: a.zip("Max", b),
    "minimum": lambda a, b: a.zip("Min", b),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "sign": _sign,
    "sgn": _sign,
    "trunc": _truncate,
    "nan_to_num": _nan_to_num,
    # Comparing and choosing.
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "eq": Value.equals,
    "ne": lambda a, b: 1 - a.equals(b),
    "isnan": lambda x: 1 - _is_number(x),
    "heaviside": lambda x, at_zero: x.equals(0).where(at_zero, x > 0),
    "logical_and": lambda a, b: _truth(a) * _truth(b),
    "logical_or": lambda a, b: _truth(_truth(a) + _truth(b)),
    "logical_not": lambda x: x.equals(0),
    "bitwise_and": lambda a, b: a * b,
    "bitwise_or": lambda a, b: a.zip("Max", b),
    "bitwise_xor": lambda a, b: (a - b).map("Abs"),
    "bitwise_not": lambda x: 1 - x,
    "where": Value.where,
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    "index_put": _put,
    # Activations, each with its gradient.
    "sigmoid_backward": lambda g, y: g.zip("recurra.ThroughSigmoid", y),
    "tanh_backward": lambda g, y: g.zip("recurra.ThroughTanh", y),
    "threshold": lambda x, threshold, value: (x <= threshold).where(value, x),
    "threshold_backward": lambda g, x, threshold: (x <= threshold).where(0, g),
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "hardtanh_backward": lambda g, x, low, high: ((x <= low) + (x >= high)).where(0, g),
    "leaky_relu": lambda x, slope=0.01: x.map("LeakyRelu", alpha=float(slope)),
    "leaky_relu_backward": lambda g, x, slope, is_result: (x > 0).where(g, g * slope),
    "_prelu_kernel": lambda x, slope: x.zip("PRelu", slope),
    "_prelu_kernel_backward": lambda g, x, slope: ((x > 0).where(g, g * slope), (x > 0).where(0, g * x)),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "elu_backward": _elu_backward,
    "gelu": lambda x, approximate="none": x.map("Gelu", approximate=approximate),
    "gelu_backward": _gelu_backward,
    "silu": _node("Swish"),
    "silu_backward": lambda g, x: g * (_sigmoid(x) + x.zip("recurra.ThroughSigmoid", _sigmoid(x))),
    "mish_backward": _mish_backward,
    "softplus": _softplus,
    "softplus_backward": lambda g, x, beta, threshold: (x * beta > threshold).where(g, g * _sigmoid(x * beta)),
    "log_sigmoid_forward": lambda x: (-(-x).map("Softplus"), 0),
    "log_sigmoid_backward": lambda g, x, buffer: g * _sigmoid(-x),
    "hardsigmoid": _hard_sigmoid,
    "hardsigmoid_backward": lambda g, x: (x.map("Abs") < 3).where(g / 6, 0),
    "hardswish": lambda x: x * _hard_sigmoid(x),
    "hardswish_backward": lambda g, x: (x <= -3).where(0, (x < 3).where(g * (x / 3 + 0.5), g)),
    "softshrink": lambda x, bound=0.5: x - _clamp(x, -bound, bound),
    "hardshrink": lambda x, bound=0.5: (x.map("Abs") <= bound).where(0, x),
    "softshrink_backward": lambda g, x, bound: (x.map("Abs") <= bound).where(0, g),
    "hardshrink_backward": lambda g, x, bound: (x.map("Abs") <= bound).where(0, g),
    "glu": _glu,
    "glu_backward": _glu_backward,
    "native_dropout_backward": lambda g, mask, scale: g * mask * scale,
}
