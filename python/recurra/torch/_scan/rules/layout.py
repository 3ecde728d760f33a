"""Operators that move values, or make constants."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.values import Value, join


def _same(x: Value, *_: object) -> Value:
    return x


def _view(x: Value, size: object) -> Value:
    if not isinstance(size, tuple):
        raise ScanError("a view as another type")
    return x


def _split(x: Value, sizes: int | Sequence[int], dim: int = 0) -> list[Value]:
    whole = x.shape[dim]
    ends = [*range(sizes, whole, sizes), whole] if isinstance(sizes, int) else list(itertools.accumulate(sizes))
    return [x.slice(dim, start, end) for start, end in zip([0, *ends], ends)]


def _select(x: Value, dim: int, index: int) -> Value:
    return x.slice(dim, index, index + 1 or None)


def _with_axis(x: Value, axis: int) -> Value:
    axis %= x.rank + 1
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


def _stack(parts: Sequence[Value], dim: int = 0) -> Value:
    """A join along the axis that follows has the same values, and is what a later reshape usually asks for."""
    axis = dim % (parts[0].rank + 1)
    return join(parts if axis < parts[0].rank else [_with_axis(part, axis) for part in parts], axis)


def _slice_backward(gradient: Value, sizes: Sequence[int], dim: int, start: int, end: int, step: int) -> Value:
    dim, places = dim % len(sizes), range(sizes[dim])[start:end:step]
    if step > 1:
        spaced = _with_axis(gradient, dim + 1).pad(dim + 1, 0, step - 1)
        gradient = spaced.reshape((*sizes[:dim], len(places) * step, *sizes[dim + 1 :]))
    return gradient.pad(dim, places.start, sizes[dim] - places.start - gradient.shape[dim])


def _select_backward(gradient: Value, sizes: Sequence[int], dim: int, index: int) -> Value:
    index %= sizes[dim]
    return _with_axis(gradient, dim).pad(dim, index, sizes[dim] - index - 1)


def _pad(x: Value, margins: Sequence[int], value: float = 0) -> Value:
    for index in range(len(margins) // 2):
        x = x.pad(-1 - index, margins[2 * index], margins[2 * index + 1], value)
    return x


def _flip(x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = x.slice(dim, None, None, -1)
    return x


def _roll(x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return _roll(x.reshape([math.prod(x.shape)]), shifts, [0])
    for shift, dim in zip(shifts, dims):
        cut = -shift % x.shape[dim]
        x = join([x.slice(dim, cut, None), x.slice(dim, 0, cut)], dim)
    return x


def _repeat(x: Value, repeats: Sequence[int]) -> Value:
    shape = (1,) * (len(repeats) - x.rank) + x.shape
    pairs = x.reshape([own for size in shape for own in (1, size)])
    return pairs.expand([own for pair in zip(repeats, shape) for own in pair])


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["alias", "clone", "detach", "lift_fresh", "squeeze", "unsqueeze"], _same),
    **dict.fromkeys(["_reshape_alias", "_unsafe_view"], _same),
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"], _split),
    **dict.fromkeys(["empty", "empty_like", "new_empty", "new_zeros", "zero", "zeros", "zeros_like"], lambda *_: 0),
    **dict.fromkeys(["new_ones", "ones", "ones_like"], lambda *_: 1),
    **dict.fromkeys(["fill", "full", "full_like", "new_full", "scalar_tensor"], lambda *arguments: arguments[-1]),
    "view": _view,
    "expand": lambda x, size, implicit=False: x,
    "t": lambda x: x.swap() if x.rank == 2 else x,
    "transpose": Value.swap,
    "permute": Value.permute,
    "slice": lambda x, dim=0, start=None, end=None, step=1: x.slice(dim, start, end, step),
    "select": _select,
    "unbind": lambda x, dim=0: _split(x, 1, dim),
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "cat": lambda parts, dim=0: join(parts, dim),
    "stack": _stack,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "roll": _roll,
    "repeat": _repeat,
    "tril": lambda x, diagonal=0: x.graph.node("Trilu", [x, (diagonal,)], x.shape, upper=0),
    "triu": lambda x, diagonal=0: x.graph.node("Trilu", [x, (diagonal,)], x.shape, upper=1),
}
