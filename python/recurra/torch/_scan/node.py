"""A compiled scan as one node of PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from recurra._native import ScanTape
from recurra.torch._memory import capsule, keep, kept, savable
from recurra.torch._obstacles import needs_pytorch
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.program import Program
from recurra.torch._scan.replay import Replay
from recurra.torch._scan.values import Shape

_FLOAT, _INTEGERS = torch.float32, {torch.int32, torch.int64}


def run(program: Program, xs: list[Tensor], states: list[Tensor], fixed: list[Tensor], replay: Replay) -> list[Tensor]:
    """The stacked results, and then the last states."""
    noise = [draw((xs[0].shape[0], *shape), dtype=_FLOAT) for draw, shape in program.noise]
    operands = xs + noise + states + fixed
    for own in operands:
        if own.dtype in _INTEGERS and own.numel() and not -(2**24) < int(own.min()) <= int(own.max()) < 2**24:
            raise ScanError("integers that are too large for float32")
    if not program.trains:
        return _forward(program, operands)[0]
    known = set(map(id, fixed))
    others = [root for root in replay.roots if id(root) not in known]
    return list(Scanned.apply((program, replay, [*map(id, fixed + others)]), *savable(operands), *others))  # type: ignore[no-untyped-call]


def _floats(tensors: Sequence[Tensor]) -> list[object]:
    return [capsule(own if own.dtype is _FLOAT else own.float()) for own in tensors]


def _blanks(like: Tensor, shapes: Sequence[Shape]) -> tuple[list[Tensor], list[object]]:
    """Tensors for the engine to fill, and their capsules."""
    blank = like.new_empty
    blanks = [blank(*shape or [()], dtype=_FLOAT) for shape in shapes]
    return blanks, list(map(to_dlpack, blanks))


def _forward(program: Program, operands: Sequence[Tensor]) -> tuple[list[Tensor], ScanTape]:
    """The operands are the sequence, the noise, the states and the fixed tensors."""
    (_, scanned, changing), steps, count = program.ends, operands[0].shape[0], program.y_count
    shapes = [(steps, *shape) if index < count else shape for index, (shape, _) in enumerate(program.results)]
    (results, lent), read = _blanks(operands[0], shapes), _floats(operands)
    reads: Any = read[changing:], read[:scanned], read[scanned:changing]
    writes: Any = lent[:count], lent[count:], []
    tape = program.native.forward(steps, reads, writes, torch.get_num_threads())
    return [own if dtype is _FLOAT else own.to(dtype) for own, (_, dtype) in zip(results, program.results)], tape


def _backward(
    program: Program, tape: ScanTape, operands: Sequence[Tensor], given: Sequence[Any]
) -> list[Tensor | None]:
    (_, scanned, changing), steps, count = program.ends, operands[0].shape[0], program.y_count
    places = program.wanted + [scanned + index for index in program.carried]
    blanks, lent = _blanks(operands[0], [operands[place].shape for place in places] + program.total_shapes)
    of_ys = [own for own, has in zip(given, program.takes_gradient) if has]
    pairs = [(given[count + index], operands[scanned + index]) for index in program.carried]
    of_states = [torch.zeros_like(state) if own is None else own for own, state in pairs]
    reads: Any = _floats(operands[changing:]), _floats([*operands[:scanned], *of_ys]), _floats(of_states)
    writes: Any = lent[: len(program.wanted)], lent[len(program.wanted) : len(places)], lent[len(places) :]
    program.native.backward(tape, steps, reads, writes, torch.get_num_threads())
    found, totals = dict(zip(places, blanks)), blanks[len(places) :]
    return [*map(found.get, range(changing)), *[recipe and recipe(totals) for recipe in program.recipes]]


class Scanned(torch.autograd.Function):
    """It takes the operands, and then the tensors that the fixed ones were computed from. Only a replay needs those."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Program, Replay, list[int]], *tensors: Tensor) -> tuple[Tensor, ...]:
        program, ctx.call = call[0].expected, call
        ctx.set_materialize_grads(False)
        operands = tensors[: program.ends[2] + len(program.recipes)]
        results, tape = _forward(program, operands)
        ctx.save_for_backward(keep((program, tape)), *operands)
        if not all(program.is_differentiable):
            ctx.mark_non_differentiable(*(own for own, has in zip(results, program.is_differentiable) if not has))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (program, replay, outer_ids), (handle, *operands) = ctx.call, ctx.saved_tensors
        if needs_pytorch(given):
            count, scanned, changing = program.ends
            xs, noise, states = operands[:count], operands[count:scanned], operands[scanned:changing]
            of_inputs, of_roots = replay.gradients(xs, states, noise, given)
            by_id = dict(zip(map(id, replay.roots), of_roots))
            of_outer = [by_id.pop(own, None) for own in outer_ids]
            return None, *of_inputs[:count], *[None] * len(noise), *of_inputs[count:], *of_outer
        # The tape may be of another variant. Checkpointing gives that of another call, whose cell may have changed.
        saved, program = kept(handle), program.for_gradients(tuple([own is None for own in given]))
        tape = saved[1] if saved and saved[0] is program else _forward(program, operands)[1]
        return None, *_backward(program, tape, operands, given), *[None] * (len(outer_ids) - len(program.recipes))
