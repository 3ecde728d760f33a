"""A scan in a trace for `convert`. One step is traced between two marks, and `_convert/loops.py` makes it a loop's body.

Each mark's first operands have the types of its results, so that the exporter knows which of their sizes are open.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.torch._obstacles import is_converting
from recurra.torch._scan.loop import Loop
from recurra.torch._scan.tree import flatten, unflatten

DOMAIN = "recurra.marks"


class _Mark(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, note: tuple[str, Sequence[Tensor], dict[str, int]], *operands: Tensor) -> Any:
        return tuple(result.clone() for result in note[1])

    @staticmethod
    def symbolic(g: Any, note: tuple[str, Sequence[Tensor], dict[str, int]], *operands: Any) -> Any:
        name, values, attributes = note
        results = g.op(f"{DOMAIN}::{name}", *operands, outputs=len(values), **attributes)
        results = results if len(values) > 1 else [results]
        return tuple(result.setType(like.type()) for result, like in zip(results, operands))


def run_marked(loop: Loop) -> tuple[Any, Any]:
    """`Begin` takes the states, a step of the sequence, and the sequence. It gives the states and a step.

    `End` takes the likes of its results, the next states, the `y` of a step, and all that `Begin` gave. It gives the
    last states and the stacked `y`.
    """
    (states, structure), xs = flatten(loop.state), loop.xs
    firsts = [*states, *(x[0] for x in xs)]
    inputs = _mark("Begin", _untraced(lambda: [own.detach() for own in firsts]), [*firsts, *xs], scanned_i=len(xs))
    y, state = loop.call(list(inputs[len(states) :]), unflatten(inputs, structure))
    (ys, y_structure), (nexts, next_structure) = flatten(y), flatten(state)
    if next_structure != structure:
        # The state starts as `None`, so the loop cannot take the first step.
        loop.advance(*loop.call(loop.next_x(), loop.state))
        rest, last = run_marked(Loop(loop.cell, unflatten(loop.rest(1), loop.structure), loop.state, loop.is_reversed))
        return loop.joined(1, rest), last

    likes = [*states, *(own.unsqueeze(0).expand(xs[0].size(0), *own.size()) for own in ys)]
    values = _untraced(lambda: flatten(loop.finish()[::-1])[0])
    results = _mark("End", values, [*likes, *nexts, *ys, *inputs], reversed_i=int(loop.is_reversed))
    return unflatten(results[len(states) :], y_structure), unflatten(results, structure)


def _mark(name: str, values: Sequence[Tensor], operands: Sequence[Tensor], **attributes: int) -> Sequence[Tensor]:
    results: Sequence[Tensor] = _Mark.apply((name, values, attributes), *operands)  # type: ignore[no-untyped-call]
    return results


def _untraced(compute: Any) -> list[Tensor]:
    native: Any = torch._C
    trace, token = native._get_tracing_state(), is_converting.set(False)
    native._set_tracing_state(None)
    try:
        with native.DisableTorchFunction():
            return list(compute())
    finally:
        native._set_tracing_state(trace)
        is_converting.reset(token)
