"""The cells. Each inherits its constructor and parameters from PyTorch's, which computes whatever the engine declines."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from recurra.torch._replacement import Replacement
from recurra.torch._short import MOST_TOKENS, ShortCall, is_barred, stack_of


def _step(module: nn.RNNCellBase, cell: str, input: Any, states: Sequence[Any]) -> Sequence[Tensor] | None:
    if is_barred() or type(input) is not Tensor:
        return None
    shape, hidden_size = input.shape, module.hidden_size
    if not 0 < len(shape) < 3 or shape[-1] != module.input_size or not hidden_size or not module.input_size:
        return None
    rows, state_shape = (shape[0], (shape[0], hidden_size)) if len(shape) == 2 else (1, (hidden_size,))
    if rows > MOST_TOKENS:
        return None
    parameters = [module.weight_ih, module.weight_hh, module.bias_ih, module.bias_hh]
    has_bias = parameters[2] is not None or parameters[3] is not None
    stack = stack_of(cell, module.input_size, hidden_size, 1, has_bias)
    call = ShortCall(cell, stack, has_bias, 1, rows, state_shape, None, None)
    return call.run(input, states, parameters if has_bias else parameters[:2])


class LSTMCell(Replacement, nn.LSTMCell):
    """`torch.nn.LSTMCell`, with the same arguments, parameters and results."""

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """As PyTorch's."""
        is_pair = hx is None or type(hx) in (tuple, list) and len(hx) == 2
        results = _step(self, "lstm", input, hx or ()) if is_pair else None
        return super().forward(input, hx) if results is None else (results[0], results[1])


class GRUCell(Replacement, nn.GRUCell):
    """`torch.nn.GRUCell`, with the same arguments, parameters and results."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        """As PyTorch's."""
        results = _step(self, "gru-lbr", input, () if hx is None else (hx,))
        return super().forward(input, hx) if results is None else results[0]


class RNNCell(Replacement, nn.RNNCell):
    """`torch.nn.RNNCell`, with the same arguments, parameters and results."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        """As PyTorch's."""
        is_known = self.nonlinearity in ("tanh", "relu")
        results = _step(self, f"rnn-{self.nonlinearity}", input, () if hx is None else (hx,)) if is_known else None
        return super().forward(input, hx) if results is None else results[0]
