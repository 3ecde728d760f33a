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
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from recurra.torch._scan import is_converting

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
            if not _only_raises(caller.f_code.co_filename, caller.f_lineno):
                line = f"line {caller.f_lineno} of {os.path.basename(caller.f_code.co_filename)}"
                read = [arguments[0].size(0)] if name == "__len__" else arguments[:2]
                for tensor in read:
                    if isinstance(tensor, Tensor):
                        self.guard(tensor != 0 if name == "__bool__" else tensor, line)
        elif getattr(function, "__self__", None) is Tensor.data:
            return arguments[0].detach() if name == "__get__" else arguments[0].copy_(arguments[1])
        elif name == "_pad_packed_sequence":
            return _padded(function, _caller().f_locals.get("total_length"), *arguments)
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


@functools.lru_cache(maxsize=16)
def _checks(source: str) -> set[int]:
    """The lines of assertions, and of the conditions that only lead to an error."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return set()
    tests: list[ast.Assert | ast.expr] = [node for node in nodes if isinstance(node, ast.Assert)]
    tests += [node.test for node in nodes if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)]
    return {line for test in tests for line in range(test.lineno, (test.end_lineno or test.lineno) + 1)}


def _only_raises(file: str, line: int) -> bool:
    return line in _checks("".join(linecache.getlines(file)))


def _padded(
    pad: Callable[..., Any], total: Any, data: Tensor, sizes: Tensor, batch_first: bool, value: float, steps: Any
) -> tuple[Tensor, Tensor]:
    """The exporter pads with zeros to the input's length. PyTorch pads with a value, to the longest row or a total."""
    x, lengths = pad(data, sizes, batch_first, 0.0, steps)
    x, lengths = x.transpose(0, 1) if batch_first else x, lengths.to(torch.int64)
    x = x[: lengths.max()] if total is None else torch.cat([x, x.new_zeros(total, *x.shape[1:])])[:total]
    if value != 0:
        is_padding = torch.arange(x.size(0)).unsqueeze(1) >= lengths
        x = x.masked_fill(is_padding.reshape(*is_padding.shape, *[1] * (x.dim() - 2)), value)
    return x.transpose(0, 1) if batch_first else x, lengths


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
