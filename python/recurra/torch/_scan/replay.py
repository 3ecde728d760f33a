"""Second derivatives and batched gradients: the plain loop takes the steps again, and autograd goes back through those."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recurra.torch._obstacles import DispatchMode, is_in_step, tensor_obstacle
from recurra.torch._scan.derivative import Derivative, edge_of
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.fingerprint import Fingerprint
from recurra.torch._scan.loop import Cell, Loop
from recurra.torch._scan.noise import RANDOM
from recurra.torch._scan.program import NEUTRAL
from recurra.torch._scan.tree import Structure, flatten, unflatten


@dataclass
class Replay:
    cell: Cell
    # Those of the sequence and of the state.
    structures: tuple[Structure, Structure]
    is_reversed: bool
    is_strict: bool
    # The tensors that a step takes from outside, in order, and the record of its fingerprint.
    roots: list[Tensor]
    record: list[object]

    def gradients(
        self, xs: Sequence[Tensor], states: Sequence[Tensor], noise: Sequence[Tensor], given: Sequence[Tensor | None]
    ) -> tuple[list[Tensor | None], list[Tensor | None]]:
        """Those of the sequence and the states, and those of the roots."""
        if self.is_strict:
            raise ScanError("the cell cannot be compiled because of a second derivative or a batched gradient")
        warnings.warn("`scan` runs as a plain Python loop for a second derivative or a batched gradient", stacklevel=2)
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            inputs = [own.view_as(own) for own in [*xs, *states]]
            results = self._run(inputs[: len(xs)], inputs[len(xs) :], noise)
        pairs = [(own, gradient) for own, gradient in zip(results, given) if own.requires_grad and gradient is not None]
        found = _pull_back([own for own, _ in pairs], inputs + self.roots, [own for _, own in pairs])
        return found[: len(inputs)], found[len(inputs) :]

    def _run(self, xs: list[Tensor], states: list[Tensor], noise: Sequence[Tensor]) -> list[Tensor]:
        steps = range(xs[0].shape[0])
        feeder = _Feeder(own[step] for step in (steps[::-1] if self.is_reversed else steps) for own in noise)

        def step(x: Any, state: Any) -> tuple[Any, Any]:
            states = [own.view_as(own) for own in flatten(state)[0]]
            state, mode = unflatten(states, self.structures[1]), _Substitution(flatten(x)[0] + states, self.roots)
            with feeder if noise else contextlib.nullcontext(), mode:
                result = self.cell(x, state)
            mode.note(flatten(result)[0])
            if mode.record != self.record:
                raise RuntimeError("`scan` needs its cell again for a second derivative, and the cell has changed")
            return result

        token = is_in_step.set(True)
        try:
            loop = Loop(
                step, unflatten(xs, self.structures[0]), unflatten(states, self.structures[1]), self.is_reversed
            )
            return flatten(loop.finish())[0]
        finally:
            is_in_step.reset(token)


def _pull_back(results: list[Tensor], sources: list[Tensor], gradients: list[Tensor]) -> list[Tensor | None]:
    wanted = [own for own in sources if own.requires_grad]
    edges = [edge_of(own) for own in wanted]
    derivative = Derivative([edge_of(result) for result in results], set(edges))
    found: Sequence[Tensor | None]
    if tensor_obstacle(gradients, [torch.float32]) is None:
        reached = derivative.pull_back(gradients, torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad())
        found = [reached.pop(edge, None) for edge in edges]
    elif derivative.would_pass_a_stop():
        raise NotImplementedError(
            "batched gradients of a scan whose cell holds a tensor and also one that it came from"
        )
    else:
        # `vmap` allows only this way.
        found = torch.autograd.grad(results, wanted, gradients, create_graph=torch.is_grad_enabled(), allow_unused=True)
    remaining = iter(found)
    return [next(remaining) if own.requires_grad else None for own in sources]


class _Substitution(Fingerprint):
    """Gives a step the roots that it had before. `functional_call` has put the module's own back since then."""

    def __init__(self, inputs: list[Tensor], roots: list[Tensor]) -> None:
        super().__init__(inputs)
        self._former = iter(roots)
        self._substitutes: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        arguments = self._substitute(arguments)
        keywords = {name: self._substitute(own) for name, own in (keywords or {}).items()}
        return super().__torch_function__(function, types, arguments, keywords)

    def _substitute(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)([self._substitute(part) for part in value])
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._substitutes and self.place(value) is None:
            self._substitutes[id(value)] = value, next(self._former, value)
        return self._substitutes.get(id(value), (value, value))[1]


class _Feeder(DispatchMode):
    """Gives the random operators the noise that they had before."""

    def __init__(self, noise: Iterator[Tensor]) -> None:
        super().__init__()
        self._noise = noise

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, keywords = operator.overloadpacket.__name__, keywords or {}
        if name not in RANDOM:
            return operator(*arguments, **keywords)
        options = {key: own for key, own in keywords.items() if key not in NEUTRAL}
        result = RANDOM[name][1](next(self._noise).clone(), *arguments, **options)
        if name.endswith("_"):
            return arguments[0].copy_(result)
        return result if isinstance(result, tuple) else result.float()
