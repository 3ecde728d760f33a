"""Lengths and resets, as flags that ride with the sequence. The cell around them is compiled like any other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.torch._scan.loop import Cell
from recurra.torch._scan.tree import flatten, mapped, stranger


def with_masks(
    cell: Cell, xs: Any, state: Any, lengths: Tensor | Sequence[int] | None, resets: Tensor | None, reverse: bool
) -> tuple[Cell, Any]:
    """The cell and the sequence to scan. Rows are the second axis of the sequence, and the first of all else."""
    if lengths is None and resets is None:
        return cell, xs
    leaves = flatten(xs)[0]
    if not leaves or any(x.dim() < 2 for x in leaves) or state is None:
        raise ValueError("lengths and resets: expected a sequence of [steps, rows, ...], and a state of tensors")
    if other := stranger(flatten(state)[1]):
        raise TypeError(f"lengths and resets: expected a state of tensors in tuples, lists or dicts, found {other}")
    is_real = None if lengths is None else _real_tokens(lengths, leaves[0])
    is_fresh = None if resets is None else _flags(resets, leaves[0])
    if is_real is not None:
        is_fresh = None if is_fresh is None else is_fresh & is_real
        # Whatever lies in the padding must not reach a gradient, as 0 * NaN would. A row's first token is safe.
        safe = mapped(lambda x: _choose(is_real[:1], x[:1].detach(), None), xs)
        xs = mapped(lambda x, first: _choose(is_real, x, first), xs, safe)
    if is_fresh is not None and reverse:
        # A flag parts its token from the one before, whichever way the cell goes.
        is_fresh = torch.cat([is_fresh[1:], torch.zeros_like(is_fresh[:1])])

    def step(token: tuple[Any, Any, Any], state: Any) -> tuple[Any, Any]:
        x, is_real, is_fresh = token
        if is_fresh is not None:
            state = mapped(lambda own: _choose(is_fresh, None, own), state)
        if is_real is None:
            return cell(x, state)
        # The cell may update its state in place.
        y, following = cell(x, mapped(torch.clone, state))
        following = mapped(lambda new, old: _choose(is_real, new, old), following, state)
        return mapped(lambda own: _choose(is_real, own, None), y), following

    return step, (xs, is_real, is_fresh)


def _real_tokens(lengths: Tensor | Sequence[int], x: Tensor) -> Tensor:
    lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise TypeError(f"the lengths: expected integers, found {lengths.dtype}")
    if lengths.dim() != 1 or lengths.shape[0] != x.shape[1]:
        raise ValueError(f"the lengths: expected one for each of {x.shape[1]} rows, found shape {list(lengths.shape)}")
    if not torch.compiler.is_compiling() and ((lengths < 0) | (lengths > x.shape[0])).any():
        raise ValueError(f"the lengths: expected 0 to {x.shape[0]}, found {lengths.tolist()}")
    return torch.arange(x.shape[0], device=x.device)[:, None] < lengths.to(x.device)


def _flags(resets: Tensor, x: Tensor) -> Tensor:
    if not isinstance(resets, Tensor):
        raise TypeError(f"the resets: expected a tensor, found {type(resets).__name__}")
    flags = resets.squeeze(-1) if resets.dim() == 3 else resets
    if flags.dim() != 2 or flags.shape[0] != x.shape[0] or flags.shape[1] != x.shape[1]:
        raise ValueError(f"the resets: expected shape {list(x.shape[:2])}, found {list(resets.shape)}")
    return flags.to(x.device, torch.bool)


def _choose(flags: Tensor, yes: Tensor | None, no: Tensor | None) -> Tensor:
    """The flags are for the first axes of the others. `None` stands for zeros."""
    other = no if yes is None else yes
    assert other is not None
    if other.dim() < flags.dim() or other.shape[flags.dim() - 1] != flags.shape[-1]:
        raise ValueError(f"lengths and resets: expected {flags.shape[-1]} rows, found shape {list(other.shape)}")
    for _ in range(other.dim() - flags.dim()):
        flags = flags.unsqueeze(-1)
    zero = other.new_zeros(())
    return torch.where(flags, zero if yes is None else yes, zero if no is None else no)
