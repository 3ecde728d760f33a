"""Layers that replace `torch.nn.LSTM`, `GRU` and `RNN`, and run forward and backward on Recurra's CPU kernels."""

from recurra.torch._layers import AUGRU, GRU, LSTM, RNN, accelerate, restore

__all__ = ["AUGRU", "GRU", "LSTM", "RNN", "accelerate", "restore"]
