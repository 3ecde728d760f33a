"""Tensors within tuples, lists and dicts."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from torch import Tensor

# `Tensor` or `None` for those, a container's type with its keys and its parts, or any other object in a list.
Structure: TypeAlias = Any


def flatten(tree: object) -> tuple[list[Tensor], Structure]:
    if isinstance(tree, Tensor):
        return [tree], Tensor
    leaves: list[Tensor] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: object, leaves: list[Tensor]) -> Structure:
    if isinstance(tree, Tensor):
        leaves.append(tree)
        return Tensor
    if isinstance(tree, (tuple, list)):
        return type(tree), None, tuple([_collect(part, leaves) for part in tree])
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([_collect(part, leaves) for part in tree.values()])
    return None if tree is None else [tree]


def unflatten(leaves: Iterable[Tensor], structure: Structure) -> Any:
    return _build(iter(leaves), structure)


def _build(leaves: Iterator[Tensor], structure: Structure) -> Any:
    if structure is Tensor:
        return next(leaves)
    if not isinstance(structure, tuple):
        return structure and structure[0]
    kind, keys, parts = structure
    values = [_build(leaves, part) for part in parts]
    if keys is not None:
        return kind(zip(keys, values))
    return kind(*values) if hasattr(kind, "_fields") else kind(values)


def stranger(structure: Structure) -> str | None:
    """The type of something in it that is neither a tensor nor `None`."""
    if isinstance(structure, tuple):
        names = [name for part in structure[2] if (name := stranger(part))]
        return names[0] if names else None
    return type(structure[0]).__name__ if isinstance(structure, list) else None


def mapped(function: Callable[..., Tensor], tree: object, *others: object) -> Any:
    leaves, structure = flatten(tree)
    columns = zip(leaves, *(_leaves_like(other, structure) for other in others), strict=True)
    return unflatten([function(*column) for column in columns], structure)


def _leaves_like(tree: Any, structure: Structure) -> list[Tensor]:
    """Its leaves, with those of each dict in the order of the structure's keys."""
    if not isinstance(structure, tuple) or not isinstance(tree, (tuple, list, dict)):
        return flatten(tree)[0]
    _, keys, parts = structure
    values = tree if keys is None else [tree[key] for key in keys]
    return [leaf for value, part in zip(values, parts, strict=True) for leaf in _leaves_like(value, part)]
