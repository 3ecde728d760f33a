"""Lending tensors to the engine, and keeping the engine's memory for as long as autograd needs it."""

import collections
import contextlib
import itertools
import weakref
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


# The values from which a gradient's memory is used again, and the most idle blocks of it.
_LEAST_RECYCLED, _SPARE_BLOCKS = 1 << 16, 4
_spare: collections.deque[np.ndarray[Any, Any]] = collections.deque(maxlen=_SPARE_BLOCKS)


def blank_gradient(parameter: Tensor) -> Tensor:
    """Room for its gradient in one step of an unrolled loop.

    Autograd adds that to a total and frees it. The system would take large blocks back, and the next step would spend
    most of its time on faulting in new pages.
    """
    if (size := parameter.numel()) < _LEAST_RECYCLED:
        return parameter.new_empty(*parameter.shape)
    block = _take_spare(size)
    block = parameter.new_empty(size).numpy() if block is None else block
    view = block.reshape(parameter.shape)
    weakref.finalize(view, _spare.append, block)
    return torch.from_numpy(view)


def _take_spare(size: int) -> np.ndarray[Any, Any] | None:
    """Each step is atomic, so it needs no lock."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_spare)):
            if (block := _spare.popleft()).size == size:
                return block
            _spare.append(block)
    return None
