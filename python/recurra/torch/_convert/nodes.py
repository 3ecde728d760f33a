"""Reading and making values in the graph of TorchScript's exporter."""

from collections.abc import Callable
from typing import Any

import torch

# It takes the graph and the arguments of one of PyTorch's operators, and adds ONNX's operators for it.
Rule = Callable[..., Any]


def constant(g: Any, value: int | list[int] | None) -> Any:
    """`None` stands for an operand that is left out."""
    if value is None:
        absent = g.op("prim::Constant")
        absent.setType(torch._C.OptionalType.ofTensor())
        return absent
    return g.op("Constant", value_t=torch.tensor(value))


def known(value: Any) -> Any:
    """A constant as a number or a list, and `None` for any other value."""
    node = value.node()
    if node.kind() == "prim::ListConstruct":
        items = [known(own) for own in node.inputs()]
        return None if None in items else items
    return node.t("value").tolist() if node.kind() == "onnx::Constant" else None


def as_f32(g: Any, value: Any) -> Any:
    """TorchScript's floats are f64, which a model refuses."""
    number = known(value)
    return g.op("Constant", value_t=torch.tensor(number, dtype=torch.float32)) if isinstance(number, float) else value


def is_list(value: Any) -> bool:
    return isinstance(value.type(), torch._C.ListType)


def size(g: Any, x: Any, axis: int) -> Any:
    return g.op("Gather", g.op("Shape", x), constant(g, axis))
