"""PyTorch's ways to capture a module as ONNX. Each takes its state as further inputs, and gives it as further outputs."""

import contextlib
import importlib.util
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

from recurra.torch._convert import projection
from recurra.torch._convert.axes import larger
from recurra.torch._convert.copying import duplicate
from recurra.torch._convert.errors import ConversionError
from recurra.torch._convert.loops import close_loops
from recurra.torch._convert.rules import with_rules
from recurra.torch._convert.samples import Group, resized, size_of
from recurra.torch._convert.script import simplify
from recurra.torch._convert.stacks import StacksAsOperators
from recurra.torch._convert.state import State, owner
from recurra.torch._convert.subject import Subject
from recurra.torch._convert.tracing import ReadFinder, Watcher, watching

# The newest that the TorchScript exporter has.
_OPSET = 20


@dataclass
class Capture:
    """The graph takes the inputs and the `states`. It gives the outputs, the states and then the guards."""

    model: onnx.ModelProto
    states: list[State]
    # The line of each guard.
    guards: list[str] = field(default_factory=list)
    # For a group of axes, the least and the greatest size that the graph is known to be right for.
    ranges: dict[Group, tuple[int, float]] = field(default_factory=dict)


Exporter = Callable[[Subject, Sequence[Group]], Capture]


def input_name(index: int) -> str:
    return f"recurra_input_{index}"


def exporters(subject: Subject) -> dict[str, Exporter]:
    """In the order in which they are tried."""
    if subject.has_script:
        return {"TorchScript": _export_script, "tracing": _export_trace}
    return {"tracing": _export_trace, "TorchScript": _export_script, "torch.export": _export_program}


class _Function(nn.Module):
    """A module as a function of flat tensors, with these `states` among them. It is called within the `mode`."""

    def __init__(self, subject: Subject, module: nn.Module, states: list[State], mode: Callable[[], Any]) -> None:
        super().__init__()
        self.module, self.signature, self.states, self.mode = module, subject.signature, states, mode
        self.guards: list[str] = []
        self.training = False

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        count, before = len(self.signature.names), [state.read(self.module) for state in self.states]
        for state, tensor in zip(self.states, tensors[count:]):
            state.write(self.module, tensor.clone())
        with self.mode() as mode:
            outputs = self.signature.call(self.module, tensors[:count])
        after = [state.read(self.module) for state in self.states]
        guards = mode.guards if isinstance(mode, Watcher) else []
        for state, tensor in zip(self.states, before):
            state.write(self.module, tensor)
        self.guards = [line for _, line in guards]
        return *outputs.values(), *after, *(guard for guard, _ in guards)


def _reads_values(subject: Subject) -> bool:
    module = duplicate(subject.warm)
    with ReadFinder([*subject.example, *(state.read(module) for state in subject.states)]) as finder:
        subject.signature.call(module, subject.example)
    return bool(finder.has_found)


def _export_trace(subject: Subject, groups: Sequence[Group]) -> Capture:
    if subject.has_script and _reads_values(subject):
        raise ConversionError("the module reads a tensor's values, and a trace holds only the example's")
    module = duplicate(subject.warm)
    function = _Function(subject, module, subject.states, lambda: watching(module, replays=True))
    # What TorchScript does with sizes is not traced, and so holds only for the example's.
    ranges = {group: (0, 0.0) for group in groups if subject.has_script}
    model = _to_onnx(function, subject, subject.states, [] if ranges else groups)
    return Capture(model, subject.states, function.guards, ranges)


def _export_script(subject: Subject, groups: Sequence[Group]) -> Capture:
    """TorchScript keeps its loops and branches. Only the Python around it is traced."""
    module = duplicate(subject.warm)
    module = module if subject.has_script else torch.jit.script(module)
    inner = [own for own in subject.states if isinstance(owner(module, own.place), torch.jit.ScriptModule)]
    outer = [own for own in subject.states if all(own is not other for other in inner)]
    function = _Function(subject, module, outer, lambda: watching(module, replays=False))
    tensors = (*subject.example, *(state.read(module).clone() for state in outer))
    traced = torch.jit.trace(function, tensors, check_trace=False)  # type: ignore[no-untyped-call]
    simplify(traced.graph)
    if _reads_values(subject):
        _check_writes(traced, subject.states)
    count, guards = len(subject.output_names) + len(outer), len(function.guards)
    scripted = _WithAttributes(traced, inner, len(tensors), count, guards) if inner else traced
    return Capture(_to_onnx(scripted, subject, outer + inner, groups), outer + inner, function.guards)


def _check_writes(script: torch.jit.ScriptModule, states: list[State]) -> None:
    """A branch that no call has taken may write more state. Freezing leaves only the attributes that may be written."""
    graph = torch.jit.freeze(script.eval(), optimize_numerics=False).graph
    nodes = graph.findAllNodes("prim::GetAttr")
    names = {node.s("name") for node in nodes if node.output().type().kind() != "ClassType"}
    for name in sorted(names - {state.place[1] for state in states}):
        raise ConversionError(
            f"`{name}` may change on a path that depends on the data, and the example does not take it"
        )


class _WithAttributes(torch.jit.ScriptModule):
    """Sets the attributes of TorchScript modules before a call and returns them after it, which a trace cannot."""

    def __init__(self, traced: nn.Module, states: list[State], inputs: int, outputs: int, guards: int) -> None:
        super().__init__()
        self.traced = traced
        given, first = [f"x{index}" for index in range(inputs)], [f"s{index}" for index in range(len(states))]
        lines = [f"def forward(self, {', '.join(given + first)}):"]
        for index, state in enumerate(states):
            path = "self.traced.module"
            for name in filter(None, state.place[0].split(".")):
                path = f"getattr({path}, {name!r})"
            lines += [f"m{index} = {path}", f"m{index}.{state.place[1]} = s{index}.clone()"]
        results = [f"y[{index}]" for index in range(outputs + guards)]
        results[outputs:outputs] = [f"m{index}.{state.place[1]}" for index, state in enumerate(states)]
        lines += [f"y = self.traced({', '.join(given)})", f"return {', '.join(results)}"]
        self.define("\n    ".join(lines) + "\n")  # type: ignore[no-untyped-call]


def _open_axes(subject: Subject, states: list[State], groups: Sequence[Group]) -> list[list[int]]:
    """Those of each input of the graph."""
    axes = [[axis for group in groups for own, axis in group if own == index] for index in range(len(subject.example))]
    return axes + [state.open_axes for state in states]


def _to_onnx(module: nn.Module, subject: Subject, states: list[State], groups: Sequence[Group]) -> onnx.ModelProto:
    tensors = (*subject.example, *(state.read(subject.warm).clone() for state in states))
    names = [input_name(index) for index in range(len(tensors))]
    axes = {
        name: {axis: f"{name}_{axis}" for axis in own} for name, own in zip(names, _open_axes(subject, states, groups))
    }
    file: Any = io.BytesIO()
    has_projections = any("weight_hr" in name for name, _ in subject.module.named_parameters())
    with _quiet(), with_rules(_OPSET, has_projections):
        torch.onnx.export(
            module, tensors, file, dynamo=False, opset_version=_OPSET, input_names=names, dynamic_axes=axes
        )
    model = onnx.load_model_from_string(file.getvalue())
    close_loops(model)
    model.functions.extend(projection.functions() if has_projections else [])
    return model


def _export_program(subject: Subject, groups: Sequence[Group]) -> Capture:
    if importlib.util.find_spec("onnxscript") is None:
        raise ConversionError("it needs the package `onnxscript`")
    inputs = subject.example
    # It takes any axis of size 1 for a fixed one.
    for group in groups:
        inputs = resized(inputs, group, larger(1)) if size_of(group, inputs) == 1 else inputs
    tensors = (*inputs, *(state.read(subject.warm).clone() for state in subject.states))
    shapes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in _open_axes(subject, subject.states, groups))
    function = _Function(subject, duplicate(subject.warm), subject.states, StacksAsOperators)
    names = [input_name(index) for index in range(len(tensors))]
    with _quiet():
        exported = torch.onnx.export(
            function, tensors, dynamo=True, dynamic_shapes=(shapes,), input_names=names, verbose=False
        )
    assert exported is not None and exported.exported_program is not None
    program = exported.exported_program
    nodes = {node.name: node for node in program.graph.nodes}
    examples = [nodes[str(name)].meta["val"] for name in program.graph_signature.user_inputs]
    ranges = {group: _range(size_of(group, examples), program.range_constraints) for group in groups}
    return Capture(exported.model_proto, subject.states, ranges=ranges)


def _range(size: Any, constraints: dict[Any, Any]) -> tuple[int, float]:
    if isinstance(size, int):
        return size, size
    bounds = constraints.get(size.node.expr)
    return (0, 0) if bounds is None else (int(bounds.lower), float(bounds.upper))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """An exporter that fails prints its whole graph, though the next may succeed."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        # The TorchScript exporter turns its own log on, whatever `verbose` is.
        with contextlib.redirect_stderr(io.StringIO()), mock.patch.object(torch._C, "_jit_onnx_log", create=True):
            yield
    finally:
        logging.disable(level)
