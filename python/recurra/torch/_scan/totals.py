"""The gradient of a fixed tensor, summed over all steps.

A sum passes through whatever is linear. So it moves into a step's formula, until it meets a product of matrices or a sum
over rows, and joins that. What it has passed is then done once, by PyTorch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from recurra.torch._scan.values import Shape, Value

# Makes a gradient from the results of all the totals.
Recipe: TypeAlias = Callable[[Sequence[Tensor]], Tensor]


class Totals:
    def __init__(self) -> None:
        # For each: whether it is of outer products, and its factors. Then the shape of its result.
        self.terms: list[tuple[bool, int, int | None]] = []
        self.shapes: list[Shape] = []

    def of(self, value: Value) -> Recipe:
        """The sum of `value` over all steps. It shares no memory with another, as autograd may add to it in place."""
        operator, operands, shape, attributes = value.operator, value.operands, value.shape, value.attributes
        if value.number == 0:
            return lambda _: torch.zeros(shape)
        if operator == "Add" and all(own.shape == shape for own in operands):
            return _then(torch.add, *map(self.of, operands))
        if operator == "Concat":
            return _then(lambda *parts: torch.cat(parts, attributes["axis"]), *map(self.of, operands))
        if operator == "Transpose":
            return _then(lambda total: total.permute(attributes["perm"]), self.of(operands[0]))
        source = operands[0] if operator == "Reshape" else value
        if source.operator == "MatMul":
            a, b = source.operands
            by_rows = [own.reshape((math.prod(own.shape[:-2]), *own.shape[-2:])).swap(0, 1) for own in (a.swap(), b)]
            return self._add(True, by_rows, shape)
        if source.operator in ("Add", "Concat", "Transpose") and source is not value:
            return _then(lambda total: total.reshape(shape), self.of(source))
        return self._add(False, _rows(source), shape)

    def _add(self, is_outer: bool, factors: list[Value], shape: Shape) -> Recipe:
        self.terms.append((is_outer, factors[0].id, factors[1].id if factors[1:] else None))
        self.shapes.append(shape)
        return functools.partial(_result, len(self.terms) - 1)


def _rows(value: Value) -> list[Value]:
    """One matrix whose rows add up to `value`, or two whose products do."""
    width = math.prod(value.shape)
    if value.operator == "ReduceSum" and math.prod(value.shape[: max(value.attributes["axes"])]) == 1:
        value = value.operands[0]
    is_product = value.operator == "Mul" and all(own.shape == value.shape for own in value.operands)
    return [own.reshape((math.prod(own.shape) // width, width)) for own in (value.operands if is_product else [value])]


def _result(index: int, results: Sequence[Tensor]) -> Tensor:
    return results[index]


def _then(function: Callable[..., Tensor], *recipes: Recipe) -> Recipe:
    return lambda results: function(*(recipe(results) for recipe in recipes))
