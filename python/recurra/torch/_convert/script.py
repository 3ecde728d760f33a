"""Passes over a TorchScript graph, before it is exported."""

from typing import Any

import torch


def simplify(graph: Any) -> None:
    """A graph that needs no pass is not inlined, so that its nodes keep the names of their modules."""
    whole, passes = graph.copy(), {"aten::_pack_padded_sequence": _simplify_packing, "aten::unbind": _index_directly}
    _inline(whole)
    for operator, run in passes.items():
        if whole.findAllNodes(operator):
            _inline(graph)
            run(graph)


def _simplify_packing(graph: Any) -> None:
    """Removes what `pack_padded_sequence` adds to a graph that would have it refused."""
    native: Any = torch._C
    # It asks if its lengths are a tensor, and the exporter has no rule for that.
    for node in graph.findAllNodes("prim::isinstance"):
        if "[types=[Tensor]]" in str(node) and node.input().type().kind() == "TensorType":
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(graph.insertConstant(True))
            node.destroy()
    # It fills a new tensor in place, which freezing takes for a write to any attribute.
    native._jit_pass_remove_mutation(graph)


def _index_directly(graph: Any) -> None:
    """A loop over `x.unbind(1)` reads `x` itself, as the exporter gives the items of that list an axis too many."""
    direct = {"aten::len": "aten::size", "aten::__getitem__": "aten::select"}
    for node in graph.findAllNodes("aten::unbind"):
        readers = [use.user for use in node.output().uses()]
        if all(reader.kind() in direct for reader in readers):
            for reader in readers:
                operands = [*node.inputs(), *list(reader.inputs())[1:]]
                read = graph.create(direct[reader.kind()], operands).insertBefore(reader)
                reader.output().replaceAllUsesWith(read.output().setType(reader.output().type()))
                reader.destroy()
            node.destroy()


def _inline(graph: Any) -> None:
    """With optimisation off, a pass inlines only one level of calls."""
    before = None
    while (text := str(graph)) != before:
        before = text
        torch._C._jit_pass_inline(graph)
