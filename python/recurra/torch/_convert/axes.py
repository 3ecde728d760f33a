"""Finding which axes a module takes at other sizes, and which of them is time, by calling it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recurra.torch._convert.copying import duplicate
from recurra.torch._convert.samples import Group, is_count, resized, size_of
from recurra.torch._convert.subject import Inputs, Subject
from recurra.torch._obstacles import scanned_lengths

# The most sets of axes that are tried along with one axis.
_TRIALS = 32


@dataclass
class Axes:
    """The groups of axes that the module takes at other sizes."""

    groups: list[Group]
    time: Group | None
    rows: Group | None

    def symbol(self, group: Group) -> str:
        return "T" if group == self.time else "N" if group == self.rows else f"size_{self.groups.index(group)}"


def larger(size: int) -> int:
    """A multiple, as a module with strides or frames may take no other."""
    return 3 if size == 1 else 2 * size


def find_axes(subject: Subject) -> Axes:
    example, groups = subject.example, list[Group]()
    for index, tensor in enumerate(example):
        for axis, size in enumerate(tensor.shape):
            taken = {own for group in groups for own in group}
            if (index, axis) not in taken and size > 0:
                trials = _companions(example, index, axis, taken)
                groups += itertools.islice((group for group in trials if _takes(subject, group)), 1)

    ignored = [group for group in groups if _ignores_more(subject, group) and not _reaches_a_layer(subject, group)]
    groups = [group for group in groups if group not in ignored]
    apart = [group for group in groups if _has_lengths(example, group) or _is_apart(subject, group)]
    # A module may mix frequencies too, or the entries of a cache, but only time is causal.
    mixed = [group for group in groups if group not in apart]
    likely = [group for group in mixed if _is_causal(subject, group)] or [own for own in mixed if own[0][0] == 0]
    likely = likely or [group for group in ignored if _is_unrolled(subject, group)]
    # A cell need not remember its input.
    likely = likely or [group for group in apart if _reaches_a_layer(subject, group, is_scanned=True)]
    time = max(likely, key=lambda own: size_of(own, example), default=None)
    return Axes(groups, time, next((group for group in apart if group != time), None))


def _companions(example: Inputs, index: int, axis: int, taken: set[tuple[int, int]]) -> Iterator[Group]:
    """The axis with at most one of its size from each later input."""
    size, alone = example[index].shape[axis], ((index, axis),)
    choices = [
        [*((other, own) for own, found in enumerate(tensor.shape) if found == size and (other, own) not in taken), None]
        for other, tensor in enumerate(example)
        if other > index
    ]
    picks = itertools.islice(itertools.product(*choices), 64 * _TRIALS)
    larger_groups = sorted(((*alone, *filter(None, pick)) for pick in picks if any(pick)), key=len, reverse=True)
    # It may pass alone only because the others are broadcast, or because lengths pick some of its rows.
    is_doubtful = size == 1 or any(is_count(own) and own.numel() == size for own in example[index + 1 :])
    yield from [*larger_groups[:_TRIALS], alone] if is_doubtful else [alone, *larger_groups[:_TRIALS]]


def _grown(subject: Subject, group: Group) -> Inputs:
    inputs = resized(subject.example, group, larger(size_of(group, subject.example)))
    varied = subject.sampler.varied(inputs)
    return varied if subject.attempt([varied]) else inputs


def _takes(subject: Subject, group: Group) -> bool:
    """A state that has that axis may show it only at the second call."""
    inputs = resized(subject.example, group, larger(size_of(group, subject.example)))
    try:
        subject.run([inputs, subject.example] if subject.states else [inputs])
    except Exception:
        return False
    return True


def part(inputs: Inputs, group: Group, start: int, length: int) -> Inputs:
    axes = dict(group)
    return [own.narrow(axes[index], start, length) if index in axes else own for index, own in enumerate(inputs)]


def first_outputs(subject: Subject, *series: Inputs) -> list[Tensor] | None:
    results = subject.attempt(series)
    return None if results is None else [next(iter(outputs.values())) for outputs in results]


def is_close(a: Tensor, b: Tensor) -> bool:
    """Whether two of the module's own results differ by no more than the order of their sums explains."""
    return a.shape == b.shape and torch.allclose(a.float(), b.float(), rtol=1e-5, atol=1e-6 + 1e-5 * _peak(b))


def _peak(tensor: Tensor) -> float:
    return float(tensor.float().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def _has_lengths(example: Inputs, group: Group) -> bool:
    """Such rows are padded to the longest, so their outputs differ from those that they give alone."""
    return example[group[0][0]].dim() > 1 and any(is_count(example[index]) for index, _ in group)


def _is_apart(subject: Subject, group: Group) -> bool:
    """Whether the first output has, for each half of the axis, what that half gives alone."""
    inputs = _grown(subject, group)
    size = size_of(group, inputs)
    halves = [part(inputs, group, 0, size // 2), part(inputs, group, size // 2, size - size // 2)]
    # A module that squeezes its axes treats one row as another case.
    halves = [half if size_of(group, half) > 1 else part(inputs, group, 0, 2) for half in halves]
    whole, first, last = (first_outputs(subject, own) for own in [inputs, *halves])
    if not (whole and first and last):
        return False
    return _has_at_an_end(whole[0], first[0], at_start=True) and _has_at_an_end(whole[0], last[0], at_start=False)


def _is_causal(subject: Subject, group: Group) -> bool:
    inputs = _grown(subject, group)
    start = part(inputs, group, 0, size_of(group, inputs) - 1)
    whole, first = first_outputs(subject, inputs), first_outputs(subject, start)
    return bool(whole and first and _has_at_an_end(whole[0], first[0], at_start=True))


def _is_unrolled(subject: Subject, group: Group) -> bool:
    """Whether a change at the last place along the axis shows only at the last place of the first output."""
    size, inputs = size_of(group, subject.example), subject.sampler.varied(subject.example)
    before, after = (first_outputs(subject, own) for own in (inputs, _changed_from(subject, inputs, group, size - 1)))
    if not before or not after or before[0].shape != after[0].shape:
        return False
    places = (before[0] != after[0]).nonzero()
    return any(own == size > 1 and set(places[:, at].tolist()) == {size - 1} for at, own in enumerate(before[0].shape))


def _changed_from(subject: Subject, inputs: Inputs, group: Group, start: int) -> Inputs:
    changed, length = [own.clone() for own in inputs], size_of(group, inputs) - start
    pieces = [part(own, group, start, length) for own in (changed, subject.sampler.varied(inputs))]
    for index, _ in group:
        pieces[0][index].copy_(pieces[1][index])
    return changed


def _has_at_an_end(whole: Tensor, piece: Tensor, at_start: bool) -> bool:
    axes = [axis for axis, (a, b) in enumerate(zip(whole.shape, piece.shape)) if a != b]
    if whole.dim() != piece.dim() or len(axes) != 1 or whole.shape[axes[0]] < (length := piece.shape[axes[0]]):
        return False
    return is_close(whole.narrow(axes[0], 0 if at_start else whole.shape[axes[0]] - length, length), piece)


def _ignores_more(subject: Subject, group: Group) -> bool:
    """Whether it takes a longer axis, but reads no further than in the example. A trace of a loop does that."""
    inputs = _grown(subject, group)
    changed = _changed_from(subject, inputs, group, size_of(group, subject.example))
    # Lengths may hide the rest, and a class may stay the same by chance.
    results = [subject.attempt([own] * 2) for own in (inputs, changed, subject.example)]
    if any(map(is_count, inputs)) or not all(results):
        return False
    # A module may hand back a cache whole, with what it did not read.
    count = None if group[0][0] == 0 else 1
    outputs = zip(*([tensor for call in own or [] for tensor in list(call.values())[:count]] for own in results))
    alike = [(a.shape == usual.shape and torch.equal(a, b), a.is_floating_point()) for a, b, usual in outputs]
    return all(is_same for is_same, _ in alike) and any(is_float for _, is_float in alike)


def _reaches_a_layer(subject: Subject, group: Group, is_scanned: bool = False) -> bool:
    """Whether a recurrent layer or a scan gets the whole axis, even if only the start of its output is used."""

    def shapes(inputs: Inputs) -> list[object]:
        module, seen = duplicate(subject.module), list[object]()
        for own in module.modules():
            if isinstance(own, nn.RNNBase) and not is_scanned:
                own.register_forward_pre_hook(lambda _, given: seen.extend(x.data.shape for x in given[:1]))
        token = scanned_lengths.set(seen)
        try:
            subject.signature.call(module, inputs)
        finally:
            scanned_lengths.reset(token)
        return seen

    return shapes(subject.example) != shapes(resized(subject.example, group, larger(size_of(group, subject.example))))
