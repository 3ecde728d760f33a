"""Swapping the classes of a model's layers, in place."""

import itertools
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from recurra.torch._call import forget
from recurra.torch._cells import GRUCell, LSTMCell
from recurra.torch._layers import GRU, LSTM, RNN
from recurra.torch._replacement import ORIGINALS, Replacement

Module = TypeVar("Module", bound=nn.Module)
Class = type[nn.Module]

# PyTorch's `forward` calls these, and Recurra's does not.
_SKIPPED = "permute_hidden", "check_forward_args"
_REPLACEMENTS: dict[Class, Class] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
_REPLACEMENTS |= {nn.LSTMCell: LSTMCell, nn.GRUCell: GRUCell}
_SUBCLASSES: dict[Class, Class] = {}


def accelerate(model: Module) -> Module:
    """Turns each `torch.nn.LSTM`, `GRU`, `RNN`, `LSTMCell` and `GRUCell` in `model` into Recurra's, and returns `model`.

    Parameters, hooks and optimisers stay as they are. A subclass keeps its own code, and runs on Recurra where that calls
    `super().forward`. A warning names each recurrent layer that is left as it is, with the reason.
    """
    _swap_classes(model, _accelerated)
    left = [f"`{name or 'the model'}` {reason}" for name, own in model.named_modules() if (reason := _why_left(own))]
    if left:
        warnings.warn(f"`accelerate` has left some layers to PyTorch: {'; '.join(left)}", stacklevel=2)
    return model


def restore(model: Module) -> Module:
    """Undoes `accelerate`, for tools that look for PyTorch's exact classes, such as `quantize_dynamic`."""
    _swap_classes(model, lambda own: ORIGINALS.get(own) or vars(own).get("_unaccelerated", own))
    return model


def _swap_classes(model: nn.Module, swap: Callable[[Class], Class]) -> None:
    for module in (own for own in model.modules() if isinstance(own, (nn.RNNBase, nn.RNNCellBase))):
        own = type(module)
        # A parametrisation lives in a generated subclass, which copies of the module share.
        plain = own.__bases__[0] if parametrize.is_parametrized(module) else own
        if (new := swap(plain)) is not plain:
            forget(module)
            module.__class__ = new if plain is own else type(own.__name__, (new,), dict(vars(own)))


def _base(own: Class) -> Class | None:
    """PyTorch's layer that it derives from, unless it is one of Recurra's already."""
    bases = () if issubclass(own, Replacement) else _REPLACEMENTS
    return next((base for base in bases if issubclass(own, base)), None)


def _accelerated(own: Class) -> Class:
    base = _base(own)
    if base is None or _obstacle(own, base):
        return own
    if own is base:
        return _REPLACEMENTS[base]
    if own in _SUBCLASSES:
        return _SUBCLASSES[own]

    def reduce(module: Any, protocol: int) -> tuple[Any, ...]:
        # No pickle could find this class by its name.
        return _new, (own,), module.__getstate__()

    # Recurra's layer comes between the subclass and PyTorch's, so `super()` finds it first.
    members = {"__module__": own.__module__, "__reduce_ex__": reduce, "_unaccelerated": own}
    metaclass: Any = type(own)
    return _SUBCLASSES.setdefault(own, metaclass(own.__name__, (own, _REPLACEMENTS[base]), members))


def _new(own: Class) -> nn.Module:
    return object.__new__(_accelerated(own))


def _obstacle(own: Class, base: Class) -> str | None:
    for name in _SKIPPED:
        if getattr(own, name, None) is not getattr(base, name, None):
            return f"has a `{name}` of its own"
    for subclass in own.__mro__[: own.__mro__.index(base)]:
        codes = [member.__code__ for member in vars(subclass).values() if isinstance(member, FunctionType)]
        if "forward" in vars(subclass) and not any({"super", "forward"} <= set(code.co_names) for code in codes):
            return "has a `forward` that does not call `super().forward`"
        # Under a new class, `super(type(self), self)` would find the same method again.
        pairs = {pair for code in codes if code.co_name != "__init__" for pair in itertools.pairwise(code.co_names)}
        if not pairs.isdisjoint({("super", "__class__"), ("super", "type")}):
            return "passes its own type to `super`"
    return None


def _why_left(module: nn.Module) -> str | None:
    own = type(module)
    if isinstance(module, Replacement):
        return None
    if isinstance(module, nn.RNNCell):
        return "is an `RNNCell`, which gains from Recurra's only on large batches"
    if isinstance(module, (nn.RNNBase, nn.RNNCellBase)):
        base = _base(own)
        return _obstacle(own, base) if base else "is not an LSTM, a GRU or an RNN of `torch.nn`"
    # Scripted and quantised layers derive from none of those.
    name = getattr(module, "original_name", own.__name__)
    is_library = own.__module__.startswith(("torch.jit", "torch.ao"))
    return "is scripted or quantised" if is_library and name.removesuffix("Cell") in ("LSTM", "GRU", "RNN") else None
