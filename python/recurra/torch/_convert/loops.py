"""Making a `Scan` of each step that `_scan/export.py` has marked."""

from collections.abc import Iterator

import onnx
from onnx import helper

from recurra.torch._scan.export import DOMAIN


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The values that a node or its bodies read."""
    yield from node.input
    for body in bodies(node):
        yield from (output.name for output in body.output)
        yield from (name for inner in body.node for name in reads(inner))


def close_loops(model: onnx.ModelProto) -> None:
    nodes = list(model.graph.node)
    # An inner loop ends first.
    while end := next((node for node in nodes if (node.domain, node.op_type) == (DOMAIN, "End")), None):
        nodes = _close(nodes, end)
    graph = helper.make_graph(nodes, "", [], [])
    del model.graph.node[:]
    model.graph.node.extend(graph.node)


def _close(nodes: list[onnx.NodeProto], end: onnx.NodeProto) -> list[onnx.NodeProto]:
    begin = next(node for node in nodes if end.input[-1] in node.output)
    scanned, is_reversed, count = begin.attribute[0].i, end.attribute[0].i, len(end.output)
    changing, inner, outer = set(begin.output), [], []
    for node in nodes:
        if node is end or (node is not begin and changing.isdisjoint(reads(node))):
            outer.append(node)
        elif node is not begin:
            changing.update(filter(None, node.output))
            inner.append(node)

    results = [f"{name}:step" for name in end.output]
    needed, kept = set(end.input[count : 2 * count]), list[onnx.NodeProto]()
    for node in reversed(inner):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, reads(node)))
            kept.insert(0, node)
    kept += [helper.make_node("Identity", [value], [name]) for value, name in zip(end.input[count:], results)]
    taken, given = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (begin.output, results))
    states = len(begin.output) - scanned
    loop = helper.make_node(
        "Scan",
        [*begin.input[:states], *begin.input[-scanned:]],
        end.output,
        name="scan",
        body=helper.make_graph(kept, "step", taken, given),
        num_scan_inputs=scanned,
        scan_input_directions=[is_reversed] * scanned,
        scan_output_directions=[is_reversed] * (count - states) or None,
    )
    return [loop if node is end else node for node in outer]
