"""Values of a step's graph, whose arithmetic adds ONNX's nodes to it.

A few rewrites here decide how much of a step leaves the loop. They follow from joins: a product of `cat([x, h])` is two
products, of which only one waits for the state, and the gradient of a slice is a join with zeros, which cost nothing.
Products of one value with several weights are one product, and so is the sum of their gradients.
"""

import enum
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, Union

from recurra._native import StepGraph

Operand: TypeAlias = Union["Value", float]
Shape: TypeAlias = tuple[int, ...]


class Source(enum.IntFlag):
    """What a value is computed from, besides what is fixed."""

    NONE = 0
    INPUT = 1
    STATE = 2
    GRADIENT = 4


class Graph:
    def __init__(self) -> None:
        self.native = StepGraph()
        # Equal nodes are one, so the way back finds what the way forward has computed.
        self._known: dict[Hashable, Value] = {}
        # For a matrix, the weights that all multiply it.
        self.siblings: dict[Value, list[Value]] = {}
        # For an index that the step has found, the size of its axis.
        self.bounds: dict[Value, int] = {}

    def input(self, shape: Sequence[int], source: Source) -> "Value":
        return Value(self, self.native.input(shape), tuple(shape), source)

    def lift(self, operand: Operand) -> "Value":
        if isinstance(operand, Value):
            return operand
        number = float(operand)
        if number not in self._known:
            self._known[number] = Value(self, self.native.number(number), (), Source.NONE, number=number)
        return self._known[number]

    def node(self, operator: str, operands: Sequence[Any], shape: Sequence[int], **attributes: Any) -> "Value":
        """An operand that is a tuple is a constant vector of integers."""
        key = operator, *operands, *attributes.items()
        if key not in self._known:
            parts = [own if isinstance(own, tuple) else self.lift(own) for own in operands]
            values, source = tuple(own for own in parts if isinstance(own, Value)), Source.NONE
            for value in values:
                source |= value.source
            inputs = [self.native.integers(own) if isinstance(own, tuple) else own.id for own in parts]
            result = self.native.node(operator, inputs, list(attributes.items()))
            number = values[0].number if operator in ("Expand", "Reshape", "Slice", "Transpose") else None
            self._known[key] = Value(self, result, tuple(shape), source, operator, values, attributes, number)
        return self._known[key]


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor of floats. A flag is 0 or 1."""

    graph: Graph
    id: int
    shape: Shape
    source: Source
    operator: str = ""
    operands: tuple["Value", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    # All its values, if they are one constant.
    number: float | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def map(self, operator: str, **attributes: Any) -> "Value":
        return self.graph.node(operator, [self], self.shape, **attributes)

    def zip(self, operator: str, *others: Operand) -> "Value":
        operands = [self, *map(self.graph.lift, others)]
        sizes = itertools.zip_longest(*(own.shape[::-1] for own in operands), fillvalue=1)
        shape = tuple(map(max, sizes))[::-1]
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(operator, math.nan)
        if operands[1].number == neutral:
            return self.expand(shape)
        if self.number == neutral and operator in ("Add", "Mul"):
            return operands[1].expand(shape)
        return self.graph.node(operator, operands, shape)

    def __add__(self, other: Operand) -> "Value":
        if isinstance(other, Value) and self.shape == other.shape and self._is_padded_like(other):
            axis = self.attributes["axis"]
            ends = sorted({end for own in (self, other) for end in own.ends()})
            spans = zip([0, *ends], ends)
            return join([self.slice(axis, *span) + other.slice(axis, *span) for span in spans], axis)
        if isinstance(other, Value) and self.shape == other.shape and (merged := self._plus_product(other)):
            return merged
        return self.zip("Add", other)

    def _plus_product(self, other: "Value") -> "Value | None":
        """`g W + h V` is `[g h] [W; V]`, on the way back. One of the products may be within a sum already."""
        for total, term in (self, other), (other, self):
            if term._is_product_of_gradient() and total._is_product_of_gradient():
                pairs = sorted(total._factors() + term._factors(), key=lambda pair: pair[0].id)
                return join([left for left, _ in pairs], 1) @ join([right for _, right in pairs], 0)
            if term._is_product_of_gradient() and total.operator == "Add":
                for inner, rest in itertools.permutations(total.operands):
                    if inner.shape == term.shape and inner._is_product_of_gradient():
                        return rest.zip("Add", inner + term)
        return None

    def _is_product_of_gradient(self) -> bool:
        is_by_weights = self.operator == "MatMul" and self.rank == 2 and not self.operands[1].source
        return is_by_weights and all(left.source & Source.GRADIENT for left, _ in self._factors())

    def _factors(self) -> list[tuple["Value", "Value"]]:
        """The pairs of matrices whose products add up to this one."""
        left, right = self.operands
        are_joins = left.operator == right.operator == "Concat" and left.attributes["axis"] > right.attributes["axis"]
        return (
            list(zip(left.operands, right.operands)) if are_joins and left.ends() == right.ends() else [(left, right)]
        )

    def _is_padded_like(self, other: "Value") -> bool:
        are_joins = self.operator == other.operator == "Concat" and self.attributes == other.attributes
        return are_joins and any(part.number == 0 for part in self.operands + other.operands)

    def __sub__(self, other: Operand) -> "Value":
        return self.zip("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.zip("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.zip("Div", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Value":
        return self.graph.lift(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.graph.lift(other) / self

    def __neg__(self) -> "Value":
        return self * -1

    def __lt__(self, other: Operand) -> "Value":
        return self.zip("recurra.Less", other)

    def __le__(self, other: Operand) -> "Value":
        return self.zip("recurra.AtMost", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.graph.lift(other) < self

    def __ge__(self, other: Operand) -> "Value":
        return self.graph.lift(other) <= self

    def equals(self, other: Operand) -> "Value":
        return (self <= other) * (self >= other)

    def where(self, yes: Operand, no: Operand) -> "Value":
        return self.zip("recurra.Select", yes, no)

    def __matmul__(self, other: "Value") -> "Value":
        """Of two matrices, or of two equal batches of them."""
        if other in (weights := self.graph.siblings.get(self, [])):
            start = sum(own.shape[1] for own in weights[: weights.index(other)])
            return (self @ _side_by_side(weights)).slice(1, start, start + other.shape[1])
        if self.operator == "Concat" and self.attributes["axis"] == self.rank - 1 and not other.source:
            waits = [bool(part.source & (Source.STATE | Source.GRADIENT)) for part in self.operands]
            cut = next((end for end, pair in zip(self.ends(), itertools.pairwise(waits)) if pair[0] != pair[1]), None)
            if cut is not None:
                spans = (0, cut), (cut, self.shape[-1])
                first, second = (self.slice(-1, *span) @ other.slice(-2, *span) for span in spans)
                return first + second
        return self.graph.node("MatMul", [self, other], self.shape[:-1] + other.shape[-1:])

    def reshape(self, shape: Sequence[int]) -> "Value":
        source = self.operands[0] if self.operator == "Reshape" else self
        return source if source.shape == tuple(shape) else self.graph.node("Reshape", [source, tuple(shape)], shape)

    def expand(self, shape: Sequence[int]) -> "Value":
        return self if self.shape == tuple(shape) else self.graph.node("Expand", [self, tuple(shape)], shape)

    def permute(self, order: Sequence[int]) -> "Value":
        order = tuple(axis % self.rank for axis in order)
        if self.operator == "Transpose":
            return self.operands[0].permute([self.attributes["perm"][axis] for axis in order])
        if order == tuple(range(self.rank)):
            return self
        return self.graph.node("Transpose", [self], [self.shape[axis] for axis in order], perm=order)

    def swap(self, first: int = -1, second: int = -2) -> "Value":
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def ends(self) -> list[int]:
        """Where each part of a join ends."""
        return list(itertools.accumulate(part.shape[self.attributes["axis"]] for part in self.operands))

    def slice(self, axis: int, start: int | None, end: int | None, step: int = 1) -> "Value":
        axis, size = axis % self.rank, self.shape[axis]
        places = range(size)[start:end:step]
        if places == range(size):
            return self
        if step == 1 and places and self.operator == "Concat" and self.attributes["axis"] == axis:
            parts = zip(self.operands, [0, *self.ends()], self.ends())
            inside = [(part, first) for part, first, last in parts if first < places.stop and places.start < last]
            return join([part.slice(axis, max(places.start - at, 0), places.stop - at) for part, at in inside], axis)
        is_of_weights = self.operator == "MatMul" and axis == self.rank - 1 and not self.operands[1].source
        if is_of_weights and self.source & Source.GRADIENT:
            return self.operands[0] @ self.operands[1].slice(axis, start, end, step)
        bounds = (places.start,), (places.stop if places.stop >= 0 else -size - 1,), (axis,), (step,)
        return self.graph.node("Slice", [self, *bounds], (*self.shape[:axis], len(places), *self.shape[axis + 1 :]))

    def reduce(self, operator: str, axes: Sequence[int] | int | None) -> "Value":
        """It keeps the axes. None of them stands for all."""
        listed = [axes] if isinstance(axes, int) else axes or range(self.rank)
        axes = tuple(sorted({axis % self.rank for axis in listed if self.rank and self.shape[axis] > 1}))
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        return self.graph.node(operator, [self], shape, axes=axes) if axes else self

    def sum(self, axes: Sequence[int] | int | None) -> "Value":
        return self.reduce("ReduceSum", axes)

    def mean(self, axes: Sequence[int] | int | None, correction: float = 0) -> "Value":
        total = self.sum(axes)
        return total / max(math.prod(self.shape) // math.prod(total.shape) - correction, 0)

    def pad(self, axis: int, before: int, after: int, fill: float = 0) -> "Value":
        """A negative margin crops."""
        axis = axis % self.rank
        inner = self.slice(axis, max(-before, 0), self.shape[axis] + min(after, 0))
        shapes = [(*self.shape[:axis], size, *self.shape[axis + 1 :]) for size in (before, after)]
        first, last = ([self.graph.lift(fill).expand(shape)] if shape[axis] > 0 else [] for shape in shapes)
        return join([*first, inner, *last], axis)


def _side_by_side(weights: Sequence[Value]) -> Value:
    """They are joined as they are stored, which is a plain copy."""
    if all(own.operator == "Transpose" for own in weights):
        return join([own.swap() for own in weights], 0).swap()
    return join(weights, 1)


def join(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if 0 not in part.shape]
    first, axis = parts[0], axis % parts[0].rank
    shape = *first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :]
    return first.graph.node("Concat", parts, shape, axis=axis) if parts[1:] else first
