"""Stacks as TorchScript loops, for those that no ONNX operator has: those with attention or resets."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

# Whether a module is being traced for its conversion.
is_converting = ContextVar("is_converting", default=False)


def _lstm(
    xs: Tensor, keep: Tensor, h: Tensor, c: Tensor, r: Tensor, projection: Tensor, projects: bool
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = []
    for step in range(xs.size(0)):
        i, f, g, o = (xs[step] + torch.matmul(keep[step] * h, r)).chunk(4, 1)
        c = torch.sigmoid(f) * (keep[step] * c) + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        h = torch.matmul(h, projection) if projects else h
        outputs.append(h)
    return torch.stack(outputs), h, c


def _gru(xs: Tensor, keep: Tensor, h: Tensor, r: Tensor, bias: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
    outputs = []
    for step in range(xs.size(0)):
        h = keep[step] * h
        xr, xz, xn = xs[step].chunk(3, 1)
        hr, hz, hn = (torch.matmul(h, r) + bias).chunk(3, 1)
        z = (1 - attention[step]) * torch.sigmoid(xz + hz)
        h = z * h + (1 - z) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
        outputs.append(h)
    return torch.stack(outputs), h


def _rnn(xs: Tensor, keep: Tensor, h: Tensor, r: Tensor, is_relu: bool) -> tuple[Tensor, Tensor]:
    outputs = []
    for step in range(xs.size(0)):
        h = xs[step] + torch.matmul(keep[step] * h, r)
        h = torch.relu(h) if is_relu else torch.tanh(h)
        outputs.append(h)
    return torch.stack(outputs), h


@functools.cache
def _scripted(function: Callable[..., tuple[Tensor, ...]]) -> Any:
    return torch.jit.script(function)


def _scan(
    cell: str,
    slots: Sequence[dict[str, Tensor]],
    directions: int,
    batch_first: bool,
    x: Tensor,
    states: Sequence[Tensor],
    resets: Tensor | None = None,
    attention: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The output and the final states. Each of the `slots` has its parameters by their stems, such as `weight_ih`."""
    x = x.transpose(0, 1) if batch_first else x
    keep, scores = torch.ones_like(x[..., :1]), torch.zeros_like(x[..., :1])
    if resets is not None:
        keep = 1 - (resets.transpose(0, 1) if batch_first else resets).unsqueeze(2).float()
    if attention is not None:
        scores = (attention.transpose(0, 1) if batch_first else attention).unsqueeze(2)
    last = []
    for first in range(0, len(slots), directions):
        forward, *final = _run(cell, slots[first], x, keep, scores, [state[first] for state in states])
        last.append(final)
        if directions == 1:
            x = forward
            continue
        # In reverse, a token's reset takes effect after that token.
        late = torch.cat([torch.ones_like(keep[:1]), keep[1:].flip(0)])
        initial = [state[first + 1] for state in states]
        reverse, *final = _run(cell, slots[first + 1], x.flip(0), late, scores.flip(0), initial)
        last.append(final)
        x = torch.cat([forward, reverse.flip(0)], 2)
    return x.transpose(0, 1) if batch_first else x, *(torch.stack(state) for state in zip(*last))


def _run(cell: str, slot: dict[str, Tensor], x: Tensor, keep: Tensor, scores: Tensor, states: list[Tensor]) -> Any:
    xs, r = linear(x, slot["weight_ih"], slot.get("bias_ih")), slot["weight_hh"].t()
    bias = slot.get("bias_hh", torch.zeros(1))
    if cell == "lstm":
        return _scripted(_lstm)(xs + bias, keep, *states, r, slot.get("weight_hr", r).t(), "weight_hr" in slot)
    if cell.startswith("rnn"):
        return _scripted(_rnn)(xs + bias, keep, *states, r, cell == "rnn-relu")
    return _scripted(_gru)(xs, keep, *states, r, bias, scores)


def by_slot(parameters: Sequence[Tensor], has_bias: bool, has_projection: bool) -> list[dict[str, Tensor]]:
    """Sorts the flat list of a stack's parameters."""
    stems = ["weight_ih", "weight_hh"] + ["bias_ih", "bias_hh"] * has_bias + ["weight_hr"] * has_projection
    return [dict(zip(stems, parameters[first:])) for first in range(0, len(parameters), len(stems))]


def scan_layer(
    module: nn.RNNBase, cell: str, x: Tensor, states: Sequence[Tensor], resets: Any, attention: Any
) -> tuple[Any, Any]:
    """What one of Recurra's layers gives for a tensor."""
    module._update_flat_weights()
    parameters = [weight for weight in module._flat_weights if weight is not None]
    slots = by_slot(parameters, module.bias, module.proj_size > 0)
    resets, attention = (
        own.squeeze(-1) if own is not None and own.dim() == x.dim() else own for own in (resets, attention)
    )
    is_batched = x.dim() == 3
    if not is_batched:
        x, states = x.unsqueeze(1), [state.unsqueeze(1) for state in states]
        resets, attention = (None if own is None else own.unsqueeze(1) for own in (resets, attention))
    batch_first = module.batch_first and is_batched
    sizes = [module.proj_size or module.hidden_size] + [module.hidden_size] * (cell == "lstm")
    states = states or [x.new_zeros(len(slots), x.size(0 if batch_first else 1), size) for size in sizes]
    results = _scan(cell, slots, 1 + module.bidirectional, batch_first, x, states, resets, attention)
    output, *last = (result if is_batched else result.squeeze(1) for result in results)
    return output, tuple(last) if last[1:] else last[0]
