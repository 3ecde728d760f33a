"""Trying each exporter, and keeping the model that passes its checks with the most axes open."""

import math
from collections.abc import Sequence

from torch import Tensor

import recurra
from recurra.torch._convert import check
from recurra.torch._convert.axes import find_axes
from recurra.torch._convert.errors import ConversionError, summary
from recurra.torch._convert.exporters import Capture, Exporter, exporters
from recurra.torch._convert.graph import Graph, Shape, Time
from recurra.torch._convert.samples import Group, size_of
from recurra.torch._convert.subject import Subject


class Search:
    def __init__(self, subject: Subject, tolerance: float, allows_f64: bool) -> None:
        self.subject, self.tolerance, self.allows_f64 = subject, tolerance, allows_f64
        self.warning: str | None = None
        self.axes = find_axes(subject)
        self.wanted = self.axes.groups
        self.on_example = check.trials_of_example(subject)
        self.on_example += check.trials_of_padding(subject, self.axes.time or ())
        self.on_axis = {group: check.trials_of_axis(subject, group) for group in self.wanted}

    def run(self) -> recurra.Model:
        found, failures = list[tuple[Graph, list[Group]]](), []
        for name, exporter in exporters(self.subject).items():
            try:
                found.append(self._best_of(exporter))
            except ConversionError as error:
                failures.append(f"\n  with {name}: {error}")
            if found and found[-1][1] == self.wanted:
                break
        if not found:
            raise ConversionError(f"cannot convert {type(self.subject.module).__name__}{''.join(failures)}")
        return self._finished(*max(found, key=lambda own: (self.axes.time in own[1], len(own[1]))))

    def _best_of(self, exporter: Exporter) -> tuple[Graph, list[Group]]:
        """Some operators are exported only for sizes that are known, so it asks for fewer open axes in turn."""
        singles = [[group] for group in (self.axes.time, self.axes.rows) if group in self.wanted and group]
        errors = []
        for groups in [self.wanted, *(own for own in [*singles, []] if own != self.wanted)]:
            try:
                return self._checked(exporter(self.subject, groups), groups)
            except Exception as error:
                errors.append(error)
        # A class that fails to compile gives another error when it is tried again.
        raise ConversionError(summary(errors[0])) from errors[0]

    def _checked(self, capture: Capture, groups: list[Group]) -> tuple[Graph, list[Group]]:
        graph = Graph(self.subject, capture, self.allows_f64)
        model = self._build(graph, groups, None)
        check.check(model, self.subject.signature.names, self.on_example, self.tolerance)
        if states := {name: state for name, (state, _, _) in zip(graph.state_names, graph.states)}:
            longest = max(self.on_example, key=lambda trial: len(trial.series))
            check.check_states(model, self.subject, states, longest, self.tolerance)
        passed = []
        for group in groups:
            least, most = capture.ranges.get(group, (0, math.inf))
            below = check.trials_of_size(self.subject, group, least - 1) if least > 2 else []
            if self.on_axis[group] and most == math.inf and self._passes(model, self.on_axis[group] + below):
                passed.append(group)
        if not self._passes(model, check.trials_of_all_axes(self.subject, passed)):
            passed = [self.axes.time] if self.axes.time in passed and self.axes.time else passed[:1]
        return graph, passed

    def _passes(self, model: recurra.Model, trials: Sequence[check.Trial]) -> bool:
        try:
            check.check(model, self.subject.signature.names, trials, self.tolerance)
        except ConversionError:
            return False
        return True

    def _build(self, graph: Graph, groups: list[Group], time: Time | None) -> recurra.Model:
        symbols = {own: self.axes.symbol(group) for group in groups for own in group}
        inputs = [
            [symbols.get((index, axis), size) for axis, size in enumerate(tensor.shape)]
            for index, tensor in enumerate(self.subject.example)
        ]
        return graph.build(inputs, [self._output(name, groups) for name in self.subject.output_names], time)

    def _output(self, name: str, groups: list[Group]) -> tuple[Tensor, Shape]:
        """An example of an output, and the shape that the trials have shown it to have."""
        trials = self.on_example + [trial for group in groups for trial in self.on_axis[group]]
        calls = [(inputs, own[name]) for trial in trials for inputs, own in zip(trial.series, trial.expected)]
        example, shape = calls[0][1], list[int | str | None]()
        calls = [(inputs, output) for inputs, output in calls if output.dim() == example.dim()]
        for axis, size in enumerate(example.shape):
            sizes = [output.shape[axis] for _, output in calls]
            alike = (self.axes.symbol(own) for own in groups if sizes == [size_of(own, inputs) for inputs, _ in calls])
            shape.append(size if set(sizes) == {size} else next(alike, None))
        return example, shape

    def _finished(self, graph: Graph, groups: list[Group]) -> recurra.Model:
        """The model streams along time, unless it has none or its state belongs to whole calls."""
        subject, first = self.subject, next(iter(self.on_example[0].expected[0].values()))
        if self.axes.time is None and not first.is_floating_point():
            self._find_time_in_graph(graph, groups)
        if (time := self.axes.time) is None:
            return self._build(graph, groups, None)
        model, (index, axis) = self._along(graph, groups, time, self.axes.rows), time[0]
        if time not in groups:
            name, steps = subject.signature.names[index], size_of(time, subject.example)
            self.warning = f"the module could be captured only for {steps} steps along axis {axis} of `{name}`"
        if not graph.states:
            return model
        shape = subject.example[index].shape
        has_one_row = sum(size > 1 for own, size in enumerate(shape) if own != axis) <= 1
        is_stream = time in groups and has_one_row and len(subject.example) == 1 and check.is_continuous(subject, time)
        return model if is_stream and _streams_at_once(model) else self._build(graph, groups, None)

    def _along(self, graph: Graph, groups: list[Group], time: Group, rows: Group | None) -> recurra.Model:
        index, axis = time[0]
        return self._build(graph, groups, (self.subject.signature.names[index], axis, dict(rows or ()).get(index)))

    def _find_time_in_graph(self, graph: Graph, groups: list[Group]) -> None:
        """Classes may be the same by chance with and without the past. A stream shows whether it needs a state."""
        found: list[tuple[Group, Group | None]] = []
        for time in groups:
            rows = next((own for own in self.axes.groups if own != time), None)
            try:
                if set(self._along(graph, groups, time, rows).stream().state) - {"position"}:
                    found.insert(0, (time, rows))
            except ValueError:
                found.append((time, rows))
        if found:
            self.axes.time, self.axes.rows = found[0]


def _streams_at_once(model: recurra.Model) -> bool:
    try:
        return model.stream().delay == 0
    except ValueError:
        return False
