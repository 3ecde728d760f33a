"""A fast engine for recurrent neural networks.

`load` opens a model file and `layer` builds a model from weights. Both run on NumPy arrays. `recurra.torch`, which is
imported by itself, has layers that replace those of `torch.nn`.
"""

from recurra._native import VERSION as __version__
from recurra._native import Model, Port, Stream, layer, load

__all__ = ["Model", "Port", "Stream", "__version__", "layer", "load"]
