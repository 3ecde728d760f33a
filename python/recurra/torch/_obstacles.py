"""What keeps the engine from a call, so that PyTorch's own operators must make it.

Much of that only PyTorch's private functions can tell. A release that lacks one is an obstacle too.
"""

import functools
import warnings
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode

    DispatchMode = TorchDispatchMode
else:
    DispatchMode = getattr(getattr(torch.utils, "_python_dispatch", None), "TorchDispatchMode", object)

# Whether a module is being traced for its conversion, and whether a cell's step is being traced for `scan`.
is_converting = ContextVar("is_converting", default=False)
is_in_step = ContextVar("is_in_step", default=False)
# While `convert` looks for a module's axis of time, each scan adds its length.
scanned_lengths: ContextVar[list[object] | None] = ContextVar("scanned_lengths", default=None)

# Keeps `torch.compile` out of an attempt at a call. A decorator without types would erase the signature.
untraced: Callable[[Callable[..., tuple[Any, Any] | str]], Callable[..., tuple[Any, Any] | str]] = (
    torch.compiler.disable
)


def mode_obstacle() -> str | None:
    """What expects to see each operator, and would not see the engine's work."""
    try:
        if DispatchMode is object:
            return _notice("TorchDispatchMode")
        early_modes = torch._ops._len_torch_dispatch_stack_pre_dispatch()  # type: ignore[no-untyped-call]
        if early_modes or torch._C._len_torch_dispatch_stack() or is_in_step.get():
            return "a tracer or a dispatch mode"
        if torch._C._is_tracing():
            return "tracing"
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return "a function transform or forward-mode differentiation"
    except AttributeError as error:
        return lack(error)
    return None


def tensor_obstacle(tensors: Iterable[Tensor], types: Collection[torch.dtype]) -> str | None:
    """Why some tensor is not plain values of one of these `types`, which lie at its strides."""
    try:
        for tensor in tensors:
            if not tensor.is_cpu:
                return f"a tensor on {tensor.device}"
            is_dense = torch._C._has_storage(tensor) and not tensor.is_nested and not tensor._is_zerotensor()
            if type(tensor) not in (Tensor, nn.Parameter) or not is_dense:
                return f"a {type(tensor).__name__} that is not a plain dense tensor"
            if tensor.dtype not in types:
                return str(tensor.dtype)
    except AttributeError as error:
        return lack(error)
    return None


def needs_pytorch(given: Iterable[Tensor | None]) -> bool:
    """Whether the gradients that follow from these must be differentiable, or are batched."""
    present = [gradient for gradient in given if gradient is not None]
    return bool(torch.is_grad_enabled() or mode_obstacle() or tensor_obstacle(present, (torch.float32, torch.bfloat16)))


def lack(error: AttributeError) -> str:
    """The obstacle that a missing private function is. The user is told of each once."""
    return _notice(error.name or str(error))


@functools.cache
def _notice(name: str) -> str:
    reason = f"PyTorch {torch.__version__}, which lacks `{name}`"
    warnings.warn(f"Recurra cannot compute under {reason}, so PyTorch's own code runs", stacklevel=2)
    return reason
