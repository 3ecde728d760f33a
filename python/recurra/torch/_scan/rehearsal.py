"""A step that only shows its fingerprint.

Computing the first step in PyTorch takes as long as the engine needs for a hundred small ones. So a cell that has no side
effects is first given the results of a recorded step in place of its own. Only what is the same in all steps is computed.
If the cell then does anything else, nothing is lost, and it takes a real step.
"""

from dataclasses import dataclass
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.torch._obstacles import is_in_step
from recurra.torch._scan.fingerprint import Fingerprint
from recurra.torch._scan.loop import Loop
from recurra.torch._scan.program import Program
from recurra.torch._scan.recorder import Recorder
from recurra.torch._scan.trace import Step
from recurra.torch._scan.tree import Structure, flatten, mapped, unflatten


class Cue(NamedTuple):
    """A call of the recorded step."""

    # Its function, and the modes that it ran in.
    function: object
    # What its arguments added to the fingerprint's record.
    record: list[object]
    # Those very objects, if all are the script's own tensors or cannot change. Then nothing else need be compared.
    arguments: tuple[object, ...] | None
    # Its result, the tensors in that, and their places. There are none if it is fixed, and so is computed.
    answer: tuple[Any, list[Tensor], dict[int, int]] | None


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
    cues: list[Cue]
    # What the step's results added to the record.
    ending: list[object]

    @staticmethod
    def of(step: Step, recorder: Recorder, program: Program, places: list[int], trains: bool) -> "Script | None":
        """There is none if the step draws random numbers, as a seed must give the same results with or without it."""
        if program.noise:
            return None
        detached: dict[int, Tensor] = {}

        def detach(tensor: Tensor) -> Tensor:
            return detached.setdefault(id(tensor), tensor.detach())

        xs, states = (list(map(detach, tensors)) for tensors in (step.xs, step.states))
        cues, record, start = [], step.fingerprint.record, 2 * len(xs + states)
        for end, count, (arguments, keywords), result in step.calls:
            is_own = not keywords and all(id(own) in detached or type(own) in _IMMUTABLE for own in arguments)
            same = tuple(detached.get(id(own), own) for own in arguments) if is_own else None
            # A fixed result may have an operand that changes, as in `weight.type_as(x)`.
            results, given = (
                [recorder.changes(recorder.known_ref(own)) for own in flatten(tree)[0]]
                for tree in (result, (arguments, keywords))
            )
            answer = None
            if all(results) if results else any(given):
                tensors = list(map(detach, Fingerprint.tensors_in(result)))
                answer = mapped(detach, result), tensors, {id(own): at for at, own in enumerate(tensors, count)}
            cues.append(Cue(record[start], record[start + 1 : end], same, answer))
            start = end
        structures = step.y_structure, step.state_structure
        return Script(program, places, trains, xs, states, structures, record, cues, record[start:])

    def rehearse(self, loop: Loop, inputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]] | None:
        """The fixed tensors and the roots of the loop's next step, if that computes the same."""
        mode, token = _Prompter(self), is_in_step.set(True)
        try:
            with mode:
                y, state = loop.call(self.xs, unflatten(self.states, self.structures[1]))
        except (_Departure, Exception):  # noqa: BLE001
            # If the fault is not the script's, the real step raises it again.
            return None
        finally:
            is_in_step.reset(token)
        (ys, y_structure), (nexts, state_structure) = flatten(y), flatten(state)
        is_same = mode.ends_with(ys + nexts, self.ending) and (y_structure, state_structure) == self.structures
        roots = [mode.tensors[place] for place in mode.roots]
        trains = torch.is_grad_enabled() and any(own.requires_grad for own in inputs + roots)
        return ([mode.tensors[place] for place in self.places], roots) if is_same and trains == self.trains else None


_IMMUTABLE = {int, float, bool, str, type(None)}


class _Departure(BaseException):
    """The step has left its script. No `except Exception` in the cell catches it."""


class _Prompter(Fingerprint):
    """Its record holds one call at a time."""

    def __init__(self, script: Script) -> None:
        super().__init__(script.xs + script.states)
        self._cues = iter(script.cues)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        expected, record, same, answer = next(self._cues, _NO_CUE)
        if (function, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")) != expected:
            raise _Departure
        if same is None or keywords or len(arguments) != len(same) or not all(map(is_, arguments, same)):
            self.record = []
            self.note(arguments)
            if keywords:
                self.note(keywords.items())
            if self.record != record:
                raise _Departure
        if answer is None:
            return self.call(function, arguments, keywords)
        self.tensors += answer[1]
        self.places.update(answer[2])
        return answer[0]

    def ends_with(self, results: list[Tensor], record: list[object]) -> bool:
        self.record = []
        self.note(results)
        return self.record == record and next(self._cues, None) is None


_NO_CUE = Cue(None, [], None, None)
