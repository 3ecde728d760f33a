"""Dynamically quantised layers, as the float layers that have their weights."""

from typing import Any

import torch
from torch import Tensor, nn

from recurra.torch._convert.copying import attributes
from recurra.torch._convert.errors import ConversionError

_SIZES = ["input_size", "hidden_size", "bias"]
_STACK = [*_SIZES, "num_layers", "batch_first", "bidirectional"]


def dequantized(module: nn.Module) -> tuple[nn.Module, bool]:
    """Replaces them in place, and tells whether any of them had rounded its input too."""
    if isinstance(module, torch.jit.ScriptModule):
        if any(isinstance(value, torch.ScriptObject) for own in module.modules() for _, value in attributes(own)):
            advice = "convert the module as it was before it was scripted or traced"
            raise ConversionError(f"the TorchScript has packed weights, as a quantised module's does; {advice}")
        return module, False
    if (plain := _float_layer(module)) is not None:
        return plain.eval().requires_grad_(False), _rounds_input(module)
    rounds = False
    for name, child in list(module._modules.items()):
        if child is not None:
            plain, own = dequantized(child)
            rounds |= own
            if plain is not child:
                module._modules[name] = plain
    return module, rounds


def _rounds_input(layer: Any) -> bool:
    weights = layer.get_weight().values() if hasattr(layer, "get_weight") else [layer.weight()]
    return type(layer).__name__ != "Embedding" and any(weight.is_quantized for weight in weights)


def _float_layer(layer: Any) -> nn.Module | None:
    # The classes go by name, as PyTorch plans to remove their package.
    path, kind = type(layer).__module__, type(layer).__name__
    plain: nn.Module
    weights: dict[str, Tensor | None]
    if path.startswith("torch.ao.nn.quantized.modules") and kind == "Embedding":
        plain, weights = nn.Embedding(layer.num_embeddings, layer.embedding_dim), {"weight": layer.weight()}
    elif not path.startswith(("torch.ao.nn.quantized.dynamic", "torch.ao.nn.intrinsic.quantized.dynamic")):
        return None
    elif kind in ("Linear", "LinearReLU"):
        plain = nn.Linear(layer.in_features, layer.out_features, layer.bias() is not None)
        weights = {"weight": layer.weight(), "bias": layer.bias()}
    elif kind in ("LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell"):
        options = _STACK if kind in ("LSTM", "GRU") else _SIZES + ["nonlinearity"] * (kind == "RNNCell")
        plain = getattr(nn, kind)(**{name: getattr(layer, name) for name in options})
        weights = layer.get_weight() | layer.get_bias()
    else:
        return None
    plain.load_state_dict({name: own.dequantize() for name, own in weights.items() if own is not None})
    return nn.Sequential(plain, nn.ReLU()) if kind == "LinearReLU" else plain
