"""The plain loop. Tracing takes its first steps, so a cell that is refused goes on from there and repeats none."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from recurra.torch._scan.tree import flatten, mapped, stranger, unflatten

Cell: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


class Loop:
    def __init__(self, cell: Cell, xs: Any, state: Any, is_reversed: bool) -> None:
        self.cell, self.state, self.is_reversed = cell, state, is_reversed
        self.xs, self.structure = flatten(xs)
        if (other := stranger(self.structure)) or not self.xs:
            raise TypeError(f"the sequence: expected a tensor or a tuple of them, found {other or 'none'}")
        if any(x.dim() == 0 for x in self.xs):
            raise ValueError("the sequence: expected tensors whose first axis is time, found a scalar")
        for x in self.xs[1:]:
            if x.shape[0] != self.xs[0].shape[0]:
                raise ValueError(f"the sequence: expected one length, found {[x.shape[0] for x in self.xs]}")
        # Those of the steps so far, in the order in which they were taken.
        self.ys: list[Any] = []

    @property
    def steps_left(self) -> int:
        return self.xs[0].shape[0] - len(self.ys)

    def next_x(self) -> list[Tensor]:
        return [x[-1 - len(self.ys) if self.is_reversed else len(self.ys)] for x in self.xs]

    def rest(self, taken: int) -> list[Tensor]:
        """The sequence without the first steps that are `taken`."""
        return [x[:-taken] if self.is_reversed else x[taken:] for x in self.xs] if taken else self.xs

    def call(self, x: list[Tensor], state: Any) -> tuple[Any, Any]:
        result = self.cell(unflatten(x, self.structure), state)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"the cell's result: expected the pair (y, state), found {type(result).__name__}")
        return result[0], result[1]

    def advance(self, y: Any, state: Any) -> None:
        if other := stranger(flatten(y)[1]):
            raise TypeError(f"the cell's y: expected a tensor or a tuple of them, found {other}")
        self.ys.append(y)
        self.state = state

    def finish(self) -> tuple[Any, Any]:
        """Takes the steps that are left."""
        steps = list(zip(*(x.unbind(0) for x in self.rest(len(self.ys)))))
        for x in reversed(steps) if self.is_reversed else steps:
            self.advance(*self.call(list(x), self.state))
        if not self.ys:
            # Only a step can show the shape of a `y`.
            y, _ = self.call([x.new_zeros(x.shape[1:]) for x in self.xs], mapped(torch.clone, self.state))
            return mapped(lambda own: own[None][:0], y), self.state
        return mapped(lambda *ys: torch.stack(ys), *(self.ys[::-1] if self.is_reversed else self.ys)), self.state

    def joined(self, taken: int, rest: Any) -> Any:
        """The stacked `y` of the first steps that were `taken`, and of the `rest`."""
        for y in reversed(self.ys[:taken]):
            rest = mapped(lambda y, ys: torch.cat([ys, y[None]] if self.is_reversed else [y[None], ys]), y, rest)
        return rest
