"""Stacks in PyTorch's own operators, for what its layers lack: attention and resets."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from recurra.torch._scan import unroll


def by_slot(parameters: Sequence[Tensor], has_bias: bool, has_projection: bool) -> list[dict[str, Tensor]]:
    """Sorts the flat list of a stack's parameters."""
    stems = _stems(has_bias, has_projection)
    return [dict(zip(stems, parameters[first:])) for first in range(0, len(parameters), len(stems))]


def parameters_of(module: nn.RNNBase) -> list[Any]:
    """That flat list. Pruning and weight norm put new tensors under the parameters' names."""
    own, shadows = module._parameters, module.__dict__
    names = _names(module.bias, module.proj_size > 0, module.num_layers, module.bidirectional)
    return [own[name] if name in own and name not in shadows else getattr(module, name) for name in names]


@functools.cache
def _names(has_bias: bool, has_projection: bool, layers: int, is_bidirectional: bool) -> list[str]:
    stems, ends = _stems(has_bias, has_projection), ["", "_reverse"] if is_bidirectional else [""]
    return [f"{stem}_l{layer}{end}" for layer in range(layers) for end in ends for stem in stems]


def _stems(has_bias: bool, has_projection: bool) -> list[str]:
    return ["weight_ih", "weight_hh"] + ["bias_ih", "bias_hh"] * has_bias + ["weight_hr"] * has_projection


def _step(cell: str, slot: dict[str, Tensor], token: tuple[Tensor, Any], states: list[Tensor]) -> tuple[Any, Any]:
    """The token is `W x + b`, with any attention."""
    (given, attention), h = token, states[0]
    own = linear(h, slot["weight_hh"], slot.get("bias_hh"))
    if cell == "lstm":
        i, f, g, o = (given + own).chunk(4, 1)
        c = f.sigmoid() * states[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        h = linear(h, slot["weight_hr"]) if "weight_hr" in slot else h
        return h, [h, c]
    if cell.startswith("rnn"):
        h = (given + own).relu() if cell == "rnn-relu" else (given + own).tanh()
        return h, [h]
    (xr, xz, xn), (hr, hz, hn) = given.chunk(3, 1), own.chunk(3, 1)
    z = (xz + hz).sigmoid()
    z = z if attention is None else (1 - attention.unsqueeze(1)) * z
    h = z * h + (1 - z) * (xn + (xr + hr).sigmoid() * hn).tanh()
    return h, [h]


def run_slots(
    cell: str,
    slots: list[dict[str, Tensor]],
    x: Tensor,
    states: Sequence[Tensor],
    tokens: Sequence[Any],
    lengths: Tensor | None = None,
    directions: int = 1,
    dropout_rate: float = 0,
) -> tuple[Tensor, list[Tensor]]:
    """The sequence is time-major. `tokens` are its resets and its attention."""
    outputs, size = slots[0]["weight_hh"].shape
    sizes = [size, outputs // 4] if cell == "lstm" else [size]
    states, last = states or [x.new_zeros(len(slots), x.size(1), size) for size in sizes], []
    for first in range(0, len(slots), directions):
        x, halves = dropout(x, dropout_rate) if first and dropout_rate else x, []
        for index in range(first, first + directions):
            slot, initial = slots[index], [state[index] for state in states]
            given = linear(x, slot["weight_ih"], slot.get("bias_ih")), tokens[1]
            output, final = unroll(
                functools.partial(_step, cell, slot), given, initial, index > first, lengths, tokens[0]
            )
            halves.append(output)
            last.append(final)
        x = torch.cat(halves, 2) if halves[1:] else halves[0]
    return x, [torch.stack(state) for state in zip(*last)]


def run_in_pytorch(
    module: nn.RNNBase, cell: str, input: Any, states: Sequence[Tensor], resets: Any, attention: Any
) -> tuple[Any, Any]:
    """What one of Recurra's layers gives."""
    lengths, is_packed = None, isinstance(input, PackedSequence)
    x, tokens = input, [resets, attention]
    if is_packed:
        x, lengths = pad_packed_sequence(input)
        tokens = [None if own is None else pad_packed_sequence(own)[0] for own in tokens]
    tokens = [own.squeeze(-1) if own is not None and own.dim() == x.dim() else own for own in tokens]
    is_batched = x.dim() == 3
    if not is_batched:
        x, states = x.unsqueeze(1), [state.unsqueeze(1) for state in states]
        tokens = [None if own is None else own.unsqueeze(1) for own in tokens]
    batch_first = module.batch_first and is_batched and not is_packed
    if batch_first:
        x, tokens = x.transpose(0, 1), [None if own is None else own.transpose(0, 1) for own in tokens]

    output: Any
    slots, rate = by_slot(parameters_of(module), module.bias, module.proj_size > 0), module.training * module.dropout
    output, last = run_slots(cell, slots, x, states, tokens, lengths, 1 + module.bidirectional, rate)
    if lengths is not None:
        order = input.sorted_indices
        in_order = (output, lengths) if order is None else (output.index_select(1, order), lengths[order.cpu()])
        output = PackedSequence(pack_padded_sequence(*in_order).data, *input[1:])
    elif not is_batched:
        output, last = output.squeeze(1), [state.squeeze(1) for state in last]
    return output.transpose(0, 1) if batch_first else output, tuple(last) if last[1:] else last[0]
