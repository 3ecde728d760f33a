"""Nodes that have a graph as their body."""

from collections.abc import Callable

import numpy as np
import onnx
from graph import Graph
from onnx import TensorProto, helper

Step = Callable[..., list[str]]


def integers(g: Graph, *values: int) -> str:
    return g.constant(values, np.int64)


def body(g: Graph, step: Step, ports: list[onnx.ValueInfoProto]) -> onnx.GraphProto:
    outer, g.nodes = g.nodes, []
    outputs = [g.node("Identity", name) for name in step(*[port.name for port in ports])]
    inner, g.nodes = g.nodes, outer
    return helper.make_graph(inner, "body", ports, [onnx.ValueInfoProto(name=name) for name in outputs])


def floats(g: Graph, count: int) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(g.name(), TensorProto.FLOAT, None) for _ in range(count)]


def scan(g: Graph, step: Step, states: list[str], inputs: list[str], stacked: int, **options: list[int]) -> list[str]:
    """`step` takes the states and a step of each input, and gives the states and so many `stacked` matrices."""
    graph = body(g, step, floats(g, len(states) + len(inputs)))
    for port in graph.output:
        port.CopyFrom(helper.make_tensor_value_info(port.name, TensorProto.FLOAT, [None, None]))
    count = len(states) + stacked
    return g.node("Scan", *states, *inputs, body=graph, num_scan_inputs=len(inputs), outputs=count, **options)


def loop(g: Graph, step: Step, turns: str, goes_on: str, states: list[str], stacked: int, lists: int = 0) -> list[str]:
    """`step` takes the turn, the condition and the states, of which the last are so many `lists`."""
    ports = [helper.make_tensor_value_info(g.name(), kind, []) for kind in (TensorProto.INT64, TensorProto.BOOL)]
    ports += floats(g, len(states) - lists)
    ports += [helper.make_tensor_sequence_value_info(g.name(), TensorProto.FLOAT, None) for _ in range(lists)]
    outputs = len(states) + stacked
    return g.node("Loop", turns, goes_on, *states, body=body(g, step, ports), outputs=outputs)
