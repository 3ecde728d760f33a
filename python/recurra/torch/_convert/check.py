"""Comparing a model with its module, on the example and at other values and sizes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

import recurra
from recurra.torch._convert.axes import first_outputs, is_close, larger, part
from recurra.torch._convert.copying import duplicate
from recurra.torch._convert.errors import ConversionError
from recurra.torch._convert.samples import Group, is_count, padded, resized, size_of
from recurra.torch._convert.state import State
from recurra.torch._convert.subject import Inputs, Outputs, Subject


@dataclass
class Trial:
    """Some calls in a row, and the module's results."""

    what: str
    series: list[Inputs]
    expected: list[Outputs]
    # Whether the model may refuse these inputs. It may never give other results.
    is_optional: bool = False


def trials_of_example(subject: Subject) -> list[Trial]:
    series = [subject.example] * (2 if subject.states else 1)
    return [Trial("the example", series, subject.run(series)), *_trials(subject, subject.example, "other values")]


def _trials(subject: Subject, inputs: Inputs, what: str, is_optional: bool = False) -> list[Trial]:
    """Even a module that shows no state is called twice, in case it keeps one where that cannot be seen."""
    vary, trials = subject.sampler.varied, []
    usual = [vary(inputs), vary(inputs), *[vary(subject.example) for _ in range(2 if subject.states else 0)]]
    shorter = [vary(inputs, shorten=True)]
    has_lengths = any(map(is_count, inputs))
    for choices in [[usual, [inputs] * 2], *[[shorter]] * has_lengths]:
        for series in choices:
            if expected := subject.attempt(series):
                trials.append(Trial(what, series, expected, is_optional))
                break
    return trials


def trials_of_padding(subject: Subject, time: Group) -> list[Trial]:
    inputs = padded(subject.example, time)
    expected = None if all(map(torch.equal, inputs, subject.example)) else subject.attempt([inputs])
    return [Trial("tokens that end in padding", [inputs], expected, is_optional=True)] if expected else []


def trials_of_size(subject: Subject, group: Group, size: int) -> list[Trial]:
    """A module may treat a short input as a special case, which a model may refuse."""
    inputs, (index, axis) = resized(subject.example, group, size), group[0]
    what = f"a size of {size} along axis {axis} of `{subject.signature.names[index]}`"
    return _trials(subject, inputs, what, size < size_of(group, subject.example))


def trials_of_axis(subject: Subject, group: Group) -> list[Trial]:
    own = size_of(group, subject.example)
    sizes = dict.fromkeys([larger(own), own + 1, 2 * own + 3, max(own - 1, 1), 1])
    return [trial for size in sizes if size != own for trial in trials_of_size(subject, group, size)]


def trials_of_all_axes(subject: Subject, groups: Sequence[Group]) -> list[Trial]:
    inputs = subject.example
    for group in groups:
        inputs = resized(inputs, group, larger(size_of(group, inputs)))
    return _trials(subject, inputs, "other sizes of all its open axes") if len(groups) > 1 else []


def check(model: recurra.Model, names: Sequence[str], trials: Sequence[Trial], tolerance: float) -> None:
    for trial in trials:
        stream = model.stream(feedback={})
        for call, (inputs, expected) in enumerate(zip(trial.series, trial.expected)):
            try:
                found = stream.run({name: tensor.numpy() for name, tensor in zip(names, inputs)})
            except (ValueError, TypeError) as error:
                if trial.is_optional:
                    break
                # The advice to pick one layer is for files.
                reason = re.sub(r"(?<=is not supported): (only its|it has no) recurrent layer.*", "", str(error))
                raise ConversionError(f"on {trial.what}, the model fails: {reason}") from error
            for name, tensor in expected.items():
                if difference := _difference(found[name], tensor, tolerance):
                    when = f"in call {call + 1} on" if call else "on"
                    raise ConversionError(f"{when} {trial.what}, the model's `{name}` {difference}")


def check_states(
    model: recurra.Model, subject: Subject, states: dict[str, State], trial: Trial, tolerance: float
) -> None:
    """A wrong state may take many calls to reach an output, as in a delay line."""
    module, stream = duplicate(subject.module), model.stream(feedback={})
    for inputs in trial.series:
        subject.signature.call(module, inputs)
        stream.run({name: tensor.numpy() for name, tensor in zip(subject.signature.names, inputs)})
    for name, state in states.items():
        if difference := _difference(stream.state[name], state.read(module), tolerance):
            raise ConversionError(f"on {trial.what}, the model's state `{name}` {difference}")


def _difference(found: np.ndarray, tensor: torch.Tensor, tolerance: float) -> str | None:
    expected = tensor.double().numpy()
    if found.shape != expected.shape:
        return f"has the shape {list(found.shape)}, and the module's has {list(expected.shape)}"
    # Masks are written as very large numbers, which say nothing of the others.
    peak = np.abs(expected[np.abs(expected) < 1e8]).max(initial=0)
    bound = tolerance * peak + 1e-6 if tensor.is_floating_point() else 0
    is_near = np.isclose(found, expected, rtol=1e-6 if bound else 0, atol=bound, equal_nan=True)
    if is_near.all():
        return None
    error = np.abs(found[~is_near] - expected[~is_near]).max()
    return f"differs from the module's by {error:.2g}, where that has values up to {peak:.2g}"


def is_continuous(subject: Subject, time: Group) -> bool:
    """Whether a module that keeps a state gives for a whole sequence what it gives for the pieces in turn."""
    steps = max(size_of(time, subject.example), 2)
    inputs = subject.sampler.varied(resized(subject.example, time, 4 * steps))
    pieces = [part(inputs, time, start * steps, length * steps) for start, length in [(0, 1), (1, 2), (3, 1)]]
    whole, apart = first_outputs(subject, inputs), first_outputs(subject, *pieces)
    if not whole or not apart or any(own.dim() != whole[0].dim() for own in apart):
        return False
    axes = [axis for axis, (a, b) in enumerate(zip(apart[0].shape, apart[1].shape)) if a != b]
    return len(axes) <= 1 and is_close(torch.cat(apart, axes[0]) if axes else apart[-1], whole[0])
