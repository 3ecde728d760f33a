"""Layers that replace `torch.nn.LSTM`, `GRU`, `RNN` and their cells, a fast loop for any other cell, and the conversion of
whole modules to Recurra's models."""

from recurra.torch._accelerate import accelerate, restore
from recurra.torch._cells import GRUCell, LSTMCell, RNNCell
from recurra.torch._convert import ConversionError, convert
from recurra.torch._layers import AUGRU, GRU, LSTM, RNN
from recurra.torch._scan import ScanError, scan

__all__ = [
    "AUGRU",
    "GRU",
    "LSTM",
    "RNN",
    "ConversionError",
    "GRUCell",
    "LSTMCell",
    "RNNCell",
    "ScanError",
    "accelerate",
    "convert",
    "restore",
    "scan",
]
