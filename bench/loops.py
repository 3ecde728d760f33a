"""Times cells that are written as loops, beside the stock node and ONNX Runtime, in f32 on one thread.

python bench/loops.py target/release/recurra
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import timing
from onnx import TensorProto, helper, numpy_helper

STEPS = 100
rng = np.random.default_rng(0)


def port(name: str, shape: list[int] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def nodes(text: str, **attributes: dict[str, object]) -> list[onnx.NodeProto]:
    """Each line is `outputs = Operator inputs`. The attributes are given by operator."""
    lines = [[side.split() for side in line.split("=")] for line in text.strip().splitlines()]
    return [helper.make_node(name, ins, outs, **attributes.get(name, {})) for outs, (name, *ins) in lines]  # type: ignore[arg-type]


def model(form: str, size: int, rows: int) -> bytes:
    """An LSTM as the `stock` node, `spelled` out in a `Scan`, or so with its three layer norms (`normed`)."""
    if form == "stock":
        shapes = {"W": [1, 4 * size, size], "R": [1, 4 * size, size], "B": [1, 8 * size]}
        graph = nodes("y = LSTM x W R B", LSTM={"hidden_size": size})
    else:
        shapes = {"W": [size, 4 * size], "R": [size, 4 * size], "B": [4 * size], "h0": [rows, size], "c0": [rows, size]}
        shapes |= {f"{kind}{of}": [n * size] for kind in "gb" for of, n in zip("xhc", (4, 4, 1), strict=True)}
        norm = "LayerNormalization {0} g{1} b{1}" if form == "normed" else "Identity {0}"
        step = f"""
            wx = MatMul xt W
            rh = MatMul h R
            nx = {norm.format("wx", "x")}
            nh = {norm.format("rh", "h")}
            both = Add nx nh
            sums = Add both B
            si sf sg so = Split sums
            i = Sigmoid si
            f = Sigmoid sf
            g = Tanh sg
            o = Sigmoid so
            kept = Mul f c
            new = Mul i g
            c2 = Add kept new
            nc = {norm.format("c2", "c")}
            tc = Tanh nc
            h2 = Mul o tc
            yt = Identity h2
        """
        given, made = [[port(name, [rows, size]) for name in side.split()] for side in ("h c xt", "h2 c2 yt")]
        body = helper.make_graph(nodes(step, Split={"axis": 1, "num_outputs": 4}), "step", given, made)
        graph = nodes("hn cn y = Scan h0 c0 x", Scan={"body": body, "num_scan_inputs": 1})
    stored = [numpy_helper.from_array(rng.normal(0, size**-0.5, n).astype("f4"), name) for name, n in shapes.items()]
    whole = helper.make_graph(graph, form, [port("x", [STEPS, rows, size])], [port("y")], stored)
    return bytes(
        helper.make_model(whole, opset_imports=[helper.make_opsetid("", 18)], ir_version=10).SerializeToString()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    print("units  rows  form      Recurra (us)  to stock  ONNX Runtime (us)  speedup")
    with tempfile.TemporaryDirectory() as folder:
        for size, rows in [(64, 1), (256, 16)]:
            x, data = rng.normal(size=(STEPS, rows, size)).astype("f4"), Path(folder, "x.npy")
            np.save(data, x)
            files = {form: model(form, size, rows) for form in ("stock", "spelled", "normed")}
            times: dict[str, list[tuple[float, float]]] = {form: [] for form in files}
            for _ in range(arguments.rounds):
                for form, file in files.items():
                    (path := Path(folder, f"{form}.onnx")).write_bytes(file)
                    command = [arguments.program, "bench", path, "--input", data, "--json", "--seconds", "0.05"]
                    own = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["median_us"]
                    session = onnxruntime.InferenceSession(file, options)
                    times[form].append((own, timing.median_us(lambda: session.run(None, {"x": x}), 0.05)))  # noqa: B023
            best = {form: np.min(pairs, axis=0) for form, pairs in times.items()}
            for form, (own, peer) in best.items():
                ratio = own / best["stock"][0]
                print(f"{size:5} {rows:5}  {form:8} {own:13.1f} {ratio:9.2f} {peer:18.1f} {peer / own:8.2f}")


if __name__ == "__main__":
    main()
