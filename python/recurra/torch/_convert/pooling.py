"""Pooling with a window that follows the input's size, as in `max_pool1d(y, y.size(2))`. ONNX's is a constant."""

from collections.abc import Callable
from typing import Any

from recurra.torch._convert.nodes import Rule, constant, known, size


def rules(usual: Callable[[str], Rule]) -> dict[str, Rule]:
    reductions = {"max_pool1d": "ReduceMax", "avg_pool1d": "ReduceMean"}
    return {name: _pool(usual(name), reduction) for name, reduction in reductions.items()}


def _pool(usual: Rule, reduction: str) -> Rule:
    def pool(g: Any, x: Any, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Any:
        dilation, rounds_up = map(known, rest) if reduction == "ReduceMax" else ([1], known(rest[0]))
        if known(kernel) is not None or (known(padding), dilation, rounds_up) != ([0], [1], False):
            return usual(g, x, kernel, stride, padding, *rest)
        width, zero, one = _only(g, kernel), constant(g, 0), constant(g, 1)
        step = width if known(stride) == [] else _only(g, stride)
        starts = g.op("Range", zero, g.op("Add", g.op("Sub", size(g, x, -1), width), one), step)
        places = g.op("Add", g.op("Unsqueeze", starts, constant(g, [1])), g.op("Range", zero, width, one))
        return g.op(reduction, g.op("Gather", x, places, axis_i=-1), constant(g, [-1]), keepdims_i=0)

    return pool


def _only(g: Any, values: Any) -> Any:
    node = values.node()
    return node.input() if node.kind() == "prim::ListConstruct" else g.op("Gather", values, constant(g, 0))
