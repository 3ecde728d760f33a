"""Packed sequences in ONNX's operators.

The exporter's own rules pad with zeros to the input's length, and fail unless each pack is padded again. These compute
the true packed values, and remember the padded form of each. Layers take that form, so the packing is mostly dead code.
"""

from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from recurra.torch._convert.nodes import Rule, as_f32, constant, is_list, known, size


class Packing:
    """The rules for one export. Values are known by their numbers in its graph."""

    def __init__(self) -> None:
        # For packed data, its `[steps, rows, ...]` form, and whether that has zeros as padding.
        self._padded: dict[int, tuple[Any, bool]] = {}
        # For batch sizes, the lengths and the number of steps that they were packed from.
        self._lengths: dict[int, tuple[Any, Any]] = {}

    def rules(self, usual: Callable[[str], Rule]) -> dict[str, Rule]:
        stacks = {name: self._stack(usual(name)) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
        reads = {"select": self._select(usual("select")), "size": self._size(usual("size"))}
        # TorchScript keeps the call that moves the lengths to the CPU.
        packs: dict[str, Rule] = {
            "_pack_padded_sequence": self._pack,
            "_pad_packed_sequence": self._pad,
            "cpu": lambda _, x: x,
        }
        return {**packs, **stacks, **reads}

    def _pack(self, g: Any, x: Any, lengths: Any, batch_first: Any) -> tuple[Any, Any]:
        x, lengths = _swapped(g, x) if known(batch_first) else x, g.op("Cast", lengths, to_i=TensorProto.INT64)
        sizes = _counts(g, _mask(g, lengths, g.op("ReduceMax", lengths, keepdims_i=0)))
        self._lengths[sizes.unique()] = lengths, size(g, x, 0)
        return self._packed(g, x, lengths, has_zeros=False), sizes

    def _packed(self, g: Any, x: Any, lengths: Any, has_zeros: bool) -> Any:
        places = g.op("Transpose", g.op("NonZero", _mask(g, lengths, size(g, x, 0))), perm_i=[1, 0])
        data = g.op("GatherND", x, places)
        self._padded[data.unique()] = x, has_zeros
        return data

    def _unpacked(self, g: Any, data: Any, sizes: Any) -> tuple[Any, Any, bool]:
        """The padded form, its lengths, and whether its padding is zeros."""
        if sizes.unique() in self._lengths:
            lengths, steps = self._lengths[sizes.unique()]
        else:
            lengths, steps = _counts(g, _mask(g, sizes, g.op("Gather", sizes, constant(g, 0)))), size(g, sizes, 0)
        if data.unique() in self._padded:
            x, has_zeros = self._padded[data.unique()]
            return x, lengths, has_zeros
        mask = g.op("Cast", _mask(g, lengths, steps), to_i=TensorProto.INT64)
        counts = g.op("CumSum", g.op("Reshape", mask, constant(g, [-1])), constant(g, 0))
        places = g.op("Reshape", g.op("Sub", counts, constant(g, 1)), g.op("Shape", mask))
        return g.op("Gather", data, places), lengths, False

    def _pad(self, g: Any, data: Any, sizes: Any, batch_first: Any, value: Any, total: Any) -> tuple[Any, Any]:
        x, lengths, has_zeros = self._unpacked(g, data, sizes)
        steps, first = g.op("Reshape", total, constant(g, [1])), constant(g, [0])
        if not self._is_longest(total):
            x = g.op("Pad", x, g.op("Concat", first, steps, axis_i=0), constant(g, None), first)
        x = g.op("Slice", x, first, steps, first)
        if not has_zeros or known(value) != 0:
            mask, last = _mask(g, lengths, size(g, x, 0)), list(range(2, x.type().dim() or 3))
            mask = g.op("Unsqueeze", mask, constant(g, last)) if last else mask
            x = g.op("Where", mask, x, g.op("CastLike", as_f32(g, value), x))
        return _swapped(g, x) if known(batch_first) else x, lengths

    def _is_longest(self, steps: Any) -> bool:
        node = steps.node()
        while node.kind() == "onnx::Cast":
            node = node.input().node()
        return node.kind() == "onnx::ReduceMax" and any(own is node.inputsAt(0) for own, _ in self._lengths.values())

    def _stack(self, usual: Rule) -> Rule:
        def stack(g: Any, *arguments: Any) -> Any:
            # The fourth is the weights in the packed overload, and a flag in the other.
            if not is_list(arguments[3]):
                return usual(g, *arguments)
            x, lengths, _ = self._unpacked(g, *arguments[:2])
            y, *states = usual(g, x, g.op("Cast", lengths, to_i=TensorProto.INT32), *arguments[2:])
            return self._packed(g, y, lengths, has_zeros=True), *states

        return stack

    def _select(self, usual: Rule) -> Rule:
        """The first batch size is the number of rows, which is known when a run is planned."""

        def select(g: Any, x: Any, axis: Any, index: Any) -> Any:
            if x.unique() in self._lengths and known(index) == 0:
                return size(g, self._lengths[x.unique()][0], 0)
            return usual(g, x, axis, index)

        return select

    def _size(self, usual: Rule) -> Rule:
        """There are as many batch sizes as the longest row has steps."""

        def size_of(g: Any, x: Any, *axis: Any) -> Any:
            if x.unique() in self._lengths and axis:
                return g.op("ReduceMax", self._lengths[x.unique()][0], keepdims_i=0)
            return usual(g, x, *axis)

        return size_of


def _mask(g: Any, lengths: Any, steps: Any) -> Any:
    """Which places of `[steps, rows]` are within their rows."""
    positions = g.op("Range", constant(g, 0), steps, constant(g, 1))
    return g.op("Less", g.op("Unsqueeze", positions, constant(g, [1])), lengths)


def _counts(g: Any, mask: Any) -> Any:
    return g.op("ReduceSum", g.op("Cast", mask, to_i=TensorProto.INT64), constant(g, [1]), keepdims_i=0)


def _swapped(g: Any, x: Any) -> Any:
    return g.op("Transpose", x, perm_i=[1, 0, *range(2, x.type().dim() or 3)])
