"""Layers that replace `torch.nn.LSTM`, `GRU` and `RNN`, a fast loop for any other cell, and the conversion of whole
modules to Recurra's models."""

from recurra.torch._accelerate import accelerate, restore
from recurra.torch._convert import ConversionError, convert
from recurra.torch._layers import AUGRU, GRU, LSTM, RNN
from recurra.torch._scan import ScanError, scan

__all__ = ["AUGRU", "GRU", "LSTM", "RNN", "ConversionError", "ScanError", "accelerate", "convert", "restore", "scan"]
