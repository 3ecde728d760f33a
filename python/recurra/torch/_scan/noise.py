"""Random operators, as functions of plain noise. PyTorch's generator draws that for all steps at once.

Each formula takes the noise and then the operator's own arguments, and serves tensors and the graph's values alike.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

Draw: TypeAlias = Callable[..., Tensor]


def _dropout(noise: Any, x: Any, p: float, trains: bool | None) -> Any:
    kept = noise < (1 if trains is False else 1 - p)
    return x * kept * (1 if trains is False or p == 1 else 1 / (1 - p)), kept


def _draw_exponential(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype).exponential_()


RANDOM: dict[str, tuple[Draw, Callable[..., Any]]] = {
    **dict.fromkeys(["rand", "rand_like"], (torch.rand, lambda noise, like: noise)),
    **dict.fromkeys(["randn", "randn_like"], (torch.randn, lambda noise, like: noise)),
    "bernoulli": (torch.rand, lambda noise, x, p=None: noise < (x if p is None else p)),
    "bernoulli_": (torch.rand, lambda noise, x, p=0.5: noise < p),
    "uniform_": (torch.rand, lambda noise, x, low=0, high=1: noise * (high - low) + low),
    "normal_": (torch.randn, lambda noise, x, mean=0, deviation=1: noise * deviation + mean),
    "normal": (torch.randn, lambda noise, mean, deviation=1, size=None: noise * deviation + mean),
    "exponential_": (_draw_exponential, lambda noise, x, rate=1: noise / rate),
    "native_dropout": (torch.rand, _dropout),
}
