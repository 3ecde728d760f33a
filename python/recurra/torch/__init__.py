"""Layers that replace `torch.nn.LSTM`, `GRU` and `RNN`, and the conversion of whole modules to Recurra's models."""

from recurra.torch._convert import ConversionError, convert
from recurra.torch._layers import AUGRU, GRU, LSTM, RNN, accelerate, restore

__all__ = ["AUGRU", "GRU", "LSTM", "RNN", "ConversionError", "accelerate", "convert", "restore"]
