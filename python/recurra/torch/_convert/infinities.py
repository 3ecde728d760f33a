"""Tests for infinities in f32. The exporter's own rules make them in f64, which a model refuses."""

import math
from typing import Any

import torch
from onnx import TensorProto

from recurra.torch._convert.nodes import Rule, as_f32


def rules() -> dict[str, Rule]:
    return {"isinf": _is_inf, "isfinite": _is_finite, "nan_to_num": _nan_to_num}


def _number(g: Any, value: float) -> Any:
    return g.op("Constant", value_t=torch.tensor(value, dtype=torch.float32))


def _float(g: Any, x: Any) -> Any:
    return g.op("Cast", x, to_i=TensorProto.FLOAT)


def _is_inf(g: Any, x: Any) -> Any:
    return g.op("IsInf", _float(g, x))


def _is_finite(g: Any, x: Any) -> Any:
    return g.op("Not", g.op("Or", _is_inf(g, x), g.op("IsNaN", _float(g, x))))


def _nan_to_num(g: Any, x: Any, *given: Any) -> Any:
    values, limits = _float(g, x), torch.finfo(torch.float32)
    places = [g.op("IsNaN", values), *(g.op("Equal", values, _number(g, own)) for own in (math.inf, -math.inf))]
    for place, value, default in zip(places, given, (0.0, limits.max, limits.min)):
        value = _number(g, default) if value.node().mustBeNone() else as_f32(g, value)
        x = g.op("Where", place, g.op("CastLike", value, x), x)
    return x
