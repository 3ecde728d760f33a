"""The functions that one step calls, with all their arguments.

Each scan takes its first step in Python. If that has a known fingerprint, the program of that fingerprint computes the
same. So no change in Python can leave a program stale, however the cell comes to see it.
"""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

_PLAIN = {int, float, bool, str, type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format}


class Fingerprint(TorchFunctionMode):
    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.record: list[object] = []
        # Each tensor has a *place*: first the inputs, and then the others as they appear.
        self.tensors: list[Tensor] = []
        self.places: dict[int, int] = {}
        # The places of those that come from outside the step.
        self.roots: list[int] = []
        for tensor in inputs:
            self.record += tensor.shape, tensor.dtype
            self._add(tensor)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        # The forward of a custom `autograd.Function` shows only in that it runs without gradients.
        self.record.append((function, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))
        self.note(arguments)
        if keywords:
            self.note(keywords.items())
        return self.call(function, arguments, keywords)

    def call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        result = function(*arguments, **keywords) if keywords else function(*arguments)
        for tensor in self.tensors_in(result):
            self._add(tensor)
        return result

    @staticmethod
    def tensors_in(result: object) -> list[Tensor]:
        parts = result if isinstance(result, (tuple, list)) else [result]
        return [part for part in parts if isinstance(part, Tensor)]

    def place(self, tensor: Tensor) -> int | None:
        return self.places.get(id(tensor))

    def note(self, values: Iterable[Any]) -> None:
        record = self.record
        for value in values:
            kind = type(value)
            if kind in _PLAIN:
                record += kind, value
            elif isinstance(value, Tensor):
                if id(value) not in self.places:
                    record += kind, None if is_lazy(value) else value.shape, value.dtype, value.requires_grad
                    self.roots.append(len(self.tensors))
                    self._add(value)
                record.append(self.places[id(value)])
            elif isinstance(value, (tuple, list)):
                record += kind, len(value)
                self.note(value)
            elif kind is slice:
                record.append(kind)
                self.note((value.start, value.stop, value.step))
            elif kind is np.ndarray:
                record += kind, value.shape, value.dtype, value.tobytes()
            else:
                # What cannot be compared equals nothing.
                record += kind, value if isinstance(value, (numbers.Number, type)) else object()

    def _add(self, tensor: Tensor) -> None:
        self.places[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
