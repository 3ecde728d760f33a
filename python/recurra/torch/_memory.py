"""Lending tensors to the engine, and keeping the engine's memory for as long as autograd needs it."""

import itertools
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]


def capsule(tensor: Tensor) -> object:
    """A DLPack capsule of the tensor itself if it is contiguous, and otherwise of a copy."""
    return to_dlpack(tensor if tensor.is_contiguous() and not tensor.is_neg() else tensor.resolve_neg().contiguous())


class _Owner(np.ndarray[Any, np.dtype[np.int64]]):
    kept: object


_OWNERS: WeakValueDictionary[int, _Owner] = WeakValueDictionary()
_NUMBERS = itertools.count()


def keep(value: object) -> Tensor:
    """A tensor that keeps `value` alive, to be saved for backward.

    Autograd frees saved tensors when it knows that they are done with: after backward unless the graph is retained, and
    at once under checkpointing. An attribute of the node would last as long as the loss does.
    """
    key = next(_NUMBERS)
    owner = _OWNERS[key] = np.array(key, np.int64).view(_Owner)
    owner.kept = value
    return torch.from_numpy(owner)


def kept(handle: Tensor) -> Any:
    """That value, or `None`: a hook that stores saved tensors elsewhere returns a copy, which has kept nothing alive."""
    owner = _OWNERS.get(int(handle))
    return None if owner is None else owner.kept


def savable(tensors: Iterable[Any]) -> list[Any]:
    """Tensors that stand for these, and that a node of autograd can save. `None` stays.

    Autograd refuses one that was made in inference mode. Under checkpointing, PyTorch 2.7 drops the hooks of a saved leaf.
    """
    return [own if own is None else _savable(own) for own in tensors]


def _savable(tensor: Tensor) -> Tensor:
    if tensor.is_inference():
        return tensor.clone()
    return tensor.view_as(tensor) if getattr(tensor, "_backward_hooks", None) else tensor
