"""What the exporter of TorchScript lacks for `GRUCell` and `RNNCell`, in ONNX's operators."""

import functools
from typing import Any

from recurra.torch._convert.nodes import Rule


def _product(g: Any, x: Any, weight: Any, bias: Any) -> Any:
    product = g.op("MatMul", x, g.op("Transpose", weight, perm_i=[1, 0]))
    return product if bias.node().mustBeNone() else g.op("Add", product, bias)


def _gru_cell(g: Any, x: Any, h: Any, w: Any, r: Any, bias: Any, recurrent_bias: Any) -> Any:
    (xr, xz, xn), (hr, hz, hn) = (
        g.op("Split", sums, axis_i=1, num_outputs_i=3, outputs=3)
        for sums in (_product(g, x, w, bias), _product(g, h, r, recurrent_bias))
    )
    reset, z = g.op("Sigmoid", g.op("Add", xr, hr)), g.op("Sigmoid", g.op("Add", xz, hz))
    candidate = g.op("Tanh", g.op("Add", xn, g.op("Mul", reset, hn)))
    return g.op("Add", candidate, g.op("Mul", z, g.op("Sub", h, candidate)))


def _plain_cell(function: str) -> Any:
    def cell(g: Any, x: Any, h: Any, w: Any, r: Any, bias: Any, recurrent_bias: Any) -> Any:
        return g.op(function, g.op("Add", _product(g, x, w, bias), _product(g, h, r, recurrent_bias)))

    return cell


def _contains(g: Any, values: Any, value: Any) -> Any:
    """The cells ask `x.dim() in (1, 2)`, and the exporter takes only a list that is not constant."""
    is_list = values.node().kind() == "prim::ListConstruct"
    matches = [g.op("Equal", own, value) for own in values.node().inputs()] if is_list else []
    matches = matches or [g.op("ReduceMax", g.op("Equal", values, value), keepdims_i=0)]
    return functools.reduce(lambda a, b: g.op("Or", a, b), matches)


def rules() -> dict[str, Rule]:
    plain = {"rnn_tanh_cell": _plain_cell("Tanh"), "rnn_relu_cell": _plain_cell("Relu")}
    return {"gru_cell": _gru_cell, **plain, "__contains_": _contains}
