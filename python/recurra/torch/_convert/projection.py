"""An LSTM with projections, which neither ONNX nor the exporter has, as a `Scan` in a local function."""

from typing import Any

import onnx
import onnx.parser
import torch

from recurra.torch._loops import by_slot

_FUNCTION = """
<domain: "recurra", opset_import: ["" : 20]>
ProjectedLstm{reverses} (sums, h0, c0, r, p) => (y, h, c) {{
    h, c, y = Scan (h0, c0, sums) <
        num_scan_inputs = 1, scan_input_directions = [{reverses}], scan_output_directions = [{reverses}],
        body = step (old_h, old_c, x) => (new_h, new_c, output) {{
            gates = Gemm <transB = 1> (old_h, r, x)
            i, f, g, o = Split <axis = 1, num_outputs = 4> (gates)
            input = Sigmoid (i)
            forget = Sigmoid (f)
            candidate = Tanh (g)
            gate = Sigmoid (o)
            kept = Mul (forget, old_c)
            added = Mul (input, candidate)
            new_c = Add (kept, added)
            squashed = Tanh (new_c)
            wide = Mul (gate, squashed)
            new_h = Gemm <transB = 1> (wide, p)
            output = Identity (new_h)
        }}
    >
}}
"""


def functions() -> list[onnx.FunctionProto]:
    """That for each direction."""
    return [onnx.parser.parse_function(_FUNCTION.format(reverses=reverses)) for reverses in (0, 1)]


def lstm(g: Any, *arguments: Any) -> Any:
    """Takes the place of the exporter's rule for `aten::lstm`, and leaves all other stacks to that."""
    from torch.onnx import symbolic_helper, symbolic_opset9

    helper: Any = symbolic_helper
    x, states, parameters, has_bias, layers, _, _, is_bidirectional, batch_first = arguments
    if not helper._is_tensor_list(parameters):
        return symbolic_opset9.lstm(g, *arguments)
    has_bias, layers, is_bidirectional, batch_first = (
        helper._parse_arg(own, "i") for own in (has_bias, layers, is_bidirectional, batch_first)
    )
    parameters, states, directions = helper._unpack_list(parameters), helper._unpack_list(states), 1 + is_bidirectional
    if len(parameters) // (layers * directions) % 2 == 0:
        return symbolic_opset9.lstm(g, *arguments)

    def constant(value: Any) -> Any:
        return g.op("Constant", value_t=torch.tensor(value))

    slots, last = by_slot(parameters, has_bias, True), []
    x = g.op("Transpose", x, perm_i=[1, 0, 2]) if batch_first else x
    for first in range(0, len(slots), directions):
        outputs = []
        for index, slot in enumerate(slots[first : first + directions], first):
            sums = g.op("MatMul", x, g.op("Transpose", slot["weight_ih"], perm_i=[1, 0]))
            sums = g.op("Add", sums, g.op("Add", slot["bias_ih"], slot["bias_hh"])) if has_bias else sums
            initial = (g.op("Gather", state, constant(index)) for state in states)
            operands = (sums, *initial, slot["weight_hh"], slot["weight_hr"])
            y, h, c = g.op(f"recurra::ProjectedLstm{index - first}", *operands, outputs=3)
            for value, rank in [(y, 3), (h, 2), (c, 2)]:
                value.setType(torch._C.TensorType.get().with_dtype(torch.float32).with_sizes([None] * rank))
            outputs.append(y)
            last.append([g.op("Unsqueeze", state, constant([0])) for state in (h, c)])
        x = g.op("Concat", *outputs, axis_i=2)
    x = g.op("Transpose", x, perm_i=[1, 0, 2]) if batch_first else x
    return x, *(g.op("Concat", *state, axis_i=0) for state in zip(*last))
