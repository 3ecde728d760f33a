"""Putting Recurra's rules in place of those of TorchScript's exporter, for one export."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from recurra.torch._convert import cells, infinities, pooling, projection
from recurra.torch._convert.nodes import Rule
from recurra.torch._convert.packing import Packing


@contextlib.contextmanager
def with_rules(opset: int, has_projections: bool) -> Iterator[None]:
    exporter: Any = torch.onnx
    # The module that holds it differs between versions.
    registry = sys.modules[exporter.register_custom_op_symbolic.__module__].registration.registry
    rules = cells.rules() | infinities.rules() | ({"lstm": projection.lstm} if has_projections else {})

    def usual(name: str) -> Rule:
        rule: Rule = rules.get(name) or registry.get_function_group(f"aten::{name}").get(opset)
        return rule

    rules |= Packing().rules(usual) | pooling.rules(usual)
    with contextlib.ExitStack() as stack:
        for name, rule in rules.items():
            exporter.register_custom_op_symbolic(f"aten::{name}", rule, opset)
            stack.callback(exporter.unregister_custom_op_symbolic, f"aten::{name}", opset)
        yield
