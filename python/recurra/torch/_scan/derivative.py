"""Going back through a part of autograd's graph.

`torch.autograd.grad` would go on past a tensor whose history leads to another that is asked for, and so count that path
twice. It would also run the hooks of the parameters. This calls the same nodes, and stops at each edge that it is given.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from recurra.torch._scan.errors import ScanError

# A node, and the number of one of the gradients that it takes.
Edge: TypeAlias = tuple[Any, int]


def edge_of(tensor: Tensor) -> Edge:
    edge = torch.autograd.graph.get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def follows_python(edge: Edge, stops: Collection[Edge]) -> bool:
    """Whether a custom `autograd.Function` lies between it and the `stops`."""
    waiting, seen = [edge], set(stops)
    while waiting:
        if (edge := waiting.pop()) not in seen and edge[0] is not None:
            if isinstance(edge[0], BackwardCFunction):
                return True
            seen.add(edge)
            waiting += edge[0].next_functions
    return False


class Derivative:
    """The nodes between some `results` and the `stops`."""

    def __init__(self, results: Sequence[Edge], stops: Collection[Edge]) -> None:
        self._results, self._stops = results, stops
        # For each node, the others that give it a gradient.
        self._senders: Counter[Any] = Counter()
        self._nodes = dict.fromkeys(edge[0] for edge in results if edge not in stops)
        waiting = list(self._nodes)
        while waiting:
            node = waiting.pop()
            if hasattr(node, "variable") or node.name() == "BackwardHookFunctionBackward":
                raise ScanError("a backward hook, or a tensor that needs a gradient and that no operator reads")
            for following, _ in self._inner_edges(node):
                self._senders[following] += 1
                if following not in self._nodes:
                    self._nodes[following] = None
                    waiting.append(following)

    @property
    def has_python(self) -> bool:
        """Whether it has the backward of a custom `autograd.Function`."""
        return any(isinstance(node, BackwardCFunction) for node in self._nodes)

    def would_pass_a_stop(self) -> bool:
        """Whether the history of one stop leads to another."""
        waiting = [node for node, _ in self._stops]
        seen = set(waiting)
        while waiting:
            edges = [edge for edge in waiting.pop().next_functions if edge[0] is not None]
            if any(edge in self._stops for edge in edges):
                return True
            waiting += {node for node, _ in edges} - seen
            seen.update(waiting)
        return False

    def pull_back(self, gradients: Sequence[Tensor], mode: AbstractContextManager[object]) -> dict[Edge, Tensor]:
        """From those of the results, the gradients that reach the stops. The nodes are called within the `mode`."""
        found: dict[Edge, Tensor] = {}

        def run(_: Tensor) -> None:
            with mode:
                found.update(self._pull_back(gradients))

        # Within `autograd.grad`, a node skips the gradients that this call does not want. A `backward` wants all.
        seed = torch.zeros((), requires_grad=True)
        seed.register_hook(run)  # type: ignore[no-untyped-call]
        seed.backward()  # type: ignore[no-untyped-call]
        return found

    def _pull_back(self, gradients: Sequence[Tensor]) -> dict[Edge, Tensor]:
        sums: dict[Edge, Tensor] = {}
        for edge, gradient in zip(self._results, gradients, strict=True):
            _add(sums, edge, gradient)
        senders = self._senders.copy()
        ready = [node for node in self._nodes if not senders[node]]
        while ready:
            node = ready.pop()
            edges = [(node, number) for number in range(len(node._input_metadata))]
            given = [None if edge in self._stops else sums.pop(edge, None) for edge in edges]
            for edge, found in _call(node, given) if any(own is not None for own in given) else ():
                if found is not None:
                    _add(sums, edge, found)
            for following, _ in self._inner_edges(node):
                senders[following] -= 1
                ready += [] if senders[following] else [following]
        return sums

    def _inner_edges(self, node: Any) -> list[Edge]:
        return [edge for edge in node.next_functions if edge[0] is not None and edge not in self._stops]


def _call(node: Any, given: list[Tensor | None]) -> list[tuple[Edge, Tensor | None]]:
    edges = node.next_functions
    if isinstance(node, BackwardCFunction):
        custom: Any = node
        kinds = custom._input_metadata
        found = custom.apply(*(torch.zeros(kind.shape) if own is None else own for own, kind in zip(given, kinds)))
        # It gives one for each argument of its forward, but has edges only for the tensors.
        wanted = [
            own for own, needs in zip(found if isinstance(found, tuple) else [found], custom.needs_input_grad) if needs
        ]
        return list(zip([edge for edge in edges if edge[0] is not None], wanted, strict=True))
    found = node(*given)
    return [pair for pair in zip(edges, found if isinstance(found, tuple) else [found]) if pair[0][0] is not None]


def _add(sums: dict[Edge, Tensor], edge: Edge, gradient: Tensor) -> None:
    kind = edge[0]._input_metadata[edge[1]]
    # A node leaves it to the engine to undo a broadcast or a change of type.
    gradient = gradient.sum_to_size(kind.shape).to(kind.dtype)
    sums[edge] = sums[edge] + gradient if edge in sums else gradient
