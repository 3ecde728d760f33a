"""Watching a trace for the values that leave it.

A trace holds one path. Wherever Python reads a tensor, as in `if x.size(0) > 5` or `range(n)`, the path is right only
while that tensor has the same value. A *guard* is an output of the trace that is 0 while it does.
"""

import ast
import contextlib
import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from recurra.torch._obstacles import is_converting

_READS = {"__bool__", "__int__", "__index__", "__float__", "item", "tolist", "numpy", "__array__", "is_nonzero"}
_COMPARISONS = {"equal", "allclose", "__contains__"}
_RELAYS = ("overrides.py", "_tensor.py", "_ops.py")


class Watcher(TorchFunctionMode):
    """Collects the guards, and replaces the calls that the tracer or the exporter gets wrong."""

    def __init__(self) -> None:
        super().__init__()
        # Each has the line that read it.
        self.guards: list[tuple[Tensor, str]] = []

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if name in _READS or name in _COMPARISONS or name == "__len__":
            caller = _caller()
            if name == "tolist" and _only_packs(caller):
                # It takes a tensor too, which a trace follows.
                return arguments[0]
            if not _only_raises(caller):
                line = f"line {caller.f_lineno} of {os.path.basename(caller.f_code.co_filename)}"
                read = [arguments[0].size(0)] if name == "__len__" else arguments[:2]
                for tensor in read:
                    if isinstance(tensor, Tensor):
                        self.guard(tensor != 0 if name == "__bool__" else tensor, line)
        elif getattr(function, "__self__", None) is Tensor.data:
            return arguments[0].detach() if name == "__get__" else arguments[0].copy_(arguments[1])
        return function(*arguments, **keywords)

    def guard(self, tensor: Tensor, line: str) -> None:
        value = torch.tensor(tensor.tolist(), dtype=tensor.dtype)
        differs = (tensor - value).abs() > 1e-6 * value.abs() if tensor.is_floating_point() else tensor != value
        self.guards.append((differs.long().sum().clamp(max=1), line))


def _caller() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back is not None and os.path.basename(frame.f_code.co_filename) in _RELAYS:
        frame = frame.f_back
    return frame


def _source(frame: FrameType) -> str:
    return "".join(linecache.getlines(frame.f_code.co_filename))


def _nodes(source: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return []


def _lines(nodes: Iterable[ast.stmt | ast.expr]) -> set[int]:
    return {line for node in nodes for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)}


@functools.lru_cache(maxsize=16)
def _checks(source: str) -> set[int]:
    """The lines of assertions, and of the conditions that only lead to an error."""
    nodes = _nodes(source)
    tests: list[ast.Assert | ast.expr] = [node for node in nodes if isinstance(node, ast.Assert)]
    tests += [node.test for node in nodes if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)]
    return _lines(tests)


def _only_raises(caller: FrameType) -> bool:
    # A layer reads the batch size of a packed sequence only to check the shape of its state.
    return caller.f_code is nn.RNNBase.get_expected_hidden_size.__code__ or caller.f_lineno in _checks(_source(caller))


@functools.lru_cache(maxsize=16)
def _packing_lines(source: str) -> set[int]:
    """The lines on which each `tolist()` is an argument of `pack_padded_sequence`."""
    calls = [node for node in _nodes(source) if isinstance(node, ast.Call)]
    packs = [call for call in calls if ast.unparse(call.func).split(".")[-1] == "pack_padded_sequence"]
    given = {own for call in packs for own in [*call.args, *(keyword.value for keyword in call.keywords)]}
    lists = {call for call in calls if isinstance(call.func, ast.Attribute) and call.func.attr == "tolist"}
    return _lines(lists & given) - _lines(lists - given)


def _only_packs(caller: FrameType) -> bool:
    return caller.f_lineno in _packing_lines(_source(caller))


class ReadFinder(TorchDispatchMode):
    """Finds out if the values of some tensors, or of any computed from them, become plain numbers.

    No guard can see TorchScript do that. This does, but cannot run during a trace, which would miss operators.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        # Views share a storage. The tensors are kept so that no address is used again.
        self._followed = _by_storage(tensors)
        self.has_found = False

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        results = function(*arguments, **keywords or {})
        if not self._followed.keys().isdisjoint(_by_storage((arguments, keywords))):
            self.has_found |= torch.Tag.data_dependent_output in function.tags
            self._followed |= _by_storage(results)
        return results


def _by_storage(values: object) -> dict[int, Tensor]:
    tensors = (leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, Tensor) and leaf.numel())
    return {tensor.untyped_storage().data_ptr(): tensor for tensor in tensors}


@contextlib.contextmanager
def watching(root: nn.Module, replays: bool) -> Iterator[Watcher]:
    """With `replays`, the operators that TorchScript runs are traced, as Python's are, and its own graph is not kept."""
    watcher, token = Watcher(), is_converting.set(True)
    scripts = [own for own in root.modules() if replays and isinstance(own, torch.jit.ScriptModule)]
    scripts = [own for own in scripts if own._c._has_method("forward")]
    for script in scripts:
        vars(script)["forward"] = functools.partial(_replay, script)
    try:
        with watcher:
            yield watcher
    finally:
        is_converting.reset(token)
        for script in scripts:
            del vars(script)["forward"]


def _replay(script: torch.jit.ScriptModule, *arguments: Any, **keywords: Any) -> Any:
    method = script._c._get_method("forward")
    rest = [keywords.get(own.name, own.default_value) for own in method.schema.arguments[1 + len(arguments) :]]
    # Calling the method itself would pause the tracer.
    native: Any = torch._C
    with native.DisableTorchFunction():
        return native._jit_interpret_graph(method.inlined_graph, (script._c, *arguments, *rest))
