"""Finding what a module keeps from call to call, by watching what its calls change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from recurra.torch._convert.copying import attributes, duplicate
from recurra.torch._convert.errors import ConversionError

# The path of a module, and the name of one of its attributes.
Place = tuple[str, str]


@dataclass
class State:
    """A tensor that calls change. The attribute may hold several, as `self.hidden = (h, c)` does."""

    place: Place
    leaf: int
    name: str
    initial: Tensor
    # The axes that change from call to call, as that of a growing cache does.
    open_axes: list[int]
    is_buffer: bool

    def read(self, root: nn.Module) -> Tensor:
        tensor: Tensor = pytree.tree_leaves(getattr(owner(root, self.place), self.place[1]))[self.leaf]
        return tensor

    def write(self, root: nn.Module, tensor: Tensor) -> None:
        module, name = owner(root, self.place), self.place[1]
        leaves, tree = pytree.tree_flatten(getattr(module, name))
        leaves[self.leaf] = tensor
        if name in module._parameters and not isinstance(module, torch.jit.ScriptModule):
            module._parameters[name] = leaves[0]
        else:
            setattr(module, name, pytree.tree_unflatten(leaves, tree))


def owner(root: nn.Module, place: Place) -> nn.Module:
    modules: dict[str, nn.Module] = dict(root.named_modules())
    return modules[place[0]]


class _Seen:
    """An attribute, as it was at one time."""

    def __init__(self, value: Any) -> None:
        self.leaves, self.tree = pytree.tree_flatten(value)
        self.copies = [leaf.detach().clone() if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        self.versions = [leaf._version if isinstance(leaf, Tensor) else 0 for leaf in self.leaves]

    def differs(self, other: "_Seen", index: int) -> bool:
        """A tensor that is written counts even if it keeps its values, as a running maximum may."""
        own, theirs = self.leaves[index], other.leaves[index]
        if not isinstance(own, Tensor) or not isinstance(theirs, Tensor):
            return isinstance(own, int | float | str | Tensor | None) and repr(own) != repr(theirs)
        if own is not theirs or self.versions[index] != other.versions[index]:
            return True
        # A write through `.data` has no version.
        own, theirs = self.copies[index], other.copies[index]
        return own.shape != theirs.shape or not own.is_quantized and not torch.allclose(own, theirs, 0, 0, True)


def _look(root: nn.Module) -> dict[Place, _Seen]:
    return {(path, name): _Seen(value) for path, own in root.named_modules() for name, value in attributes(own)}


def find_states(module: nn.Module, calls: Sequence[Callable[[nn.Module], object]]) -> tuple[list[State], nn.Module]:
    """The states, and a copy of the module after the first of the `calls`.

    That call may set the module up, as by replacing `None` with zeros. So the state is what the others change.
    """
    running = duplicate(module)
    start = _look(running)
    calls[0](running)
    warm, looks = duplicate(running), [_look(running)]
    for call in calls[1:]:
        call(running)
        looks.append(_look(running))

    states = []
    for place, seen in looks[0].items():
        later = [look[place] for look in looks[1:] if place in look]
        name = ".".join(filter(None, place))
        is_regular = all(other.tree == seen.tree for other in later)
        indices = range(len(seen.leaves) if is_regular else 0)
        changed = [index for index in indices if any(seen.differs(other, index) for other in later)]
        if not is_regular or not all(isinstance(own.leaves[at], Tensor) for own in [seen, *later] for at in changed):
            _check_unread(warm, place, name, calls[1])
            continue
        before = start.get(place)
        is_buffer = place[1] in dict(owner(warm, place).named_buffers(recurse=False))
        for index in changed:
            values = [own.copies[index] for own in [seen, *later]]
            first = before.copies[index] if before is not None and before.tree == seen.tree else None
            if any(value.dim() != values[0].dim() for value in values):
                raise ConversionError(f"the state `{name}` changes its number of axes from call to call")
            axes = [axis for axis in range(values[0].dim()) if len({value.shape[axis] for value in values}) > 1]
            label = name if seen.tree.is_leaf() else f"{name}.{index}"
            states.append(State(place, index, label, _initial(first, values[0], axes), axes, is_buffer))
    return states, warm


def _initial(first: object, settled: Tensor, open_axes: list[int]) -> Tensor:
    """The present value in the shape that calls give it. If there is none yet, the self-check shows if zeros serve."""
    if isinstance(first, Tensor) and open_axes and first.dim() == settled.dim():
        return first.to(settled.dtype)
    shape = [0 if axis in open_axes else size for axis, size in enumerate(settled.shape)]
    if not isinstance(first, Tensor) or first.dim() > len(shape):
        return settled.new_zeros(shape)
    fits = all(own in (1, size) for own, size in zip(reversed(first.shape), reversed(shape)))
    return first.to(settled.dtype).expand(shape).contiguous() if fits else settled.new_zeros(shape)


class _Unread:
    """Stands in for a counter or a log. Any use of its value fails."""

    def __add__(self, _: object) -> "_Unread":
        return self

    def __bool__(self) -> bool:
        raise TypeError("it is read")

    def __eq__(self, _: object) -> bool:
        raise TypeError("it is read")

    __sub__ = append = extend = __add__


def _check_unread(warm: nn.Module, place: Place, name: str, call: Callable[[nn.Module], object]) -> None:
    """A Python value that changes would be captured as a constant, so it must not matter."""
    module = duplicate(warm)
    try:
        setattr(owner(module, place), place[1], _Unread())
        call(module)
    except Exception as error:
        advice = "keep it in a tensor of its own, such as a buffer"
        raise ConversionError(f"`{name}` changes from call to call, and is not a tensor; {advice}") from error
