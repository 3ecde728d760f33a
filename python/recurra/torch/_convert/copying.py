"""Copies of a module, so that the user's own is never called or changed."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from recurra.torch._convert.errors import ConversionError, summary

# What `nn.Module` and the recurrent layers keep for themselves.
_MACHINERY = frozenset(vars(nn.Module())) | {"_flat_weights", "_flat_weight_refs"}


def attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """All that a module holds itself, other than modules."""
    if isinstance(module, torch.jit.ScriptModule):
        kind: Any = torch._C.ConcreteModuleType.from_jit_type(module._c._type())
        for name in sorted(set(kind.get_attributes()) - _MACHINERY):
            yield name, module._c.getattr(name)
    else:
        yield from {**module._parameters, **module._buffers}.items()
        yield from ((name, value) for name, value in vars(module).items() if name not in _MACHINERY)


def duplicate(module: nn.Module, shared: Iterable[Tensor] = ()) -> nn.Module:
    """A deep copy, which has the `shared` tensors themselves."""
    memo: dict[int, Any] = {id(tensor): tensor for tensor in shared}
    values = [value for own in module.modules() for value in vars(own).values()]
    # Weight norm and a kept state leave tensors with a history, which `deepcopy` refuses.
    for leaf in pytree.tree_leaves(values):
        if isinstance(leaf, Tensor) and not leaf.is_leaf:
            memo[id(leaf)] = leaf.detach().clone()
    try:
        return copy.deepcopy(module, dict(memo))
    except Exception:
        # Such things as locks and open files are no part of what it computes.
        memo |= {id(value): value for value in values if not _can_copy(value, memo)}
    try:
        return copy.deepcopy(module, memo)
    except Exception as error:
        raise ConversionError(f"the module cannot be copied: {summary(error)}") from error


def _can_copy(value: object, memo: dict[int, Any]) -> bool:
    if any(isinstance(leaf, Tensor | nn.Module) for leaf in pytree.tree_leaves(value)):
        return True
    try:
        copy.deepcopy(value, dict(memo))
    except Exception:
        return False
    return True


def for_inference(module: nn.Module) -> nn.Module:
    """A copy in `eval()` mode, on the CPU and in f32."""
    module = duplicate(module)
    try:
        module.eval()
    except NotImplementedError:
        # A module from `torch.export` has its mode built in.
        for own in module.modules():
            own.training = False
    module.to("cpu").float()
    for own in module.modules():
        for name, value in list(attributes(own)):
            if any(isinstance(leaf, Tensor) and as_f32(leaf) is not leaf for leaf in pytree.tree_leaves(value)):
                setattr(own, name, pytree.tree_map_only(Tensor, as_f32, value))
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def as_f32(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype)
