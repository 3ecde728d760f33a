"""Models on NumPy arrays."""

import io
import json
import os
import signal
import threading
import time
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import recurra
import recurra.torch

ROOT = Path(__file__).parents[2]
AMP = ROOT / "examples" / "amp.json"


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-0.5, 0.5, shape).astype(np.float32)


def case(archive, name):
    """A model's bytes, and the inputs and outputs of another program's first run of it."""
    with zipfile.ZipFile(ROOT / "crates/model/tests/files" / f"{archive}.zip") as file:
        data = file.read("cases.safetensors")
    start, arrays = 8 + int.from_bytes(data[:8], "little"), {}
    for key, entry in json.loads(data[8:start]).items():
        dtype, (begin, end) = {"U8": "u1", "F32": "<f4", "I64": "<i8"}[entry["dtype"]], entry["data_offsets"]
        arrays[key] = np.frombuffer(data[start + begin : start + end], dtype).reshape(entry["shape"])
    sides = [f"{name} 0 {side} " for side in ("input", "output")]
    runs = [{key.removeprefix(side): array for key, array in arrays.items() if key.startswith(side)} for side in sides]
    return arrays[f"{name} model"].tobytes(), *runs


def lstm(width=3, hidden=5, **options):
    weights = {"input": noise(4 * hidden, width), "recurrent": noise(4 * hidden, hidden)}
    return recurra.layer("lstm", width, hidden, weights, convention="pytorch", **options)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("device", ["cpu", "auto", "gpu"])
@pytest.mark.parametrize(
    ("archive", "name"),
    [
        ("exported", "crnn-dynamo"),
        ("exported", "packed-traced-17"),
        ("keras-3.16", "tagger.keras"),
        ("keras-2.22", "stacked.h5"),
        ("checkpoints", "zip-views:"),
        ("checkpoints", "legacy-float16:"),
    ],
)
def test_each_format_gives_its_own_programs_answers(archive, name, device, tmp_path):
    if device == "gpu" and not os.environ.get("RECURRA_TEST_GPU"):
        pytest.skip("RECURRA_TEST_GPU is not set")
    data, inputs, expected = case(archive, name)
    (tmp_path / "model").write_bytes(data)
    outputs = recurra.load(tmp_path / "model", device=device, threads=2).run(inputs)
    outputs |= {f"#{index}": array for index, array in enumerate(outputs.values())}
    assert expected
    for key, array in expected.items():
        assert_allclose(outputs[key], array, atol=3e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 0.01), ("bf16", 0.1), ("int8", 0.2)])
def test_a_narrower_type_survives_a_packed_file(dtype, tolerance, tmp_path):
    x, model = noise(200), recurra.load(bytearray(AMP.read_bytes()), dtype=dtype)
    model.save(tmp_path / "amp.recurra")
    again = recurra.load(str(tmp_path / "amp.recurra"))
    assert again.dtype == dtype
    assert_array_equal(again.stream().process(x), model.stream().process(x))
    assert 0 < np.abs(model.stream().process(x) - recurra.load(AMP).stream().process(x)).max() < tolerance


def test_a_model_describes_itself():
    ports = {port.name: (port.shape, port.dtype, port.required) for port in lstm().inputs}
    assert ports["input"] == (("T", "N", 3), "float32", True) and ports["lengths"] == (("N",), "int64", False)
    assert [port.name for port in lstm().outputs] == ["output", "h_n", "c_n"]


def test_streams_carry_their_state():
    model, x = lstm(), noise(10, 2, 3)
    whole = model.run(x)["output"]
    for stream in [model.stream(2), model.stream(feedback={"h_n": "h_0", "c_n": "c_0"})]:
        for _ in range(2):
            assert_array_equal(np.concatenate([stream.process(x[:3]), stream.run({"input": x[3:]})["output"]]), whole)
            stream.reset()


def test_silero_streams_with_feedback():
    if not (folder := os.environ.get("RECURRA_TEST_MODELS")):
        pytest.skip("RECURRA_TEST_MODELS is not set")
    model = recurra.load(Path(folder) / "silero-vad" / "silero_vad.onnx")
    stream, state = model.stream(feedback={"stateN": "state"}), np.zeros((2, 1, 128), np.float32)
    for frame in noise(5, 1, 576):
        output, state = model.run({"input": frame, "state": state, "sr": np.array(16000)}).values()
        assert_array_equal(stream.process({"input": frame, "sr": 16000}), output)
    assert state.any()


def test_a_stack_from_pytorchs_arrays():
    theirs, x, lengths = torch.nn.GRU(3, 5, 2, bidirectional=True), noise(6, 2, 3), [4, 6]
    arrays = [parameter.detach().numpy() for parameter in theirs.parameters()]
    weights = {role: arrays[at::4] for at, role in enumerate(["input", "recurrent", "bias", "recurrent_bias"])}
    model = recurra.layer("gru-lbr", 3, 5, weights, convention="pytorch", layers=2, direction="concat")
    _, h_n = theirs(torch.nn.utils.rnn.pack_padded_sequence(torch.from_numpy(x), lengths, enforce_sorted=False))
    assert_allclose(model.run({"input": x, "lengths": lengths})["h_n"], h_n.detach(), atol=1e-5)


def test_onnxs_peepholes_with_an_activation_and_a_clip():
    w, r, p, x = noise(1, 20, 3), noise(1, 20, 5), noise(1, 15), noise(6, 2, 3)
    h = c = np.zeros((2, 5))
    for token in x:
        (i, o, f, g), (pi, po, pf) = np.split(token @ w[0].T + h @ r[0].T, 4, 1), np.split(p[0], 3)
        c = np.clip(sigmoid(f + pf * c) * c + sigmoid(i + pi * c) * np.tanh(g), -0.1, 0.1)
        h = sigmoid(o + po * c) * np.where(c > 0, c, 0.25 * c)
    weights, options = {"input": w, "recurrent": r, "peephole": p}, {"activations": {"cell": ("LeakyRelu", 0.25)}}
    model = recurra.layer("lstm", 3, 5, weights, convention="onnx", cell_clip=0.1, **options)
    assert_allclose(model.run(x)["h_n"][0], h, atol=1e-6)


def test_an_augru_in_kerass_layout():
    w, r, x, attention, h = noise(3, 15), noise(5, 15), noise(6, 2, 3), noise(6, 2) + 0.5, np.zeros((2, 5))
    for token, score in zip(x, attention):
        z, reset = np.split(sigmoid(token @ w[:, :10] + h @ r[:, :10]), 2, 1)
        z = z * (1 - score[:, None])
        h = z * h + (1 - z) * np.tanh(token @ w[:, 10:] + (reset * h) @ r[:, 10:])
    model = recurra.layer("augru", 3, 5, {"input": w, "recurrent": r}, convention="keras")
    assert_allclose(model.run({"input": x, "attention": attention})["h_n"][0], h, atol=1e-6)


def test_any_floats_are_taken_and_contiguous_ones_are_not_copied():
    model, x = lstm(3), noise(6, 2, 3)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for other in [np.asfortranarray(x), x.repeat(2, 0)[::2], x.astype(">f8"), x.tolist(), torch.tensor(x), unaligned]:
        assert_array_equal(model.run(other)["output"], model.run(x)["output"])

    def peak(x):
        tracemalloc.start()
        model.run(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    model, x = lstm(500, 1), noise(500, 2, 500)
    assert peak(x) < x.nbytes / 10 and peak(x[::-1]) > x.nbytes


def test_none_leaves_an_array_out_and_lists_are_arrays():
    weights, x = {"input": noise(20, 3).tolist(), "recurrent": noise(20, 5), "bias": None}, noise(6, 2, 3)
    found = recurra.layer("lstm", 3, 5, weights, convention="pytorch").run({"input": x, "h_0": None})
    assert_array_equal(found["output"], lstm().run(x)["output"])


def test_other_threads_run_meanwhile():
    model, x, stop, ticks = lstm(64, 256), noise(400, 32, 64), threading.Event(), []

    def tick():
        while not stop.wait(0.001):
            ticks.append(time.perf_counter())

    with ThreadPoolExecutor(3) as pool:
        pool.submit(tick)
        start, expected, end = time.perf_counter(), model.run(x), time.perf_counter()
        stop.set()
        for found in pool.map(model.run, [x] * 3):
            assert_array_equal(found["output"], expected["output"])
    # A thread that had waited for the GIL could tick only at either end.
    assert sum(start < moment < end for moment in ticks) > 2


def pickled(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_pickled_augru_takes_its_attention(batch_first):
    module, x, attention = recurra.torch.AUGRU(3, 4, batch_first=batch_first), noise(5, 2, 3), noise(5, 2) + 0.5
    expected = module(torch.from_numpy(x), torch.from_numpy(attention))[0].detach()
    assert_allclose(
        recurra.load(pickled(module)).run({"input": x, "attention": attention})["output"], expected, atol=1e-6
    )


def test_keywords_say_what_a_file_does_not(tmp_path):
    module, x = torch.nn.RNN(3, 4, batch_first=True), noise(5, 2, 3)
    with pytest.raises(ValueError, match="`tanh` option"):
        recurra.load(pickled(module.state_dict()))
    model = recurra.load(pickled(module.state_dict()), tanh=True, batch_first=True)
    assert_allclose(model.run(x)["output"], module(torch.from_numpy(x))[0].detach(), atol=1e-6)

    weights, inputs, outputs = case("keras-options-3.16", "relu.weights")
    (path := tmp_path / "relu.json").write_bytes(case("keras-options-3.16", "relu.json")[0])
    for options in [{"architecture": path}, {"architecture": path.read_text()}, {"keras_options": "activation=relu"}]:
        found = recurra.load(weights, keras_backend="jax", keras_version="3.16", **options).run(inputs["x"])
        assert_allclose(next(iter(found.values())), outputs["#0"], atol=1e-6)


def test_a_model_is_not_saved_over_its_own_file(tmp_path):
    recurra.load(AMP).save(path := tmp_path / "amp.recurra")
    with pytest.raises(OSError, match="would replace"):
        recurra.load(path, dtype="int8").save(path)
    assert recurra.load(path).dtype == "f32"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_runs_a_graph_that_another_thread_was_planning():
    model, stop = recurra.load(case("exported", "elman-traced-17")[0]), threading.Event()

    def serve():
        while not stop.is_set():
            for steps in range(1, 100):
                model.run(np.zeros((1, steps, 3), np.float32))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve)
        try:
            for _ in range(150):
                if not (child := os.fork()):
                    signal.alarm(20)
                    os._exit(next(iter(model.run(np.zeros((2, 7, 3), np.float32)).values())).shape != (2, 7, 1))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()


def test_bad_arguments_name_their_fault(tmp_path):
    model, x = lstm(), noise(6, 2, 3)
    transposed = {"input": noise(3, 20), "recurrent": noise(20, 5)}
    for error, words, call in [
        (FileNotFoundError, "absent", lambda: recurra.load(tmp_path / "absent")),
        (ValueError, "expected ONNX", lambda: recurra.load(b"no model")),
        (ValueError, "f64", lambda: recurra.load(AMP, dtype="f64")),
        (ValueError, "cuda", lambda: recurra.load(AMP, device="cuda")),
        (ValueError, "threads", lambda: recurra.load(AMP, threads=0)),
        (ValueError, r"\[6, 2, 2\]", lambda: model.run(x[..., :2])),
        (ValueError, "inptu", lambda: model.run({"inptu": x})),
        (ValueError, "input", lambda: model.run({})),
        (ValueError, r"\[T, 1, 3\]", lambda: model.stream().process(x)),
        (ValueError, "whole sequence", lambda: recurra.load(case("exported", "crnn-dynamo")[0]).stream()),
        (ValueError, r"\[20, 3\].*\[3, 20\]", lambda: recurra.layer("lstm", 3, 5, transposed, convention="pytorch")),
        (ValueError, "1e39", lambda: model.run(np.full((1, 1, 3), 1e39))),
        (ValueError, "1e39", lambda: model.stream().process([[0.0, 1e39, 0.0]])),
        (TypeError, "int16", lambda: model.run(x.astype(np.int16))),
        (TypeError, "int16", lambda: model.run(memoryview(x.astype(np.int16)))),
        (TypeError, "full scale", lambda: recurra.load(AMP).stream().process([1000, -2000])),
        (ValueError, "-1", lambda: model.stream(-1)),
        (TypeError, "complex", lambda: model.run(x.astype(complex))),
        (TypeError, "lengths.*float", lambda: model.run({"input": x, "lengths": [1.5, 2]})),
    ]:
        with pytest.raises(error, match=words):
            call()
