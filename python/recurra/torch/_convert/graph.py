"""Turning an exporter's graph into a model: its ports, its guards and its state."""

from collections.abc import Iterable, Sequence

import onnx
import torch
from onnx import helper
from torch import Tensor

import recurra
from recurra.torch._convert.errors import ConversionError
from recurra.torch._convert.exporters import Capture, input_name
from recurra.torch._convert.loops import bodies, reads
from recurra.torch._convert.signature import distinct
from recurra.torch._convert.subject import Subject

Shape = Sequence[int | str | None]
# The name of the main input, its axis of time and that of any rows.
Time = tuple[str, int, int | None]


class Graph:
    """A capture whose guards make a run fail, and which has only the states that matter."""

    def __init__(self, subject: Subject, capture: Capture, allows_f64: bool) -> None:
        self.subject, self.model, self.dtype = subject, capture.model, "f32" if allows_f64 else None
        graph, count = capture.model.graph, len(subject.output_names)
        if len(graph.output) != count + len(capture.states) + len(capture.guards):
            raise ConversionError("the graph does not have the module's outputs")
        _mark_values(graph, {*subject.signature.names, *subject.output_names, *(own.name for own in capture.states)})
        results = [output.name for output in graph.output]
        self.outputs, following, guards = results[:count], results[count:], results[count + len(capture.states) :]
        given = [input_name(index) for index in range(len(subject.example) + len(capture.states))]
        self.inputs, held = given[: len(subject.example)], given[len(subject.example) :]

        for guard, line in zip(guards, capture.guards):
            if _sources(graph, [guard], through_shapes=False) & set(given):
                raise ConversionError(f"{line} reads a tensor's values, and a trace holds only the example's")
            if _sources(graph, [guard]) & set(given):
                self._enforce(guard, line)

        # Some attributes are only written, as that of weight norm is.
        needed = set(self.outputs)
        states = list(zip(capture.states, held, following))
        needed |= {new for state, old, new in states if state.is_buffer and old in _sources(graph, [new])}
        while more := {new for _, old, new in states if old in _sources(graph, needed)} - needed:
            needed |= more
        self.states = [(state, old, new) for state, old, new in states if old in _sources(graph, needed)]
        self.ports = [*subject.signature.names, *subject.output_names]
        self.state_names = distinct((state.name for state, _, _ in self.states), self.ports)

    def _enforce(self, guard: str, line: str) -> None:
        """The first output takes its own shape plus `[0][guard]`. That is worked out when a run is planned."""
        label = f"{line} takes another path at this size than for the example"
        x, (zeros, zero, own, shape, result) = self.outputs[0], (f"{self.outputs[0]}:{part}" for part in "abcde")
        self.model.graph.node.extend(
            [
                helper.make_node("Constant", [], [zeros], value_ints=[0]),
                helper.make_node("Gather", [zeros, guard], [zero], name=label),
                helper.make_node("Shape", [x], [own]),
                helper.make_node("Add", [own, zero], [shape]),
                helper.make_node("Reshape", [x, shape], [result], allowzero=1),
            ]
        )
        self.outputs[0] = result

    def build(
        self, inputs: Sequence[Shape], outputs: Sequence[tuple[Tensor, Shape]], time: Time | None
    ) -> recurra.Model:
        """The model whose ports have these shapes. Each output comes with an example of it."""
        subject, model = self.subject, onnx.ModelProto()
        model.CopyFrom(self.model)
        graph, names = model.graph, self.state_names
        del graph.input[:], graph.output[:], graph.value_info[:]
        following = distinct(names, self.ports + names)
        taken = list(zip(subject.signature.names, self.inputs, subject.example, inputs))
        given = [(name, value, *output) for name, value, output in zip(subject.output_names, self.outputs, outputs)]
        for name, next_name, (state, old, new) in zip(names, following, self.states):
            shape = [None if axis in state.open_axes else size for axis, size in enumerate(state.initial.shape)]
            taken.append((name, old, state.initial, shape))
            given.append((next_name, new, state.initial, shape))

        _prune(graph, [value for _, value, _, _ in given])
        renamed = {value: name for name, value, _, _ in taken}
        _rename(graph, renamed)
        graph.input.extend(_port(name, example, shape) for name, _, example, shape in taken)
        for name, value, example, declared in given:
            graph.node.append(helper.make_node("Identity", [renamed.get(value, value)], [name]))
            graph.output.append(_port(name, example, declared))
        loaded = recurra.load(model.SerializeToString(), dtype=self.dtype)
        initial = [state.initial.numpy() for state, _, _ in self.states]
        return loaded._with_states(list(zip(following, names, initial)), time)


def _port(name: str, example: Tensor, shape: Shape) -> onnx.ValueInfoProto:
    example = example.float() if example.is_floating_point() else example
    kind = helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=example.dtype).numpy().dtype)
    return helper.make_tensor_value_info(name, kind, shape)


def _mark_values(graph: onnx.GraphProto, ports: set[str]) -> None:
    """Frees the names of the ports, which the exporter may have given to other values."""
    _rename(graph, {name: f"{name}'" for name in ports})


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for body in bodies(node):
            _rename(body, names)


def _prune(graph: onnx.GraphProto, outputs: list[str]) -> None:
    needed = _sources(graph, outputs)
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, graph.node[index].output)):
            del graph.node[index]


def _sources(graph: onnx.GraphProto, values: Iterable[str], through_shapes: bool = True) -> set[str]:
    """The `values`, and all that they are computed from."""
    found = set(values)
    for node in reversed(graph.node):
        if not found.isdisjoint(filter(None, node.output)) and (
            through_shapes or node.op_type not in ("Shape", "Size")
        ):
            found.update(reads(node))
    return found
