"""The engine's forward and backward as one node of PyTorch's autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.torch._call import Call, Operands
from recurra.torch._memory import keep, kept, savable
from recurra.torch._obstacles import needs_pytorch


def run(
    call: Call, input: Tensor, attention: Tensor | None, states: list[Tensor], parameters: list[Tensor]
) -> Sequence[Tensor]:
    """The output and the final states."""
    h_0, c_0, *_ = *states, None, None
    tensors = (input, attention, h_0, c_0, *parameters)
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
        # Otherwise forward and backward would each copy it.
        saved = savable([input.contiguous(), *tensors[1:]])
        results: Sequence[Tensor] = Recurrence.apply(call, *saved)  # type: ignore[no-untyped-call]
        return results
    return call.forward(Operands(input, attention, h_0, c_0, parameters), records=False)[0]


class Recurrence(torch.autograd.Function):
    """A whole stack over a whole batch."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> tuple[Tensor, ...]:
        operands = _operands(tensors)
        results, recording = call.forward(operands, records=True)
        assert recording is not None
        ctx.call = call
        # A tape goes only with these very values, which a hook on saved tensors may round.
        values = [None if own is None else own.detach() for own in (operands.input, operands.attention)]
        ctx.save_for_backward(keep((recording, *values)), *tensors)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        call: Call = ctx.call
        handle, *tensors = ctx.saved_tensors
        operands, wanted = _operands(tensors), ctx.needs_input_grad[1:]
        if needs_pytorch(given):
            return None, *backward_in_pytorch(functools.partial(_forward_in_pytorch, call), tensors, given, wanted)
        if (saved := kept(handle)) is not None:
            return None, *call.backward(saved[0], operands._replace(input=saved[1], attention=saved[2]), given, wanted)
        recording = call.forward(operands, records=True)[1]
        assert recording is not None
        return None, *call.backward(recording, operands, given, wanted)


def _operands(tensors: Sequence[Any]) -> Operands:
    input, attention, h_0, c_0, *parameters = tensors
    return Operands(input, attention, h_0, c_0, parameters)


def backward_in_pytorch(
    forward: Callable[[Sequence[Tensor | None]], list[Tensor]],
    tensors: Sequence[Tensor | None],
    given: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """`forward` computes the call again in PyTorch's own operators, and autograd goes back through those."""
    creates_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases, as a gradient must not also follow the history of `h_0` back to the same parameters.
        aliases = [None if tensor is None else tensor.view_as(tensor).float() for tensor in tensors]
        results = forward(aliases)
    pairs = [(result, gradient.float()) for result, gradient in zip(results, given) if gradient is not None]
    leaves = [alias for alias, want in zip(aliases, wanted) if want and alias is not None]
    outputs, of_outputs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    found = iter(torch.autograd.grad(outputs, leaves, of_outputs, create_graph=creates_graph, allow_unused=True))
    return [next(found) if want else None for want in wanted]


def _forward_in_pytorch(call: Call, tensors: Sequence[Tensor | None]) -> list[Tensor]:
    operands = _operands(tensors)
    if call.dropout or call.resets is not None or operands.attention is not None:
        raise NotImplementedError(
            "second derivatives and batched gradients are left to PyTorch, which cannot repeat a call that had dropout, "
            "resets or attention"
        )
    cell, _, hidden_size, layers, bias, bidirectional, proj_size = call.description
    input, order = operands.input, call.sorted_indices
    sizes = [proj_size or hidden_size, hidden_size] if cell == "lstm" else [hidden_size]
    states = [
        input.new_zeros(layers * (1 + bidirectional), call.rows(input), size) if state is None else state
        for state, size in zip((operands.h_0, operands.c_0), sizes)
    ]
    states = states if order is None else [state.index_select(1, order) for state in states]
    kernel = getattr(torch, "gru" if cell == "gru-lbr" else cell.replace("-", "_"))
    arguments = states if cell == "lstm" else states[0], operands.parameters, bias, layers, 0.0, True, bidirectional
    if call.batch_sizes is None:
        return list(kernel(input, *arguments, False))
    output, *last = kernel(input, call.batch_sizes, *arguments)
    return [output, *(last if order is None else (state.index_select(1, order.argsort()) for state in last))]
