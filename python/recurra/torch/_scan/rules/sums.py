"""Products, reductions and norms. `g` is a gradient."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.values import Value

Axes: TypeAlias = Sequence[int] | int | None


def _add_product(addend: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = a @ b if b.rank > 1 else _by_vector(a, b)
    return product * alpha + (addend * beta if beta else 0)


def _by_vector(a: Value, b: Value) -> Value:
    return (a * b).sum(-1).reshape(a.shape[:-1])


def _reduction(operator: str) -> Callable[..., Value]:
    return lambda x, dim=None, keepdim=False: x.reduce(operator, dim)


def _variance(x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Value:
    centred = x - x.mean(dim)
    return (centred * centred).mean(dim, 1 if correction is None else correction)


def _norm(x: Value, order: float = 2, dim: Axes = None, keepdim: bool = False) -> Value:
    if order == 2:
        return (x * x).sum(dim).map("Sqrt")
    if order not in (1, math.inf):
        raise ScanError(f"a norm of order {order}")
    return x.map("Abs").reduce("ReduceSum" if order == 1 else "ReduceMax", dim)


def _standardize(x: Value, axes: Axes, epsilon: float) -> tuple[Value, Value, Value]:
    """`(x - mean) / deviation`, the mean and `1 / deviation`."""
    inverse = 1 / (_variance(x, axes, 0) + epsilon).map("Sqrt")
    return (x - x.mean(axes)) * inverse, x.mean(axes), inverse


def _standardize_backward(g: Value, standard: Value, inverse: Value, axes: Axes) -> Value:
    return (g - g.mean(axes) - standard * (g * standard).mean(axes)) * inverse


def _rescale(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return x * (weight or 1) + (bias or 0)


def _layer_norm(x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float) -> Any:
    standard, mean, inverse = _standardize(x, range(-len(shape), 0), epsilon)
    return _rescale(standard, weight, bias), mean, inverse


def _layer_norm_backward(
    g: Value, x: Value, shape: Sequence[int], mean: Value, inverse: Value, weight: Value | None, *_: object
) -> Any:
    standard, rows = (x - mean) * inverse, range(x.rank - len(shape))
    of_input = _standardize_backward(g * (weight or 1), standard, inverse, range(-len(shape), 0))
    return of_input, *(own.sum(rows) if rows else own for own in (g * standard, g))


def _per_channel(values: Value | None, x: Value) -> Value | None:
    return values and values.reshape((x.shape[1],) + (1,) * (x.rank - 2))


def _of_channels(g: Value, standard: Value) -> tuple[Value, Value]:
    """The gradients of the weight and the bias."""
    others = [0, *range(2, g.rank)]
    return (g * standard).sum(others), g.sum(others)


def _group_norm(x: Value, weight: Value | None, bias: Value | None, *sizes: Any) -> Any:
    rows, channels, places, groups, epsilon = sizes
    standard, mean, inverse = _standardize(x.reshape((rows, groups, channels * places // groups)), -1, epsilon)
    return _rescale(standard.reshape(x.shape), _per_channel(weight, x), _per_channel(bias, x)), mean, inverse


def _group_norm_backward(g: Value, x: Value, mean: Value, inverse: Value, weight: Value | None, *sizes: Any) -> Any:
    rows, channels, places, groups, _ = sizes
    shape, inverse = (rows, groups, channels * places // groups), inverse.reshape((rows, groups, 1))
    standard = (x.reshape(shape) - mean.reshape(inverse.shape)) * inverse
    of_input = _standardize_backward((g * (_per_channel(weight, x) or 1)).reshape(shape), standard, inverse, -1)
    return of_input, *_of_channels(g, standard.reshape(x.shape))


def _batch_statistics(x: Value, mean: Any, variance: Any, trains: bool, epsilon: float) -> tuple[Value, Value, Value]:
    if trains and mean is not None:
        raise ScanError("a side effect: a batch norm updates its running statistics")
    if trains:
        return _standardize(x, [0, *range(2, x.rank)], epsilon)
    shape = (x.shape[1],) + (1,) * (x.rank - 2)
    mean, inverse = mean.reshape(shape), (1 / (variance + epsilon).map("Sqrt")).reshape(shape)
    return (x - mean) * inverse, mean, inverse


def _batch_norm(x: Value, weight: Value | None, bias: Value | None, *rest: Any) -> Any:
    mean, variance, trains, _, epsilon = rest
    standard, *_ = _batch_statistics(x, mean, variance, trains, epsilon)
    # Its backward finds the statistics again.
    return _rescale(standard, _per_channel(weight, x), _per_channel(bias, x)), 0, 0


def _batch_norm_backward(g: Value, x: Value, weight: Value | None, *rest: Any) -> Any:
    mean, variance, _, _, trains, epsilon, _ = rest
    standard, _, inverse = _batch_statistics(x, mean, variance, trains, epsilon)
    scaled = g * (_per_channel(weight, x) or 1)
    of_input = _standardize_backward(scaled, standard, inverse, [0, *range(2, x.rank)]) if trains else scaled * inverse
    return of_input, *_of_channels(g, standard)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["mm", "bmm"], Value.__matmul__),
    **dict.fromkeys(["addmm", "baddbmm", "addmv"], _add_product),
    **dict.fromkeys(["mv", "dot"], _by_vector),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "sum": _reduction("ReduceSum"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "mean": lambda x, dim=None, keepdim=False: x.mean(dim),
    "var": _variance,
    "std": lambda x, dim=None, **options: _variance(x, dim, **options).map("Sqrt"),
    "var_mean": lambda x, dim=None, **options: (_variance(x, dim, **options), x.mean(dim)),
    "std_mean": lambda x, dim=None, **options: (_variance(x, dim, **options).map("Sqrt"), x.mean(dim)),
    "linalg_vector_norm": _norm,
    "cumsum": lambda x, dim: x.graph.node("CumSum", [x, (dim,)], x.shape),
    "_softmax": lambda x, dim, widens: x.map("Softmax", axis=dim),
    "_log_softmax": lambda x, dim, widens: x.map("LogSoftmax", axis=dim),
    "_softmax_backward_data": lambda g, y, dim, dtype: y * (g - (g * y).sum(dim)),
    "_log_softmax_backward_data": lambda g, y, dim, dtype: g - y.map("Exp") * g.sum(dim),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
}
