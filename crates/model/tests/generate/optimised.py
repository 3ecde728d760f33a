"""Writes `optimised.zip`: what ONNX Runtime's optimiser and quantisers make of two models, with its answers.

Usage: optimised.py, with numpy, onnx, onnxruntime and torch.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from archive import save
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional

LEVELS = onnxruntime.GraphOptimizationLevel


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU())
        self.residual = nn.Sequential(nn.Conv1d(8, 8, 1), nn.LeakyReLU())
        self.rnn = nn.LSTM(8, 8, batch_first=True)
        self.attend = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu", batch_first=True)
        self.gate = nn.Sequential(nn.Linear(8, 8), nn.SiLU(), nn.GELU("tanh"))
        self.gain = nn.Parameter(torch.randn(8))
        self.head = nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 4), nn.Softmax(-1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.front(x)
        x = functional.avg_pool1d(self.residual(x) + x, 2)
        x = self.attend(self.rnn(x.transpose(1, 2))[0])
        gate = self.gate(x)
        gate = gate / torch.sqrt(gate.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain
        return self.head(torch.cat([x.sigmoid() * gate, torch.where(gate > 0, gate, x)], -1).mean(1))


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first = [nn.Conv2d(1, 4, 3, padding=1), nn.ReLU6(), nn.MaxPool2d(2)]
        self.front = nn.Sequential(*first, nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Hardsigmoid())
        self.rnn = nn.GRU(8, 4, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(8, 5), nn.GELU())

    def forward(self, x: Tensor) -> Tensor:
        x = self.front(x[:, None])
        x = x * functional.adaptive_avg_pool2d(x, 1).sigmoid()
        return self.head(self.rnn(x.flatten(1, 2).transpose(1, 2))[0])


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x: np.ndarray) -> None:
        self.left = [{"x": x}]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return self.left.pop() if self.left else None


def session(path: Path, optimised: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = LEVELS.ORT_ENABLE_EXTENDED if optimised else LEVELS.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(optimised or "")
    return onnxruntime.InferenceSession(path, options)


def quantisers(x: np.ndarray) -> dict[str, Callable[[Path, Path], object]]:
    """Weights have seven bits, as ONNX Runtime's sums of pairs saturate on some CPUs."""
    unsigned, formats = quantization.QuantType.QUInt8, quantization.QuantFormat
    static = partial(quantization.quantize_static, activation_type=unsigned, reduce_range=True)
    dynamic = partial(quantization.quantize_dynamic, reduce_range=True)
    return {
        "float": lambda source, to: to.write_bytes(source.read_bytes()),
        "dynamic": partial(dynamic, weight_type=unsigned),
        "channels": partial(dynamic, per_channel=True, op_types_to_quantize=["MatMul", "LSTM"]),
        "operators": partial(static, calibration_data_reader=Samples(x), quant_format=formats.QOperator),
        "pairs": partial(static, calibration_data_reader=Samples(x), per_channel=True),
    }


def main(folder: Path) -> None:
    cases, (source, quantised, optimised) = {}, (folder / f"{name}.onnx" for name in "abc")
    for kind in Classifier, Reader:
        torch.manual_seed(0)
        module, x = kind().eval(), torch.randn(2, 4, 10)
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(module, (x,), source, dynamo=False, opset_version=17, **names)
        for name, quantise in quantisers(x.numpy()).items():
            quantise(source, quantised)
            session(quantised, optimised)
            inputs = {"x": x.numpy()}
            outputs = {"y": session(optimised).run(None, inputs)[0]}
            cases[f"{kind.__name__.lower()}-{name}"] = optimised.read_bytes(), [(inputs, outputs)]
    save("optimised", cases)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
