"""One real step of a loop: with its fingerprint alone, or with all its operators and those of its gradient."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.torch._obstacles import is_in_step
from recurra.torch._scan.derivative import Derivative, Edge, edge_of, follows_python
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.fingerprint import Fingerprint
from recurra.torch._scan.loop import Loop
from recurra.torch._scan.overrides import without_onednn
from recurra.torch._scan.recorder import Call, Recorder, Ref, Watcher
from recurra.torch._scan.tree import flatten, stranger, unflatten


class Trace(NamedTuple):
    """All that a program is made from. Each list of gradients has `None` for a tensor that has none."""

    calls: tuple[Call, ...]
    xs: tuple[Ref, ...]
    states: tuple[Ref, ...]
    # What is the same in all steps. PyTorch computes it once, from any parameters, and differentiates that.
    fixed: tuple[Ref, ...]
    ys: tuple[Ref, ...]
    nexts: tuple[Ref, ...]
    # The gradients that are given for `ys` and `nexts`, and those that follow for `xs`, `states` and `fixed`.
    given: tuple[Ref | None, ...]
    found: tuple[Ref | None, ...]
    is_reversed: bool


class Step:
    """Takes the next step of a loop. With a `recorder`, it is told of the operators of one that `trains` or not."""

    def __init__(self, loop: Loop, recorder: Recorder | None = None, trains: bool = False) -> None:
        states, self.state_structure = flatten(loop.state)
        if other := stranger(self.state_structure):
            raise ScanError(f"a state that holds a Python {other}")
        self.xs, self.is_reversed = loop.next_x(), loop.is_reversed
        if recorder is None:
            # A tensor that is given twice, or that the cell also holds, is a new object in each place.
            self.states = [state.view_as(state) for state in states]
            self.fingerprint = Fingerprint(self.xs + self.states)
        else:
            self.xs, self.states = [_fresh(x, False) for x in self.xs], [_fresh(state, trains) for state in states]
            self.inputs = [recorder.give(own, changes=True) for own in self.xs + self.states]
            self.fingerprint = watcher = Watcher(self.xs + self.states, recorder)
            self.calls = watcher.calls

        state, token = unflatten(self.states, self.state_structure), is_in_step.set(True)
        try:
            with _own_saved_tensors(), _recording(recorder), self.fingerprint:
                y, state = loop.call(self.xs, state)
        finally:
            is_in_step.reset(token)
        loop.advance(y, state)
        (self.ys, self.y_structure), (self.nexts, structure) = flatten(y), flatten(state)
        self.fingerprint.note(self.ys + self.nexts)
        self.keeps_its_form = structure == self.state_structure and all(
            old.shape == new.shape and old.dtype == new.dtype for old, new in zip(self.states, self.nexts)
        )

    @property
    def roots(self) -> list[Tensor]:
        return [self.fingerprint.tensors[place] for place in self.fingerprint.roots]

    def trains(self) -> bool:
        return torch.is_grad_enabled() and any(own.requires_grad for own in self.xs + self.states + self.roots)

    def key(self) -> Hashable:
        """It is equal for two steps that compute the same, if both train or neither does."""
        wanted = torch.is_grad_enabled() and tuple(x.requires_grad for x in self.xs)
        return tuple(self.fingerprint.record), wanted, self.state_structure, self.y_structure, self.is_reversed

    def trace(self, recorder: Recorder, trains: bool) -> tuple[Trace, list[Tensor], bool]:
        """The trace of a recorded step, its fixed tensors, and whether the fingerprint vouches for all of it."""
        results = self.ys + self.nexts
        refs = [recorder.ref(result) for result in results]
        recorder.fingerprint = None
        known = [(recorder.known_ref(own), own) for own in [*recorder.given.values(), *self.fingerprint.tensors]]
        fixed = {ref: own for ref, own in known if ref is not None and not recorder.changes(ref)}

        given: list[Ref | None] = [None] * len(results)
        found: dict[int, Ref] = {}
        is_vouched_for = not recorder.has_hidden_calls
        if trains:
            wanted = [index for index, result in enumerate(results) if result.requires_grad]
            gradients = [torch.ones(results[index].shape) for index in wanted]
            for index, gradient in zip(wanted, gradients):
                given[index] = recorder.give(gradient, changes=True)
            # A custom backward need not be linear, so it must see the gradient of each step, and not their sum.
            outside = {edge_of(own) for own in recorder.given.values() if own.requires_grad}
            for ref, own in fixed.items():
                if own.requires_grad and follows_python(edge_of(own), outside):
                    fixed[ref] = own.detach()
            sources: dict[Edge, Tensor] = {
                edge_of(own): own for own in [*fixed.values(), *self.xs, *self.states] if own.requires_grad
            }
            derivative = Derivative([edge_of(results[index]) for index in wanted], sources)
            reached = derivative.pull_back(gradients, recorder)
            found = {id(sources[edge]): recorder.ref(gradient) for edge, gradient in reached.items()}
            is_vouched_for &= not derivative.has_python
        if recorder.obstacle:
            raise ScanError(recorder.obstacle)
        # A custom backward may read more tensors.
        fixed |= {Ref(call, 0): own for call, own in recorder.given.items() if not recorder.calls[call].changes}

        count, tensors = len(self.xs), list(fixed.values())
        ports = self.inputs[:count], self.inputs[count:], fixed, refs[: len(self.ys)], refs[len(self.ys) :]
        xs, states, fixed_refs, ys, nexts = map(tuple, ports)
        of_inputs = tuple(found.get(id(own)) for own in self.xs + self.states + tensors)
        trace = Trace(
            tuple(recorder.calls), xs, states, fixed_refs, ys, nexts, tuple(given), of_inputs, self.is_reversed
        )
        return trace, tensors, is_vouched_for


def _fresh(state: Tensor, trains: bool) -> Tensor:
    """A state that needs no gradient in this step may need one in a later step."""
    if trains and state.is_floating_point() and not state.requires_grad:
        state = state.clone().requires_grad_()
    return state.clone(memory_format=torch.contiguous_format)


def _own_saved_tensors() -> contextlib.AbstractContextManager[object]:
    """Hides a step from the hooks of checkpointing, which must see the same whether or not the cell is known."""
    hooks_in_force = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    if hooks_in_force is not None and hooks_in_force(False) is None:
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(_detach_unseen, lambda tensor: tensor)


def _detach_unseen(tensor: Tensor) -> Tensor:
    """It is no call of the cell's, so it stays out of the fingerprint."""
    with torch._C.DisableTorchFunction():  # type: ignore[no-untyped-call]
        return tensor.detach()


def _recording(recorder: Recorder | None) -> contextlib.AbstractContextManager[object]:
    # TorchScript's optimiser would call other functions in one step than in the next.
    return torch.jit.optimized_execution(False) if recorder is None else _without_fused_layers(recorder)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _without_fused_layers(recorder: Recorder) -> Iterator[None]:
    """oneDNN would make one opaque operator of an `nn.LSTM` within the cell, as TorchScript would of its own graph."""
    with without_onednn(), torch.jit.optimized_execution(False), recorder:  # type: ignore[attr-defined]
        yield
