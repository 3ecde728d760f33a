"""The modules. Each inherits its constructor and parameters from PyTorch's, and adds nothing to its state."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from recurra.torch._dispatch import forward

Input = TypeVar("Input", Tensor, PackedSequence)
Module = TypeVar("Module", bound=nn.Module)


class _Replacement:
    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets PyTorch's own layer, with the same parameters."""
        plain = next(base for base in type(self).__mro__ if base in _REPLACEMENTS)
        module = object.__new__(plain)
        module.__dict__.update(self.__dict__)
        return module


class LSTM(nn.LSTM, _Replacement):
    """`torch.nn.LSTM`, with the same arguments, parameters and results."""

    def forward(
        self, input: Input, hx: tuple[Tensor, Tensor] | None = None, *, resets: Input | None = None
    ) -> tuple[Input, tuple[Tensor, Tensor]]:
        """As PyTorch's. `resets` has a flag for each token, which starts a new sequence there from a zero state."""
        return forward(self, "lstm", super().forward, input, hx, resets)


class GRU(nn.GRU, _Replacement):
    """`torch.nn.GRU`, with the same arguments, parameters and results."""

    def forward(self, input: Input, hx: Tensor | None = None, *, resets: Input | None = None) -> tuple[Input, Tensor]:
        """As PyTorch's, with `resets` as in `LSTM`."""
        return forward(self, "gru-lbr", super().forward, input, hx, resets)


class RNN(nn.RNN, _Replacement):
    """`torch.nn.RNN`, with the same arguments, parameters and results."""

    def forward(self, input: Input, hx: Tensor | None = None, *, resets: Input | None = None) -> tuple[Input, Tensor]:
        """As PyTorch's, with `resets` as in `LSTM`."""
        cell = "rnn-tanh" if self.mode == "RNN_TANH" else "rnn-relu"
        return forward(self, cell, super().forward, input, hx, resets)


class AUGRU(nn.RNNBase):
    """A GRU whose update gate is scaled by attention, with the arguments and parameters of `torch.nn.GRU`.

    For a token's attention `a`, PyTorch's `z` becomes `(1 - a) z`. So 0 gives a GRU, and 1 gives the candidate alone.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            "GRU", input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )

    def forward(
        self, input: Input, attention: Input, hx: Tensor | None = None, *, resets: Input | None = None
    ) -> tuple[Input, Tensor]:
        """As `GRU`'s. `attention` has a value for each token, which every layer and direction takes."""
        if attention is None:
            raise TypeError("the attention: expected a tensor, found None")
        return forward(self, "augru-lbr", None, input, hx, resets, attention)


_REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}


def accelerate(model: Module) -> Module:
    """Turns each `torch.nn.LSTM`, `GRU` and `RNN` in `model` into Recurra's, in place, and returns `model`.

    Parameters, hooks and optimisers stay as they are. Subclasses are left alone, as they may compute something else.
    """
    for module in model.modules():
        module.__class__ = _REPLACEMENTS.get(type(module), type(module))
    return model
