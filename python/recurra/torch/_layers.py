"""The layers. Each inherits its constructor and parameters from PyTorch's, and adds nothing to its state."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from typing_extensions import Self

from recurra.torch._call import forget
from recurra.torch._dispatch import forward
from recurra.torch._replacement import Replacement

Input = TypeVar("Input", Tensor, PackedSequence)


class _Layer(Replacement, nn.RNNBase):
    def train(self, mode: bool = True) -> Self:
        """As PyTorch's. The end of training also frees the memory that is kept from step to step."""
        if self.training and not mode:
            forget(self)
        return super().train(mode)

    def _run_cell(self, cell: str, input: object, hx: object, resets: object) -> tuple[Any, Any]:
        # PyTorch's layer comes next in the order of the subclass's bases.
        return forward(self, cell, super().forward, input, hx, resets)


class LSTM(_Layer, nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, parameters and results."""

    def forward(
        self, input: Input, hx: tuple[Tensor, Tensor] | None = None, resets: Input | None = None
    ) -> tuple[Input, tuple[Tensor, Tensor]]:
        """As PyTorch's. `resets` has a flag for each token, which starts a new sequence there from a zero state."""
        return self._run_cell("lstm", input, hx, resets)


class GRU(_Layer, nn.GRU):
    """`torch.nn.GRU`, with the same arguments, parameters and results."""

    def forward(self, input: Input, hx: Tensor | None = None, resets: Input | None = None) -> tuple[Input, Tensor]:
        """As PyTorch's, with `resets` as in `LSTM`."""
        return self._run_cell("gru-lbr", input, hx, resets)


class RNN(_Layer, nn.RNN):
    """`torch.nn.RNN`, with the same arguments, parameters and results."""

    def forward(self, input: Input, hx: Tensor | None = None, resets: Input | None = None) -> tuple[Input, Tensor]:
        """As PyTorch's, with `resets` as in `LSTM`."""
        cell = "rnn-tanh" if self.mode == "RNN_TANH" else "rnn-relu"
        return self._run_cell(cell, input, hx, resets)


class AUGRU(_Layer):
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
        self, input: Input, attention: Input, hx: Tensor | None = None, resets: Input | None = None
    ) -> tuple[Input, Tensor]:
        """As `GRU`'s. `attention` has a value for each token, which every layer and direction takes."""
        if attention is None:
            raise TypeError("the attention: expected a tensor, found None")
        return forward(self, "augru-lbr", None, input, hx, resets, attention)
