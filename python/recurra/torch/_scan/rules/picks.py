"""Operators that find a place along an axis, and those that use it. Such an index is a whole number in a float."""

import math
from collections.abc import Callable
from typing import Any

from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.values import Operand, Value


def _places(x: Value, dim: int) -> Value:
    """0, 1, 2 and so on along one axis."""
    shape = (x.shape[dim],) + (1,) * (x.rank - 1 - dim % x.rank)
    return x.graph.node("CumSum", [x.graph.lift(1).expand(shape), (0,)], shape, exclusive=1)


def _extreme(operator: str) -> Callable[..., Any]:
    def rule(x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        value = x.reduce(operator, dim)
        if dim is None:
            return value
        index = x.equals(value).where(_places(x, dim), x.shape[dim] - 1).reduce("ReduceMin", dim)
        x.graph.bounds[index] = x.shape[dim]
        return value, index

    return rule


def _index_of(operator: str) -> Callable[..., Value]:
    def rule(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        index: Value = _extreme(operator)(x, dim)[1] if dim is not None else rule(x.reshape([math.prod(x.shape)]), 0)
        return index

    return rule


def _scatter(x: Value, dim: int, index: Value, source: Operand) -> Value:
    """It takes one index for each line. That must have been found in the step, or it might be out of range."""
    origin = index.operands[0] if index.operator == "Reshape" else index
    lines = tuple(1 if axis == dim % x.rank else size for axis, size in enumerate(x.shape))
    fits = index.shape == lines and (not isinstance(source, Value) or source.shape == lines)
    if not fits or x.graph.bounds.get(origin, x.shape[dim] + 1) > x.shape[dim]:
        raise ScanError("a write through indices")
    return _places(x, dim).equals(index).where(source, x)


RULES: dict[str, Callable[..., Any]] = {
    "max": _extreme("ReduceMax"),
    "min": _extreme("ReduceMin"),
    "argmax": _index_of("ReduceMax"),
    "argmin": _index_of("ReduceMin"),
    "scatter": _scatter,
}
