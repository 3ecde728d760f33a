"""Fills fuzz/corpus with sound files of each kind, most of them from the tests. Needs `recurra` on the path."""

import hashlib
import io
import json
import struct
import subprocess
import tempfile
import wave
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FILES = ROOT / "crates/model/tests/files"
LARGEST = 1 << 16
GRAPHS = ["operators", "layers", "spectra", "composite", "exported", "optimised", "upstream", "loops", "causal"]


def models(name: str) -> Iterator[bytes]:
    """The model files in one of the tests' archives, which holds one safetensors file."""
    with zipfile.ZipFile(FILES / name) as archive:
        data = archive.read(archive.namelist()[0])
    start = 8 + int.from_bytes(data[:8], "little")
    for key, tensor in json.loads(data[8:start]).items():
        if key.endswith(" model"):
            yield data[start + tensor["data_offsets"][0] : start + tensor["data_offsets"][1]]


def keras() -> Iterator[bytes]:
    for data in (data for path in FILES.glob("keras-*.zip") for data in models(path.name)):
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                data = b"\0".join(map(archive.read, ["metadata.json", "config.json", "model.weights.h5"]))
        yield data


def packed() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in FILES.glob("*.recurra"))
    with tempfile.TemporaryDirectory() as folder:
        for data in [*models("operators.zip"), *models("exported.zip")]:
            Path(folder, "model").write_bytes(data)
            subprocess.run(
                ["recurra", "pack", "model", "--output", "m.recurra"], cwd=folder, check=True, capture_output=True
            )
            yield Path(folder, "m.recurra").read_bytes()


def documents() -> Iterator[bytes]:
    def layer(kind: str, weights: object, **more: object) -> dict[str, object]:
        return {"type": kind, "activation": "tanh", "shape": [None, None, 1], "weights": weights, **more}

    gates = {"weight_ih_l0": [[1]] * 4, "weight_hh_l0": [[1]] * 4, "bias_ih_l0": [0] * 4, "bias_hh_l0": [0] * 4}
    head = {"lin.weight": [[1]], "lin.bias": [0]}
    layers = [
        layer("conv1d", [[[[1]], [[2]]], [0]], kernel_size=[2], dilation=[2]),
        layer("gru", [[[1] * 3], [[1] * 3], [[0] * 3] * 2]),
        layer("lstm", [[[1] * 4], [[1] * 4], [0] * 4]),
        layer("dense", [[[1]], [0]]),
    ]
    sizes = {"input_size": 1, "hidden_size": 1, "num_layers": 1}
    for document in [
        gates,
        {
            "architecture": "LSTM",
            "version": "0.5.4",
            "metadata": {"sample_rate": 48000},
            "config": sizes,
            "weights": [1] * 16,
        },
        {"in_shape": [None, None, 1], "in_skip": 1, "in_gain": 1, "out_gain": 1, "layers": layers},
        {
            "model_data": {"model": "SimpleRNN", "unit_type": "LSTM", "output_size": 1, "skip": 1, **sizes},
            "state_dict": {f"rec.{key}": value for key, value in gates.items()} | head,
        },
    ]:
        yield json.dumps(document).encode()


def safetensors() -> bytes:
    header = {
        f"gru.weight_{name}_l0": {"dtype": "F32", "shape": [3, 1], "data_offsets": [start, start + 12]}
        for name, start in [("ih", 0), ("hh", 12)]
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + struct.pack("<6f", *range(6))


def arrays() -> Iterator[bytes]:
    for kind, order in [("<f4", False), (">f8", True), ("<f2", False), ("<i8", True), ("|u1", False)]:
        header = repr({"descr": kind, "fortran_order": order, "shape": (2, 3)}).encode()
        array = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(6 * int(kind[2]))
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", array)
        yield from (array, file.getvalue())


def recordings() -> Iterator[bytes]:
    for width in range(1, 5):
        with wave.open(file := io.BytesIO(), "wb") as audio:
            audio.setparams((2, width, 48000, 0, "NONE", ""))
            audio.writeframes(bytes(range(24)))
        yield file.getvalue()
    yield from (path.read_bytes() for path in (ROOT / "crates/cli/tests/files").glob("*.*"))


def main() -> None:
    tables = ["a,b\n1.5,-2\n3,4e-1\n", 'Title\r\n\r\n"1,5";2\r\n0,25;1.234\r\n', "# x\n1 2\nnan 4\n", "1,05\n2\n"]
    tables += [',day,0,1\n0,1 Jan,1,2\n1,"2\nJan",3,4\n,,,\n']
    seeds = {
        "checkpoint": [*models("checkpoints.zip"), *models("modules.zip"), *models("quantized.zip"), safetensors()],
        "csv": [table.encode(encoding) for table in tables for encoding in ("utf-8", "utf-16")],
        "json": list(documents()),
        "keras": list(keras()),
        "npy": list(arrays()),
        "onnx": [data for name in GRAPHS for data in models(f"{name}.zip")],
        "packed": list(packed()),
        "state": [safetensors(), bytes(64)],
        "tflite": [data for path in FILES.glob("tflite-*.zip") for data in models(path.name)],
        "tuning": [b"step\tan adapter\nsubgroup\tanother\n"],
        "wav": list(recordings()),
    }
    for target, files in seeds.items():
        (folder := ROOT / "fuzz/corpus" / target).mkdir(parents=True, exist_ok=True)
        for data in (data for data in files if len(data) <= LARGEST):
            (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


if __name__ == "__main__":
    main()
