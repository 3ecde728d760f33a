"""The way from a call to its program.

The first step is taken in Python, for its fingerprint. If that is new, the second is taken under the recorder. Both are real
steps, from which the plain loop goes on if the cell is refused. Otherwise the program takes them again. A cell that is
known to have no side effects only rehearses its first step.
"""

import contextlib
import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from recurra.torch._obstacles import lack, mode_obstacle, tensor_obstacle
from recurra.torch._scan import node
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.loop import Cell, Loop
from recurra.torch._scan.program import Program, program_of
from recurra.torch._scan.recorder import Recorder
from recurra.torch._scan.rehearsal import Script
from recurra.torch._scan.replay import Replay
from recurra.torch._scan.surroundings import Inertness, Surroundings, contents
from recurra.torch._scan.trace import Step
from recurra.torch._scan.tree import Structure, flatten, stranger, unflatten

_TYPES = {torch.float32, torch.bool, torch.int64, torch.int32, torch.uint8}
_ROOT_TYPES = _TYPES | {torch.float64}
_MOST_KEPT = 32


@dataclass
class Memory:
    """What is known of a cell from earlier calls."""

    # For each fingerprint, the program, the places of its fixed tensors, and its script.
    programs: dict[Hashable, tuple[Program, list[int], Script | None]] = field(default_factory=dict)
    # For the sizes and types of a call, the last step that had them.
    scripts: dict[Hashable, Script | None] = field(default_factory=dict)
    inertness: Inertness | None = None
    notices: set[str] = field(default_factory=set)


_MEMORIES: WeakKeyDictionary[object, Memory] = WeakKeyDictionary()


def memory_of(cell: object) -> Memory:
    while isinstance(cell, (functools.partial, MethodType)):
        cell = cell.func if isinstance(cell, functools.partial) else cell.__func__
    # A closure is often made anew for each call.
    owner = cell.__code__ if isinstance(cell, FunctionType) else cell
    try:
        return _MEMORIES.get(owner) or _MEMORIES.setdefault(owner, Memory())
    except TypeError:
        return memory_of(type(cell))


def _parts(cell: Any) -> object:
    """What tells apart the cells that share a memory."""
    if isinstance(cell, FunctionType):
        parts = [value for own in cell.__closure__ or () for value in contents(own)]
    elif isinstance(cell, functools.partial):
        parts = [cell.func, *cell.args, *cell.keywords.values()]
    else:
        parts = [getattr(cell, "__self__", cell)]
    return tuple((id(own), type(own)) for own in parts if not isinstance(own, (Tensor, int, float)))


def run_compiled(cell: Cell, loop: Loop, is_strict: bool) -> tuple[Any, Any]:
    """`cell` is the user's own. It raises `ScanError` with the reason if `loop` must go on in Python."""
    states, structure = flatten(loop.state)
    obstacle = mode_obstacle() or tensor_obstacle(loop.xs + states, _TYPES)
    if obstacle or torch.is_autocast_enabled("cpu") or torch.get_default_dtype() != torch.float32:
        raise ScanError(obstacle or "autocast, or another default type")
    if loop.steps_left == 0 or any(0 in x.shape for x in loop.xs):
        return loop.finish()
    memory = memory_of(cell)
    form = _form(loop, states, structure) if memory.inertness and memory.inertness.holds(_parts(cell)) else None
    script = memory.scripts.get(form)
    if script and (found := script.rehearse(loop, loop.xs + states)) and not tensor_obstacle(found[1], _ROOT_TYPES):
        replay = Replay(loop.cell, (loop.structure, structure), loop.is_reversed, is_strict, found[1], script.record)
        results = node.run(script.program, loop.xs, states, found[0], replay)
        return unflatten(results, script.structures[0]), unflatten(results[len(results) - len(states) :], structure)
    return _run_from_real_steps(cell, loop, memory, is_strict)


def _form(loop: Loop, states: list[Tensor], structure: Structure) -> Hashable:
    """The sizes and types of a call."""
    xs = tuple([(x.shape[1:], x.dtype, x.requires_grad) for x in loop.xs])
    kinds = tuple([(state.shape, state.dtype) for state in states])
    return (
        xs,
        kinds,
        loop.structure,
        None if stranger(structure) else structure,
        loop.is_reversed,
        torch.is_grad_enabled(),
    )


def _run_from_real_steps(cell: Cell, loop: Loop, memory: Memory, is_strict: bool) -> tuple[Any, Any]:
    for _ in range(2):
        taken, state = len(loop.ys), loop.state
        step, is_quiet = _first_step(cell, loop, memory)
        # A state may start as `None`, or as one row for all.
        if step.keeps_its_form or loop.steps_left == 0:
            break
    else:
        raise ScanError("a state whose shape or type changes from step to step")
    if obstacle := tensor_obstacle(step.roots, _ROOT_TYPES):
        raise ScanError(obstacle)
    if loop.steps_left == 0:
        return loop.finish()

    trains = step.trains()
    key = step.key(), trains
    if is_quiet and (known := memory.programs.get(key)):
        program, fixed = known[0], [step.fingerprint.tensors[place] for place in known[1]]
    else:
        first, following = step, loop.state
        recorder = Recorder()
        step, program, fixed, places = _recorded_step(cell, loop, recorder, trains)
        if step.key() == first.key():
            if places is not None:
                _remember(memory.programs, key, (program, places, Script.of(step, recorder, program, places, trains)))
        elif not is_quiet:
            # The first step has set something up, such as a mask for the whole sequence.
            taken, state = taken + 1, following
        else:
            raise ScanError("steps that do not all call the same functions with the same numbers")

    if known := memory.programs.get(key):
        _remember(memory.scripts, _form(loop, step.states, step.state_structure), known[2])
    structures = loop.structure, step.state_structure
    replay = Replay(loop.cell, structures, loop.is_reversed, is_strict, step.roots, step.fingerprint.record)
    results = node.run(program, loop.rest(taken), flatten(state)[0], fixed, replay)
    ys = loop.joined(taken, unflatten(results, step.y_structure))
    return ys, unflatten(results[len(step.ys) :], step.state_structure)


def _remember(table: dict[Hashable, Any], key: Hashable, value: object) -> None:
    table[key] = value
    if len(table) > _MOST_KEPT:
        table.pop(next(iter(table)), None)


def _first_step(cell: Cell, loop: Loop, memory: Memory) -> tuple[Step, bool]:
    """The step, and whether it has changed nothing in Python."""
    parts = _parts(cell)
    if memory.inertness and memory.inertness.holds(parts):
        return Step(loop), True
    surroundings = Surroundings(cell)
    is_inert = not surroundings.is_suspect and not any(surroundings.hooks)
    memory.inertness = Inertness(parts, surroundings) if is_inert else None
    with surroundings.watching():
        step = Step(loop)
    return step, not surroundings.change and not surroundings.replaced


def _recorded_step(
    cell: Cell, loop: Loop, recorder: Recorder, trains: bool
) -> tuple[Step, Program, list[Tensor], list[int] | None]:
    """The step, its program and its fixed tensors. Their places too, if the fingerprint vouches for the program."""
    surroundings, generator = Surroundings(cell), torch.get_rng_state()
    with surroundings.watching():
        step = Step(loop, recorder, trains)
    if recorder.obstacle:
        raise ScanError(recorder.obstacle)
    # Weight norm's hook computes its weight again for each call, which harms nothing.
    replaced = [
        name
        for name, old, new in surroundings.replaced
        if recorder.changes(recorder.known_ref(new)) or any(old is root for root in step.roots)
    ]
    if changed := surroundings.change or next(iter(replaced), None):
        raise ScanError(f"a side effect: it changes {changed}")
    if not step.keeps_its_form:
        raise ScanError("a state whose shape or type changes from step to step")
    with _as_refusal():
        trace, tensors, is_vouched_for = step.trace(recorder, trains)
    program = program_of(trace)
    # A seed gives the same results whether or not the cell was known.
    torch.set_rng_state(generator)
    fixed = [tensors[index] for index in program.used]
    places = [place for own in fixed if (place := step.fingerprint.place(own)) is not None]
    return step, program, fixed, places if is_vouched_for and len(places) == len(fixed) else None


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    """A fault on the way back is the plain loop's to report, if the user ever asks for that gradient."""
    try:
        yield
    except ScanError:
        raise
    except AttributeError as error:
        raise ScanError(lack(error)) from error
    except (RuntimeError, TypeError, ValueError) as error:
        raise ScanError(f"a gradient that cannot be traced: {error}") from error
