"""A call's nested arguments and results, as flat lists of named tensors."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils import _pytree as pytree

from recurra.torch._convert.errors import ConversionError

_PACKED = (
    "a model's ports are plain tensors, so pack and pad the sequence inside `forward`, with its lengths as an input"
)


class Signature:
    """The tensors among the arguments are the model's inputs. All else keeps the example's value."""

    def __init__(self, module: nn.Module, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        names = _parameter_names(module, len(arguments))
        named = [*zip(names, arguments), *keywords.items()]
        tensors = [found for name, value in named for found in _tensors(value, name, "argument")]
        self._leaves, self._tree = pytree.tree_flatten((arguments, dict(keywords)))
        if not tensors or len(tensors) != sum(isinstance(leaf, Tensor) for leaf in self._leaves):
            raise TypeError("the example: expected tensors, alone or in tuples, lists and dicts, found none or others")
        self.names = distinct(name for name, _ in tensors)
        self.example = [tensor.detach().cpu().clone() for _, tensor in tensors]
        for name, tensor in zip(self.names, self.example):
            if tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided:
                raise TypeError(f"input `{name}`: expected a dense tensor of real numbers, found {tensor.type()}")

    def call(self, module: nn.Module, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """The module's results by name. It gets copies, as it may write to its arguments or keep them."""
        copies = (tensor.clone() for tensor in inputs)
        leaves = [next(copies) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        arguments, keywords = pytree.tree_unflatten(leaves, self._tree)
        results = module(*arguments, **keywords)
        found = list(_tensors(results, "" if _has_names(results) else "output", "result"))
        if not found:
            raise ConversionError("the module returns no tensor")
        return dict(zip(distinct((name for name, _ in found), self.names), (tensor for _, tensor in found)))


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with `_out` after any that is taken or repeated."""
    known, result = set(taken), []
    for name in names:
        while name in known:
            name += "_out"
        known.add(name)
        result.append(name)
    return result


def _has_names(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "_fields") or dataclasses.is_dataclass(value)


def _tensors(value: Any, name: str, role: str) -> Iterator[tuple[str, Tensor]]:
    """Each is named by the keys that lead to it, as in `state_0`."""
    children: Iterable[tuple[object, Any]]
    if isinstance(value, Tensor):
        yield name, value
        return
    if isinstance(value, PackedSequence):
        raise ConversionError(f"the {role} `{name or 'output'}` is a PackedSequence; {_PACKED}")
    if isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, tuple | list):
        children = zip(getattr(value, "_fields", range(len(value))), value)
    elif dataclasses.is_dataclass(value) and role == "result":
        children = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif value is None or isinstance(value, str) or role == "argument" and _is_setting(value):
        return
    else:
        raise TypeError(f"the {role} `{name}`: expected a tensor, found {type(value).__name__}")
    for key, child in children:
        yield from _tensors(child, f"{name}_{key}" if name else str(key), role)


def _is_setting(value: object) -> bool:
    return isinstance(value, int | float | np.number | torch.dtype | torch.device)


def _parameter_names(module: nn.Module, count: int) -> list[str]:
    if schema := getattr(module.forward, "schema", None):
        # A trace numbers the names, as in `input.1`.
        names = [re.sub(r"\.\d+$", "", argument.name) for argument in schema.arguments[1:]]
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        names = [own.name for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" if count > 1 else "input" for index in range(len(names), count)]
