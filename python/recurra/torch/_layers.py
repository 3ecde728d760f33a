"""The modules. Each inherits its constructor and parameters from PyTorch's, and adds nothing to its state."""

from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.rnn import PackedSequence
from typing_extensions import Self

from recurra.torch._call import forget
from recurra.torch._dispatch import forward

Input = TypeVar("Input", Tensor, PackedSequence)


class _Layer(nn.RNNBase):
    """What the layers need in order to pass for PyTorch's."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        # `torch.fx` takes only PyTorch's own modules for leaves.
        for value in (*arguments, *keywords.values()) if type(self) in (LSTM, GRU, RNN, AUGRU) else ():
            first = value[0] if isinstance(value, tuple | list) and len(value) > 0 else value
            if isinstance(first, fx.Proxy) and isinstance(tracer := first.tracer, fx.Tracer):
                return tracer.create_proxy("call_module", tracer.path_of_module(self), arguments, keywords)
        return super().__call__(*arguments, **keywords)

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets PyTorch's own layer, with the same attributes. A subclass may compute something else."""
        if type(self) not in ORIGINALS:
            return self
        module = object.__new__(ORIGINALS[type(self)])
        module.__dict__ = self.__dict__
        return module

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


REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
ORIGINALS = {ours: theirs for theirs, ours in REPLACEMENTS.items()}
