"""Inputs that are like the example, with other values and sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Axes that have one size, each as the place of its input and its own place there.
Group = tuple[tuple[int, int], ...]


def size_of(group: Group, inputs: Sequence[Tensor]) -> int:
    return inputs[group[0][0]].shape[group[0][1]]


def resized(inputs: Sequence[Tensor], group: Group, size: int) -> list[Tensor]:
    """Entries are repeated or dropped in order, so lengths stay sorted. Lengths that fill the axis still do."""
    old, axes = size_of(group, inputs), dict(group)
    places = torch.arange(size) * old // size
    result = []
    for index, tensor in enumerate(inputs):
        if index in axes:
            tensor = tensor.index_select(axes[index], places)
        elif is_count(tensor) and int(tensor.max()) <= old:
            tensor = torch.where(tensor == old, size, tensor.clamp(max=size))
        result.append(tensor)
    return result


def is_count(tensor: Tensor) -> bool:
    """Whether it may hold lengths."""
    return tensor.dim() <= 1 and tensor.numel() > 0 and not tensor.is_floating_point() and tensor.dtype != torch.bool


def padded(inputs: Sequence[Tensor], time: Group) -> list[Tensor]:
    """Tokens and masks end in a zero, the usual padding. A module may count its lengths from them."""
    result = list(inputs)
    for index, axis in time:
        if not inputs[index].is_floating_point() and inputs[index].size(axis) > 1:
            result[index] = inputs[index].index_fill(axis, torch.tensor(inputs[index].size(axis) - 1), 0)
    return result


class Sampler:
    """It has a generator of its own, so that a conversion always makes the same checks."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)

    def varied(self, inputs: Sequence[Tensor], shorten: bool = False) -> list[Tensor]:
        """Other values. What may be lengths stay as they are, unless it is to `shorten` them."""
        return [self._shortened(own) if shorten and is_count(own) else self._varied(own) for own in inputs]

    def _varied(self, tensor: Tensor) -> Tensor:
        if is_count(tensor) or tensor.numel() == 0:
            return tensor
        # Drawing from its own values keeps them valid, as tokens or as magnitudes. But zeros would show little.
        if tensor.min() != tensor.max():
            return tensor.flatten()[torch.randint(tensor.numel(), tensor.shape, generator=self._generator)]
        noise = torch.rand(tensor.shape, generator=self._generator)
        if tensor.is_floating_point():
            return tensor + noise
        return torch.where(noise < 0.3, tensor == 0, tensor).to(tensor.dtype)

    @staticmethod
    def _shortened(lengths: Tensor) -> Tensor:
        return torch.where(lengths > 1, lengths - 1, lengths)
