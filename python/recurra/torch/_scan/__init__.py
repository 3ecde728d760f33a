"""Running a user's cell over a sequence, forward and backward, on the engine's loop.

| File | Job |
|---|---|
| `errors`, `tree`, `loop`, `masks` | Nested tensors, the plain loop, and the cell within its lengths and resets |
| `fingerprint`, `surroundings`, `overrides` | What one real step shows: the functions that it calls, and what it changes in Python |
| `rehearsal` | That fingerprint alone, without computing the step |
| `recorder`, `derivative`, `trace` | A step and its gradient as PyTorch's operators |
| `values`, `rules`, `noise`, `totals`, `silence`, `program` | Those operators as the engine's graph |
| `node`, `replay` | The engine's passes in autograd, and second derivatives |
| `compiler` | The way from a call to its program, or to the reason why it has none |
| `export` | The loop in a trace for `convert` |
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.torch._obstacles import is_converting, is_in_step, scanned_lengths, untraced
from recurra.torch._scan.compiler import memory_of, run_compiled
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.export import run_marked
from recurra.torch._scan.loop import Cell, Loop
from recurra.torch._scan.masks import with_masks

__all__ = ["ScanError", "scan", "unroll"]


def scan(
    cell: Cell,
    xs: Any,
    state: Any,
    *,
    reverse: bool = False,
    lengths: Tensor | Sequence[int] | None = None,
    resets: Tensor | None = None,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Does what `for x in xs: y, state = cell(x, state)` does, and returns the stacked `y` and the last state.

    The step is traced, and runs forward and backward with no Python for each step. A cell that cannot be compiled runs
    as that loop, with one warning that says why.

    Args:
        cell: A module or a function, from `(x, state)` to `(y, state)`. Each is a tensor, or a tuple of them.
        xs: The sequence, with time first.
        state: The state before the first step.
        reverse: Starts at the end of the sequence. Each `y` stays in the place of its `x`.
        lengths: The real steps of each row. In the others a row's state stays as it is, and its `y` is zero.
        resets: A flag for each step and row, which starts a new sequence there from a zero state.
        strict: Raises `ScanError` where it would run the plain loop.
    """
    loop = Loop(*with_masks(cell, xs, state, lengths, resets, reverse), state, reverse)
    if torch.compiler.is_exporting():
        reason = "PyTorch's export"
    elif is_converting.get() or is_in_step.get():
        return _run_traced(loop)
    elif not isinstance(result := _try_compiled(cell, loop, strict), str):
        return result
    else:
        reason = result
    if strict:
        raise ScanError(f"the cell cannot be compiled because of {reason}")
    if not torch.compiler.is_compiling():
        _notice(cell, reason)
    return loop.finish()


def unroll(
    cell: Cell, xs: Any, state: Any, reverse: bool, lengths: Tensor | None, resets: Tensor | None
) -> tuple[Any, Any]:
    """`scan`, in PyTorch's own operators."""
    return _run_traced(Loop(*with_masks(cell, xs, state, lengths, resets, reverse), state, reverse))


def _run_traced(loop: Loop) -> tuple[Any, Any]:
    is_marked = not torch.compiler.is_compiling() and is_converting.get() and torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return run_marked(loop) if is_marked else loop.finish()


@untraced
def _try_compiled(cell: Cell, loop: Loop, is_strict: bool) -> tuple[Any, Any] | str:
    """The results, or what stands in their way."""
    if (seen := scanned_lengths.get()) is not None:
        seen.append(loop.steps_left)
    try:
        return run_compiled(cell, loop, is_strict)
    except ScanError as error:
        return str(error)


def _notice(cell: Cell, reason: str) -> None:
    notices = memory_of(cell).notices
    if reason not in notices:
        notices.add(reason)
        warnings.warn(f"`scan` runs this cell as a plain Python loop because of {reason}", stacklevel=3)
