"""Calls of one step, or of a few in training. The engine reads the parameters where they lie, so it keeps no copy of them.

Such a call takes microseconds, so this checks only that all is plain. It declines anything else, errors included.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from recurra._native import UnpackedStack
from recurra.torch._autograd import backward_in_pytorch
from recurra.torch._loops import by_slot, run_slots
from recurra.torch._memory import blank_gradient, capsule, savable
from recurra.torch._obstacles import mode_obstacle, needs_pytorch

# Beyond these, packing the weights repays its cost.
MOST_TOKENS, MOST_STEPS = 64, 16

_FLOAT, _PLAIN = torch.float32, {Tensor, nn.Parameter}
stack_of = functools.lru_cache(maxsize=256)(UnpackedStack)


class ShortCall(NamedTuple):
    """All but the floats of a call. Its input is time-major, whatever its axes."""

    cell: str
    stack: UnpackedStack
    has_bias: bool
    steps: int
    rows: int
    state_shape: tuple[int, ...]
    # A cell has no output besides its state.
    output_shape: tuple[int, ...] | None
    resets: Tensor | None

    def run(self, input: Tensor, states: Sequence[Tensor], parameters: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """The final states and then any output, unless it declines."""
        tensors = [input, *states, *parameters]
        if not _PLAIN.issuperset(map(type, tensors)) or not input.is_cpu or input.dtype is not _FLOAT:
            return None
        try:
            for state in states:
                if state.shape != self.state_shape:
                    return None
            if torch.is_grad_enabled() and any(own.requires_grad for own in tensors):
                if not any(own.requires_grad for own in parameters):
                    # PyTorch would not keep these for frozen weights, so the caller may write to them.
                    tensors[: 1 + len(states)] = map(torch.clone, tensors[: 1 + len(states)])
                results: Sequence[Tensor] = Short.apply(self, len(states), *savable(tensors))  # type: ignore[no-untyped-call]
                return results
            return self.forward(tensors, len(states), None) if self.steps == 1 else None
        except (TypeError, ValueError, RuntimeError, BufferError):
            return None

    def forward(self, tensors: Sequence[Tensor], states: int, tape: Tensor | None) -> list[Tensor]:
        """Of the `tensors`, so many `states` lie between the input and the parameters."""
        # Under another default type or device the engine refuses these, and the call is declined.
        blank, shape, read = torch.empty, self.state_shape, list(map(capsule, tensors))
        results = [blank(*shape), blank(*shape)] if self.cell == "lstm" else [blank(*shape)]
        last, output = list(map(to_dlpack, results)), None
        if self.output_shape:
            results.append(blank(*self.output_shape))
            output = to_dlpack(results[-1])
        others = output, None if tape is None else to_dlpack(tape)
        operands = self._operands(read[0], read[1 + states :])
        self.stack.forward(operands, read[1 : 1 + states], last, others, torch.get_num_threads())
        return results

    def backward(
        self,
        tape: Tensor,
        tensors: Sequence[Tensor],
        given: Sequence[Tensor | None],
        wanted: Sequence[bool],
        states: int,
    ) -> list[Tensor | None]:
        """The gradients of the `tensors` that are `wanted`, and perhaps of others."""
        input, parameters, count = tensors[0], tensors[1 + states :], 1 + (self.cell == "lstm")
        blank, read = input.new_empty, [None if own is None else capsule(own) for own in given]
        of_input = blank(*input.shape) if wanted[0] else None
        of_states = [blank(*self.state_shape) for _ in range(count)]
        of_parameters = list(map(blank_gradient, parameters)) if any(wanted[1 + states :]) else []
        self.stack.backward(
            (self._operands(capsule(input), list(map(capsule, parameters))), capsule(tape)),
            (read[count] if self.output_shape else None, read[0], read[1] if count > 1 else None),
            (
                of_input if of_input is None else to_dlpack(of_input),
                [*map(to_dlpack, of_states)],
                [*map(to_dlpack, of_parameters)],
            ),
            torch.get_num_threads(),
        )
        return [of_input, *of_states[:states], *of_parameters, *[None] * (len(parameters) - len(of_parameters))]

    def _operands(self, input: object, parameters: list[object]) -> Any:
        return self.steps, self.rows, input, None if self.resets is None else capsule(self.resets), parameters

    def in_pytorch(self, states: int, tensors: Sequence[Any]) -> list[Tensor]:
        x, tokens = tensors[0].reshape(self.steps, self.rows, -1), (self.steps, self.rows)
        initial = [own.reshape(-1, self.rows, self.state_shape[-1]) for own in tensors[1 : 1 + states]]
        slots, resets = by_slot(tensors[1 + states :], self.has_bias, False), self.resets
        output, last = run_slots(
            self.cell, slots, x, initial, (resets if resets is None else resets.reshape(tokens), None)
        )
        last = [own.reshape(self.state_shape) for own in last]
        return [*last, output.reshape(self.output_shape)] if self.output_shape else last


def is_barred() -> bool:
    """Whether something expects PyTorch's own operators, or another type."""
    return torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or mode_obstacle() is not None


class Short(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: ShortCall, states: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        tape = tensors[0].new_empty(call.stack.tape_len(call.steps * call.rows))
        results, ctx.call = call.forward(tensors, states, tape), (call, states)
        ctx.save_for_backward(tape, *tensors)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (call, states), (tape, *tensors), wanted = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[2:]
        if needs_pytorch(given):
            return None, None, *backward_in_pytorch(functools.partial(call.in_pytorch, states), tensors, given, wanted)
        return None, None, *call.backward(tape, tensors, given, wanted, states)
