"""Writes `exported.zip` and `checkpoints.zip`: small models as PyTorch exports and saves them.

It needs torch, onnx, onnxscript and onnxruntime. Exports have ONNX Runtime's answers, and checkpoints PyTorch's.
"""

import argparse
import io
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from archive import save
from onnxruntime.quantization import quantize_dynamic
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self, forward, **modules):
        super().__init__()
        self.function = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def classifier(m, tokens):
    _, (h, _) = m.rnn(m.embed(tokens))
    scores = m.head(m.drop(torch.cat([h[-2], h[-1]], 1)))
    return F.log_softmax(scores, 1), scores.argmax(1)


def packed(m, x, lengths):
    y, _ = m.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    y, _ = nn.utils.rnn.pad_packed_sequence(y, batch_first=True)
    return m.head(y[torch.arange(y.shape[0]), lengths - 1])


def attention(m, tokens):
    y, _ = m.rnn(m.embed(tokens))
    weights = m.score(y.tanh()).squeeze(-1).masked_fill(tokens == 0, -1e9).softmax(1)
    return m.head(torch.cat([torch.bmm(weights[:, None], y)[:, 0], y.max(1).values, y.mean(1)], -1)).sigmoid()


def self_attention(m, x):
    y, _ = m.rnn(x)
    return F.normalize(m.attend(y, y, y)[0].sum(1) + torch.einsum("nth,nsh->nh", y, y), dim=-1)


def forecaster(m, x):
    mean, deviation = x.mean(1, keepdim=True), x.std(1, keepdim=True) + 1e-3
    y, _ = m.rnn((x - mean) / deviation)
    return F.softplus(m.head(F.gelu(y[:, -1]))).view(-1, 2, 3) * deviation + mean


def decoder(m, x):
    _, h = m.rnn(x)
    h, y, steps = h[0], x[:, -1], []
    for _ in range(3):
        h = m.cell(y, h)
        y = m.head(h).clamp(-1, 1)
        steps.append(y)
    return torch.stack(steps, 1)


def crnn(m, image):
    features = (
        F.adaptive_avg_pool2d(m.convolutions(image), (1, None))
        if m.pools
        else m.convolutions(image).flatten(1, 2)[:, :, None]
    )
    return m.head(m.rnn(features.squeeze(2).permute(2, 0, 1))[0]).log_softmax(2)


def enhancer(m, x, h):
    y, h = m.rnn(F.glu(m.down(F.pad(x, (2, 0))), 1).transpose(1, 2), h)
    y = m.norm(y.transpose(1, 2))
    return m.up(F.silu(y)) + F.interpolate(y, scale_factor=2)[:, :3] + F.interpolate(y, scale_factor=2, mode="linear")[
        :, :3
    ], h


def exports():
    """Each has a model, and a function from rows and steps to its inputs."""
    first = {"batch_first": True}

    def tokens(rows, steps):
        return (torch.randint(0, 9, (rows, steps)),)

    def series(rows, steps):
        return (torch.randn(rows, steps, 3),)

    def images(rows, steps):
        return (torch.randn(rows, 1, 8, 2 * steps),)

    convolutions = nn.Sequential(
        nn.Conv2d(1, 4, 3, 1, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 2, 3, 1, 1),
        nn.LeakyReLU(),
        nn.AvgPool2d((2, 1)),
    )
    reader = Net(crnn, convolutions=convolutions, rnn=nn.LSTM(4, 3, bidirectional=True), head=nn.Linear(6, 5))
    reader.pools = False
    return {
        "classifier": (
            Net(
                classifier,
                embed=nn.Embedding(9, 3),
                rnn=nn.LSTM(3, 4, 2, bidirectional=True, **first),
                drop=nn.Dropout(),
                head=nn.Linear(8, 3),
            ),
            tokens,
        ),
        "tagger": (
            Net(
                lambda m, x: m.head(m.norm(m.rnn(m.embed(x))[0])).softmax(-1),
                embed=nn.Embedding(9, 3),
                rnn=nn.GRU(3, 4, **first),
                norm=nn.LayerNorm(4),
                head=nn.Linear(4, 3),
            ),
            tokens,
        ),
        "packed": (
            Net(packed, rnn=nn.GRU(3, 4, **first), head=nn.Linear(4, 2)),
            lambda rows, steps: (*series(rows, steps), torch.tensor([2, steps, 1][:rows])),
        ),
        "attention": (
            Net(
                attention,
                embed=nn.Embedding(9, 3),
                rnn=nn.GRU(3, 4, **first),
                score=nn.Linear(4, 1),
                head=nn.Linear(12, 1),
            ),
            tokens,
        ),
        "self_attention": (
            Net(self_attention, rnn=nn.LSTM(3, 4, **first), attend=nn.MultiheadAttention(4, 2, **first)),
            series,
        ),
        "forecaster": (Net(forecaster, rnn=nn.LSTM(3, 4, 2, **first), head=nn.Linear(4, 6)), series),
        "elman": (
            Net(lambda m, x: m.head(m.rnn(x)[0]), rnn=nn.RNN(3, 4, nonlinearity="relu", **first), head=nn.Linear(4, 1)),
            series,
        ),
        "decoder": (Net(decoder, rnn=nn.GRU(3, 4, **first), cell=nn.GRUCell(3, 4), head=nn.Linear(4, 3)), series),
        "crnn": (reader, images),
        "enhancer": (
            Net(
                enhancer,
                down=nn.Conv1d(3, 8, 3, 2),
                rnn=nn.GRU(4, 4, **first),
                norm=nn.GroupNorm(2, 4),
                up=nn.ConvTranspose1d(4, 3, 4, 2, 1),
            ),
            lambda rows, steps: (torch.randn(rows, 3, 2 * steps), torch.randn(1, rows, 4)),
        ),
    }


def answered(file, samples):
    # On more threads, its quantised LSTM rounds each thread's rows by their own range.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    runs = [{port.name: x.numpy() for port, x in zip(session.get_inputs(), sample)} for sample in samples]
    return file, [
        (inputs, dict(zip([port.name for port in session.get_outputs()], session.run(None, inputs)))) for inputs in runs
    ]


def exported(model, sample, **options):
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(model.eval(), sample, f"{folder}/model.onnx", **options)
        proto = onnx.load(f"{folder}/model.onnx")
    # These hold the paths of the machine that made them.
    for part in [
        *proto.graph.node,
        *proto.graph.value_info,
        *proto.graph.input,
        *proto.graph.output,
        *proto.graph.initializer,
        proto.graph,
    ]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return proto.SerializeToString()


def quantised(file):
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(onnx.load_from_string(file), f"{folder}/model.onnx", reduce_range=True)
        return Path(f"{folder}/model.onnx").read_bytes()


def export_cases():
    cases = {}
    for name, (model, inputs) in exports().items():
        samples = [inputs(2, 5), inputs(3, 4)]
        names = [f"x{index}" for index in range(len(samples[0]))]
        axes = {
            name: {axis: f"{name}_{axis}" for axis, (a, b) in enumerate(zip(x.shape, y.shape)) if a != b}
            for name, x, y in zip(names, *samples)
        }
        for opset in [14, 20] if name in ("forecaster", "tagger") else [17]:
            file = exported(model, samples[0], dynamo=False, opset_version=opset, input_names=names, dynamic_axes=axes)
            # Tracing fixes the steps of multi-head attention.
            cases[f"{name}-traced-{opset}"] = answered(file, samples[:1] if name == "self_attention" else samples)
        if name in ("classifier", "crnn"):
            cases[f"{name}-quantised"] = answered(quantised(file), samples)
            cases[f"{name}-open"] = answered(
                exported(model, samples[0], dynamo=False, opset_version=9, keep_initializers_as_inputs=True),
                samples[:1],
            )
        # That exporter takes no packed sequences.
        if name != "packed":
            cases[f"{name}-dynamo"] = answered(exported(model, samples[0], dynamo=True), samples[:1])
    return cases


class Trap:
    """Unpickling it would end the process."""

    def __reduce__(self):
        return os.abort, ()


class Tagged(torch.Tensor):
    pass


def checkpoint_cases():
    """A case is named by what it is and by the prefix that picks its stack."""

    def case(stack, content, **options):
        file, x = io.BytesIO(), torch.randn(4, 2, 3)
        torch.save(content, file, **options)
        with torch.no_grad():
            y = stack.float()(x[0])[0][None] if isinstance(stack, nn.LSTMCell) else stack.float()(x)[0]
        return file.getvalue(), [({"input": x[: len(y)].numpy()}, {"output": y.numpy()})]

    def views(stack):
        """All share one storage, and the matrices are transposed."""
        flat, start, tensors = torch.cat([x.detach().t().flatten() for x in stack.parameters()]), 0, {}
        for name, x in stack.named_parameters():
            tensors[name], start = flat[start : start + x.numel()].view(x.t().shape).t(), start + x.numel()
        return tensors

    def net():
        return nn.ModuleDict(
            {
                "encoder": nn.ModuleDict({"lstm": nn.LSTM(3, 2, 2, bidirectional=True)}),
                "cell": nn.LSTMCell(3, 2),
                "head": nn.Linear(2, 1),
            }
        )

    # The legacy form would store the path and the source of each module's class.
    torch.serialization.get_source_lines_and_file = lambda _: ([], 0, "module.py")
    cases = {}
    for form, options in {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}}.items():
        for dtype in [torch.float64, torch.float16, torch.bfloat16]:
            stack = nn.GRU(3, 2).to(dtype)
            cases[f"{form}-{str(dtype)[6:]}:"] = case(stack, stack.state_dict(), **options)
        model, cycle = net(), []
        cycle.append(cycle)
        optimiser = torch.optim.Adam(model.parameters())
        sum(x.sum() for x in model.parameters()).backward()
        optimiser.step()
        others = [
            argparse.Namespace(rate=0.1),
            np.arange(3.0),
            Trap(),
            {1, 2},
            b"\xff",
            2**70,
            -(2**40),
            cycle,
            torch.ones(2, dtype=torch.complex64),
            torch.eye(2).to_sparse(),
        ]
        content = {"others": others, "optimizer": optimiser.state_dict(), "state_dict": model.state_dict()}
        cases[f"{form}-training:encoder.lstm"] = case(model.encoder.lstm, content, **options)
        cases[f"{form}-protocol-5:state_dict.cell"] = case(model.cell, content, pickle_protocol=5, **options)
        cases[f"{form}-averaged:ema.0.encoder.lstm"] = case(
            model.encoder.lstm, {"model": net().state_dict(), "ema": [model.state_dict()]}, **options
        )
        stack = nn.LSTM(3, 4, proj_size=2)
        cases[f"{form}-views:"] = case(stack, views(stack), **options)
        cases[f"{form}-subclass:"] = case(
            stack, {name: x.as_subclass(Tagged) for name, x in stack.state_dict().items()}, **options
        )
        stack = nn.RNN(3, 2, nonlinearity="relu")
        cases[f"{form}-module:1"] = case(stack, nn.Sequential(nn.Linear(1, 3), stack), **options)
    stack = nn.GRU(3, 2)
    cases["zip-siblings:"] = case(stack, {**stack.state_dict(), "losses": torch.ones(3), "param_groups": [1]})
    stack = nn.RNN(3, 2)
    cases["zip-plain:"] = case(stack, stack.state_dict())
    torch.serialization.set_crc32_options(False)
    stack = nn.GRU(3, 2)
    cases["zip-unchecked:"] = case(stack, stack.state_dict())
    return cases


if __name__ == "__main__":
    torch.manual_seed(0)
    save("exported", export_cases())
    save("checkpoints", checkpoint_cases())
