"""A step that only shows its fingerprint.

Computing the first step in PyTorch takes as long as the engine needs for a hundred small ones. So a cell that has no side
effects is first given the results of a recorded step in place of its own. Only what is the same in all steps is computed.
If the cell then does anything else, nothing is lost, and it takes a real step.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recurra.torch._scan.fingerprint import Fingerprint
from recurra.torch._scan.loop import Loop
from recurra.torch._scan.program import Program
from recurra.torch._scan.recorder import Recorder
from recurra.torch._scan.trace import Step
from recurra.torch._scan.tree import Structure, flatten, mapped, unflatten


@dataclass
class Script:
    """A recorded step, without its history in autograd."""

    program: Program
    # Those of its fixed tensors.
    places: list[int]
    trains: bool
    xs: list[Tensor]
    states: list[Tensor]
    structures: tuple[Structure, Structure]
    record: list[object]
    # For each call: its function, the length of the record with its arguments, and its result unless that is fixed.
    cues: list[tuple[Any, int, list[Any]]]

    @staticmethod
    def of(step: Step, recorder: Recorder, program: Program, places: list[int], trains: bool) -> "Script | None":
        """There is none if the step draws random numbers, as a seed must give the same results with or without it."""
        if program.noise:
            return None
        detached: dict[int, Tensor] = {}

        def detach(tensor: Tensor) -> Tensor:
            return detached.setdefault(id(tensor), tensor.detach())

        cues = []
        for function, length, operands, result in step.calls:
            # A fixed result may have an operand that changes, as in `weight.type_as(x)`.
            results, given = (
                [recorder.changes(recorder.known_ref(own)) for own in flatten(tree)[0]] for tree in (result, operands)
            )
            is_known = all(results) if results else any(given)
            cues.append((function, length, [mapped(detach, result)] if is_known else []))
        xs, states = (list(map(detach, tensors)) for tensors in (step.xs, step.states))
        structures = step.y_structure, step.state_structure
        return Script(program, places, trains, xs, states, structures, step.fingerprint.record, cues)

    def rehearse(self, loop: Loop, inputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]] | None:
        """The fixed tensors and the roots of the loop's next step, if that computes the same."""
        mode = _Prompter(self)
        try:
            with mode:
                y, state = loop.call(self.xs, unflatten(self.states, self.structures[1]))
        except (_Departure, Exception):  # noqa: BLE001
            # If the fault is not the script's, the real step raises it again.
            return None
        (ys, y_structure), (nexts, state_structure) = flatten(y), flatten(state)
        mode.note(ys + nexts)
        roots = [mode.tensors[place] for place in mode.roots]
        trains = torch.is_grad_enabled() and any(own.requires_grad for own in inputs + roots)
        is_same = mode.record == self.record and (y_structure, state_structure) == self.structures
        return ([mode.tensors[place] for place in self.places], roots) if is_same and trains == self.trains else None


class _Departure(BaseException):
    """The step has left its script. No `except Exception` in the cell catches it."""


class _Prompter(Fingerprint):
    def __init__(self, script: Script) -> None:
        super().__init__(script.xs + script.states)
        self._script, self._cues = script, iter(script.cues)

    def call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        expected, length, result = next(self._cues, (None, 0, None))
        if function != expected or length != len(self.record):
            raise _Departure
        if result:
            return result[0]
        if self.record != self._script.record[:length]:
            raise _Departure
        return super().call(function, arguments, keywords)
