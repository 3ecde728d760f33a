"""Recurrent stacks as ONNX's own operators, for `torch.export`, which would otherwise fix their length."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.torch._loops import by_slot

# For each of PyTorch's functions: the operator, and PyTorch's gates in ONNX's order.
_OPERATORS = {
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "gru": ("GRU", [1, 0, 2]),
    "rnn_tanh": ("RNN", [0]),
    "rnn_relu": ("RNN", [0]),
}


class StacksAsOperators(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        # The call on a packed sequence has its parameters in the fourth place.
        if name in _OPERATORS and isinstance(arguments[3], bool) and not _has_projection(*arguments):
            return _stack(name, *arguments)
        return function(*arguments, **keywords or {})


def _has_projection(x: Tensor, states: Any, parameters: Any, has_bias: Any, layers: int, *rest: Any) -> bool:
    return len(parameters) // (layers * (2 if rest[2] else 1)) % 2 == 1


def _stack(name: str, x: Tensor, hx: Any, parameters: list[Tensor], has_bias: bool, *rest: Any) -> tuple[Tensor, ...]:
    (operator, order), (*_, is_bidirectional, batch_first) = _OPERATORS[name], rest
    slots, directions = by_slot(parameters, has_bias, False), 1 + is_bidirectional
    states, size = [hx] if isinstance(hx, Tensor) else hx, slots[0]["weight_hh"].size(1)
    options: dict[str, Any] = {"hidden_size": size, "direction": "bidirectional" if is_bidirectional else "forward"}
    options |= {"linear_before_reset": 1} if name == "gru" else {}
    options |= {"activations": ["Relu"] * directions} if name == "rnn_relu" else {}

    def stacked(first: int, stem: str) -> Tensor:
        gates = (slot[stem].chunk(len(order)) for slot in slots[first : first + directions])
        return torch.stack([torch.cat([own[gate] for gate in order]) for own in gates])

    if not hasattr(torch.onnx, "ops"):
        raise NotImplementedError("a recurrent layer needs PyTorch 2.8 here")
    x, last = x.transpose(0, 1) if batch_first else x, []
    for first in range(0, len(slots), directions):
        bias = torch.cat([stacked(first, "bias_ih"), stacked(first, "bias_hh")], 1) if has_bias else None
        initial = [state[first : first + directions] for state in states]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            operator,
            [x, stacked(first, "weight_ih"), stacked(first, "weight_hh"), bias, None, *initial],
            options,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[[x.size(0), directions, x.size(1), size], *(state.shape for state in initial)],
        )
        x = torch.cat(y.unbind(1), 2)
        last.append(final)
    return x.transpose(0, 1) if batch_first else x, *(torch.cat(state) for state in zip(*last))
