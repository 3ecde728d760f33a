"""A compiled scan as one node of PyTorch's autograd."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from recurra._native import ScanTape
from recurra.torch._memory import capsule, keep, kept
from recurra.torch._obstacles import mode_obstacle, tensor_obstacle
from recurra.torch._scan.program import Program
from recurra.torch._scan.replay import Replay

_FLOAT = torch.float32


class Operands(NamedTuple):
    xs: Sequence[Tensor]
    states: Sequence[Tensor]
    fixed: Sequence[Tensor]
    noise: Sequence[Tensor]


def _operands(counts: Sequence[int], tensors: Sequence[Tensor]) -> Operands:
    remaining = iter(tensors)
    return Operands(*([next(remaining) for _ in range(count)] for count in counts))


def run(program: Program, xs: list[Tensor], states: list[Tensor], fixed: list[Tensor], replay: Replay) -> list[Tensor]:
    """The stacked results, and then the last states."""
    noise = [draw((xs[0].shape[0], *shape), dtype=_FLOAT) for draw, shape in program.noise]
    operands = Operands(xs, states, fixed, noise)
    if not any(program.is_differentiable):
        return _forward(program, operands)[0]
    # Autograd refuses to save a tensor that was made in inference mode.
    tensors = [own.clone() if own.is_inference() else own for own in xs + states + fixed + noise]
    counts = list(map(len, operands))
    return list(Scanned.apply((program, counts, replay), *tensors, *replay.roots))  # type: ignore[no-untyped-call]


def _floats(tensors: Sequence[Tensor]) -> list[object]:
    return [capsule(own if own.dtype is _FLOAT else own.float()) for own in tensors]


def _lend(blanks: Iterable[Tensor]) -> list[object]:
    return list(map(to_dlpack, blanks))


def _forward(program: Program, operands: Operands) -> tuple[list[Tensor], ScanTape]:
    (xs, states, fixed, noise), steps = operands, operands.xs[0].shape[0]
    kinds = program.results
    count, blank = len(kinds) - len(states), xs[0].new_empty
    results = [
        blank((steps, *shape) if index < count else shape, dtype=_FLOAT) for index, (shape, _) in enumerate(kinds)
    ]
    reads = _floats(fixed), _floats([*xs, *noise]), _floats(states)
    writes: Any = _lend(results[:count]), _lend(results[count:]), []
    tape = program.native.forward(steps, reads, writes, torch.get_num_threads())
    return [own if dtype is _FLOAT else own.to(dtype) for own, (_, dtype) in zip(results, kinds)], tape


def _backward(program: Program, tape: ScanTape, operands: Operands, given: Sequence[Tensor]) -> list[Tensor | None]:
    (xs, states, fixed, noise), count = operands, len(given) - len(operands.states)
    blank = xs[0].new_empty
    of_xs = [blank(x.shape, dtype=_FLOAT) if has else None for x, has in zip(xs, program.has_gradient)]
    of_states = {index: blank(states[index].shape, dtype=_FLOAT) for index in program.carried}
    totals = [blank(shape, dtype=_FLOAT) for shape in program.total_shapes]
    of_ys = [own for own, has in zip(given[:count], program.is_differentiable) if has]
    reads = _floats(fixed), _floats([*xs, *noise, *of_ys]), _floats([given[count + index] for index in of_states])
    writes = _lend(own for own in of_xs if own is not None), _lend(of_states.values()), _lend(totals)
    program.native.backward(tape, xs[0].shape[0], reads, writes, torch.get_num_threads())
    of_fixed = [None if recipe is None else recipe(totals) for recipe in program.recipes]
    return [*of_xs, *map(of_states.get, range(len(states))), *of_fixed, *(None for _ in noise)]


class Scanned(torch.autograd.Function):
    """It takes the operands, and then the tensors that the fixed ones were computed from. Only a replay needs those."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Program, list[int], Replay], *tensors: Tensor) -> tuple[Tensor, ...]:
        (program, counts, replay), ctx.call = call, call
        results, tape = _forward(program, _operands(counts, tensors))
        ctx.save_for_backward(keep((program, tape)), *tensors[: len(tensors) - len(replay.roots)])
        ctx.mark_non_differentiable(*(own for own, has in zip(results, program.is_differentiable) if not has))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        (program, counts, replay), (handle, *tensors) = ctx.call, ctx.saved_tensors
        operands = _operands(counts, tensors)
        if torch.is_grad_enabled() or mode_obstacle() or tensor_obstacle(given, (_FLOAT, torch.bool)):
            of_inputs, of_roots = replay.gradients(operands.xs, operands.states, operands.noise, given)
            return None, *of_inputs, *(None for _ in [*operands.fixed, *operands.noise]), *of_roots
        # Checkpointing gives the tape of another call, which a changed cell may have made with another program.
        saved = kept(handle)
        tape = saved[1] if saved and saved[0] is program else _forward(program, operands)[1]
        return None, *_backward(program, tape, operands, given), *(None for _ in replay.roots)
