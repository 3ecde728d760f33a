"""Measures each type's error against f32 on trained models, for the tables in docs/precision.md.

Usage: python bench/errors.py PROGRAM MODELS

PROGRAM is a built `recurra`, and MODELS the folder that RECURRA_TEST_MODELS names. It needs NumPy, ONNX, ONNX Runtime
and PyTorch, which find what the recurrent layers of a larger model are given.
"""

import json
import re
import subprocess
import sys
import tempfile
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

Array = NDArray[np.float32]
Feeds = dict[str, NDArray[np.generic]]
# A model's file and its time-major input.
Layer = tuple[bytes, Array]

TYPES = ["f16", "bf32", "bf16", "bf16-cell", "int8", "static-int8"]
# A sequence of residues for metapredict.
PROTEIN = (
    "MEEPQSDPSVEPPLSQETFSDLWKLLPENNVLSPLPSQAMDDLMLSPDDIEQWFTEDPGPDEAPRMPEAAPPVAPAPAAPTPAAPAPAPSWPLSSSVPSQKTYQGSYGFRLGF"
)


def frames(path: Path, size: int, hop: int) -> Array:
    """Overlapping frames of the first ten seconds of a 16-bit recording at 16 kHz."""
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(160_000), np.int16).astype(np.float32) / np.float32(32768)
    return np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]


def magnitudes(folder: Path) -> Array:
    """What DTLN takes."""
    return np.abs(np.fft.rfft(frames(folder / "gtcrn/mix.wav", 512, 128))).astype(np.float32)


def spectra(folder: Path) -> Array:
    """What GTCRN takes."""
    bins = np.fft.rfft(frames(folder / "gtcrn/mix.wav", 512, 256) * np.sqrt(np.hanning(513)[:512]))
    return np.stack([bins.real, bins.imag], axis=-1).astype(np.float32)


def state_dict(tensors: dict[str, torch.Tensor], prefix: str) -> bytes:
    return json.dumps({key: value.tolist() for key, value in tensors.items() if key.startswith(prefix)}).encode()


def graph_layers(path: Path, calls: Iterable[Feeds]) -> Iterator[Layer]:
    """Each recurrent node as a model of its own. Inputs that a call leaves out are states, which are carried."""
    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type in ("LSTM", "GRU")]
    outputs = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in nodes)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    states = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()[1:]}
    seen = []
    for feeds in calls:
        results = session.run(None, feeds | states)
        states = dict(zip(states, results[1:outputs], strict=True))
        seen.append(results[outputs:])

    for node, inputs in zip(nodes, zip(*seen, strict=True), strict=True):
        alone = onnx.helper.make_node(node.op_type, ["X", *node.input[1:4]], ["Y"])
        alone.attribute.extend(node.attribute)
        weights = [tensor for tensor in model.graph.initializer if tensor.name in alone.input]
        x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "XY")
        file = onnx.helper.make_model(onnx.helper.make_graph([alone], "layer", [x], [y], weights))
        # A node that takes one step in a call runs along the calls, and any other within each.
        yield file.SerializeToString(), np.concatenate(inputs, axis=0 if len(inputs[0]) == 1 else 1)


def silero(folder: Path) -> Layer:
    file = (folder / "silero_vad_16k.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    tensors = {
        key: torch.frombuffer(bytearray(file[start:][slice(*entry["data_offsets"])]), dtype=torch.float32).view(
            entry["shape"]
        )
        for key, entry in json.loads(file[8:start]).items()
        if "shape" in entry
    }
    x = torch.nn.functional.pad(torch.tensor(frames(folder / "test.wav", 576, 512))[:, None], (0, 64), "reflect")
    x = torch.hypot(*torch.conv1d(x, tensors["stft_conv.weight"], stride=128).chunk(2, dim=1))
    for number, stride in enumerate([1, 2, 2, 1], start=1):
        x = torch.conv1d(x, tensors[f"conv{number}.weight"], tensors[f"conv{number}.bias"], stride, 1).relu()
    return state_dict(tensors, "lstm_cell."), x.transpose(1, 2).numpy()


def models(folder: Path) -> Iterator[tuple[str, Iterable[Layer]]]:
    examples = Path(__file__).resolve().parents[1] / "examples"
    guitar = frames(examples / "guitar.wav", 1, 1)[:, None]
    yield "examples/amp.json", [((examples / "amp.json").read_bytes(), guitar)]
    yield "nam-lstm", [((folder / "nam-lstm/lstm.nam").read_bytes(), guitar)]
    for name in ["lstm", "gru"]:
        x = np.loadtxt(folder / f"rtneural/{name}_x_python.csv", np.float32).reshape(-1, 1, 1)
        yield f"rtneural/{name}", [((folder / f"rtneural/{name}.json").read_bytes(), x)]
    yield "silero-vad", [silero(folder / "silero-vad")]

    yield (
        "dtln",
        graph_layers(folder / "dtln/model_1.onnx", ({"input_2": frame[None, None]} for frame in magnitudes(folder))),
    )
    yield (
        "gtcrn",
        graph_layers(folder / "gtcrn/gtcrn.onnx", ({"mix": frame[None, :, None]} for frame in spectra(folder))),
    )
    text = np.load(folder / "tract-bilstm/io.npz")["input"]
    yield "tract-bilstm", graph_layers(folder / "tract-bilstm/model.onnx", [{"input": text}])

    residues = np.eye(20, dtype=np.float32)[["ACDEFGHIKLMNPQRSTVWY".index(letter) for letter in PROTEIN], None]
    checkpoint = torch.load(folder / "metapredict/epoch029_val_loss959.58.ckpt", map_location="cpu")
    yield "metapredict", [(state_dict(checkpoint["state_dict"], "lstm."), residues)]


def signal_to_noise(program: str, layer: Layer, dtype: str) -> float | None:
    """In dB, for the first output. It is None if the model cannot be calibrated."""
    with tempfile.TemporaryDirectory() as folder:
        model, x = Path(folder, "model"), Path(folder, "x.npy")
        model.write_bytes(layer[0])
        np.save(x, layer[1])
        command = [program, "pack", str(model), "--dtype", dtype, "--input", str(x), "--output", f"{model}.recurra"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "cannot calibrate" in done.stderr:
        return None
    if found := re.search(r"signal to noise (\S+) dB", done.stdout):
        return float(found[1])
    sys.exit(done.stderr or done.stdout)


def whole_models(folder: Path) -> Iterator[tuple[str, NDArray[np.generic], str]]:
    """A model's file, its first input, and the options that run it over that."""
    speech = frames(folder / "silero-vad/test.wav", 576, 512)
    yield "silero-vad/silero_vad.onnx", speech, "--window 1 --constant sr=16000 --feedback stateN=state"
    yield "dtln/model_1.onnx", magnitudes(folder), "--window 1 --feedback tf_op_layer_stack_2=input_3"
    noisy = frames(folder / "gtcrn/mix.wav", 512, 128)
    yield "dtln/model_2.onnx", noisy, "--window 1 --feedback tf_op_layer_stack_5=input_5"
    caches = " ".join(f"{name}_cache_out={name}_cache" for name in ["conv", "tra", "inter"])
    yield "gtcrn/gtcrn.onnx", spectra(folder), f"--window 1 --feedback {caches}"
    yield "tract-bilstm/model.onnx", np.load(folder / "tract-bilstm/io.npz")["input"], ""


def first_output(program: str, model: Path, x: NDArray[np.generic], options: str) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", x)
        files = ["--input", f"{folder}/x.npy", "--output", f"{folder}/y.npy"]
        subprocess.run([program, "run", str(model), *files, *options.split()], check=True)
        return np.asarray(np.load(f"{folder}/y.npy"), np.float32)


def main(program: str, folder: str) -> None:
    print("| Model |", " | ".join(TYPES), "|\n|---|" + "--:|" * len(TYPES))
    for name, layers in models(Path(folder)):
        ratios = [[signal_to_noise(program, layer, dtype) for dtype in TYPES] for layer in layers]
        worst = [
            min((ratio for ratio in column if ratio is not None), default=None) for column in zip(*ratios, strict=True)
        ]
        print(f"| {name} |", " | ".join("" if ratio is None else f"{ratio:.0f}" for ratio in worst), "|")

    print("\n| Whole model |", " | ".join(TYPES[:-1]), "|\n|---|" + "--:|" * len(TYPES[:-1]))
    for name, x, options in whole_models(Path(folder)):
        types = ["f32", *TYPES[:-1]]
        exact, *others = (first_output(program, Path(folder, name), x, f"{options} --dtype {dtype}") for dtype in types)
        decibels = [10 * np.log10(np.sum(exact**2) / np.sum((other - exact) ** 2)) for other in others]
        print(f"| {name} |", " | ".join(f"{ratio:.0f}" for ratio in decibels), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
