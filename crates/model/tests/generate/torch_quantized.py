"""Writes `quantized.zip`: dynamically quantised stacks, in each form in which PyTorch saves them.

A case's name starts with what should become of it. Its answer is that of the float layer that has the weights which
PyTorch unpacks, and this script checks that the quantised layer's own answer is near to that.
"""

import torch
from archive import save
from torch import nn
from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic
from torch_modules import X, archived, pickled


class Wrapper(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)


def quantized(layer, kind):
    """The wrapper of the quantised layer, and the runs of its case. `layer` gets the rounded weights."""
    options = {"dtype": getattr(torch, kind)} if kind != "per-channel" else {}
    wrapper = quantize_dynamic(Wrapper(layer), None if options else {"rnn": per_channel_dynamic_qconfig}, **options)
    unpacked = wrapper.rnn.get_weight() | wrapper.rnn.get_bias()
    layer.load_state_dict({name: x.dequantize() for name, x in unpacked.items() if x is not None})
    is_cell = isinstance(layer, nn.RNNCellBase)
    with torch.no_grad():
        results = [own(X[0] if is_cell else X) for own in (layer, wrapper)]
    y, theirs = (own[0] if isinstance(own, tuple) else own for own in results)
    torch.testing.assert_close(y, theirs, rtol=0, atol=1e-6 if kind == "float16" else 0.03)
    return wrapper, [({"input": (X[:1] if is_cell else X).numpy()}, {"output": (y[None] if is_cell else y).numpy()})]


def cases():
    layers = {
        "lstm": lambda: nn.LSTM(3, 2, 2),
        "bidirectional": lambda: nn.GRU(3, 2, bidirectional=True),
        "deep": lambda: nn.LSTM(3, 3, 2, bidirectional=True),
        "three-layers": lambda: nn.GRU(3, 3, 3),
        "batch-first": lambda: nn.GRU(3, 3, bidirectional=True, batch_first=True),
        "lstm-cell": lambda: nn.LSTMCell(3, 2),
        "gru-cell": lambda: nn.GRUCell(3, 2),
        "relu-cell": lambda: nn.RNNCell(3, 4, nonlinearity="relu"),
    }
    for name, make in layers.items():
        for kind in ["qint8", "float16", "per-channel"]:
            wrapper, runs = quantized(make(), kind)
            fate = {"batch-first": "refused", "relu-cell": "relu"}.get(name, "runs")
            yield f"{fate}:{kind}-{name}-state-dict", (pickled(wrapper.state_dict()), runs)
            yield f"runs:{kind}-{name}-legacy", (pickled(wrapper.rnn, _use_new_zipfile_serialization=False), runs)
            is_cell = "cell" in name
            traced = torch.jit.trace(wrapper.rnn, X[0]) if is_cell else torch.jit.trace(wrapper, X)
            yield f"runs:{kind}-{name}-traced", (archived(traced), runs)
            if kind == "qint8":
                scripted = torch.jit.script(wrapper.rnn if is_cell else wrapper)
                yield f"runs:{kind}-{name}-scripted", (archived(scripted), runs)

    wrapper, runs = quantized(nn.GRU(3, 2), "qint8")
    wrapper.head = quantize_dynamic(nn.Sequential(nn.Linear(2, 1)))[0]
    yield "head:qint8-state-dict", (pickled(wrapper.state_dict()), runs)
    yield "head:qint8-traced", (archived(torch.jit.trace(wrapper, X)), runs)


if __name__ == "__main__":
    torch.manual_seed(0)
    # The legacy form would store the path and the source of each module's class.
    torch.serialization.get_source_lines_and_file = lambda _: ([], 0, "module.py")
    save("quantized", dict(cases()))
