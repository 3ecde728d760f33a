"""The state of a stream, and long calls."""

import copy
import io
import multiprocessing
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnx import parser

import recurra

AMP = Path(__file__).parents[2] / "examples" / "amp.json"


def from_text(graph):
    return recurra.load(parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}').SerializeToString())


def test_state_is_read_set_saved_copied_and_reset_by_row():
    stream, block = recurra.load(AMP).stream(2), np.full((5, 2, 1), 0.5, np.float32)
    first = stream.process(block)
    arrays, saved, twin = stream.state, stream.save_state(), copy.copy(stream)
    second = stream.process(block)
    assert_array_equal(twin.process(block), second)
    stream.state = arrays
    assert_array_equal(stream.process(block), second)
    stream.load_state(saved)
    stream.reset(0)
    assert_array_equal(stream.process(block[:, :1], rows=[1]), second[:, 1:])
    assert_array_equal(stream.process(block[:, :1], rows=[0]), first[:, :1])


class Enhancer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gru = torch.nn.Conv1d(3, 4, 5, padding=2), torch.nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        return x * self.gru(self.conv(x.transpose(1, 2)).transpose(1, 2))[0].sigmoid()


@pytest.mark.filterwarnings("ignore")
def test_an_export_that_looks_ahead_streams_with_a_delay():
    torch.manual_seed(0)
    module, x, file = Enhancer(), torch.randn(1, 40, 3), io.BytesIO()
    torch.onnx.export(module, (x[:, :10],), file, dynamo=False)
    stream = recurra.load(file.getvalue()).stream()
    assert (stream.delay, stream.rate) == (2, (1, 1))
    blocks = [stream.process(block) for block in np.split(x.numpy().swapaxes(0, 1), [1, 8])]
    assert_allclose(np.concatenate([*blocks, stream.finish()])[2:, 0], module(x)[0].detach(), atol=1e-5)


def test_frames_take_blocks_of_any_length():
    model = from_text("sums (float[1, 4] x, float[1, 4] state) => (float[1, 4] y) { y = Add(x, state) }")
    stream = model.stream(feedback={"y": "state"}, window=4)
    blocks = [stream.process(np.ones(length, np.float32)).ravel() for length in (3, 6, 3)]
    assert stream.delay == 3
    assert np.concatenate([*blocks, stream.finish().ravel()]).tolist() == [0] * 3 + [1] * 4 + [2] * 4 + [3] * 4


def test_a_signal_interrupts_an_endless_loop():
    model = from_text("""endless (float[64] x, bool on) => (float[64] y) {
        y = Loop("", on, x) <body = turn (int64 i, bool on2, float[64] a) => (bool again, float[64] b) {
            b = Cos(a)
            top = ReduceMax <keepdims = 0> (b)
            limit = Constant <value_float = 2.0> ()
            again = Less(top, limit)
        }>
    }""")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            model.run({"x": np.ones(64, np.float32), "on": 1})
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_the_rows_are_not_taken_for_time_where_time_does_not_stream():
    model = from_text("""mixed (float[B, T, 2] x) => (float[S, 1, 1, 1] y)
        <int64[3] steps = {-1, 1, 2}, float[1, 1, 2] w = {1, 2}, float[1, 1, 1] r = {1}> {
        swapped = Transpose <perm = [0, 2, 1]> (x)
        mixed = Reshape(swapped, steps)
        y = RNN <hidden_size = 1> (mixed, w, r)
    }""")
    with pytest.raises(ValueError, match="streaming"):
        model.stream()


ACCUMULATOR = "g (float[N, 2] x, float[N, 2] s) => (float[N, 2] y) { y = Add(x, s) }"


def streams_and_blocks():
    tone = np.sin(np.arange(600, dtype="f4") / 9)
    yield recurra.load(AMP, dtype="int8", threads=2).stream(), tone
    yield recurra.load(AMP).stream(2, sample_rate=22050), tone.reshape(-1, 2)
    preset = "g (float[2] x, float[2] s) => (float[2] y) <float[2] s = {1, 2}> { y = Add(x, s) }"
    yield from_text(preset).stream(feedback={"y": "s"}), tone[:2]
    yield from_text(ACCUMULATOR).stream(feedback={"y": "s"}), tone[:6].reshape(3, 2)
    yield from_text(ACCUMULATOR).stream(feedback={"y": "s"}, window=2, sample_rate=8000, model_rate=16000), tone


@pytest.mark.parametrize(("stream", "block"), list(streams_and_blocks()))
def test_a_pickled_stream_goes_on_with_the_same_bits(stream, block):
    assert_array_equal(pickle.loads(pickle.dumps(stream)).process(block), stream.process(block))
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(stream))))
    assert_array_equal(twin.copy().finish(), stream.copy().finish(), strict=True)
    assert_array_equal(twin.process(block), stream.process(block), strict=True)


def test_models_and_streams_go_to_other_processes():
    model, block = recurra.load(AMP, dtype="bf16"), np.full((9, 1, 1), 0.5, "f4")
    twin, stream = pickle.loads(pickle.dumps(model)), model.stream()
    assert (repr(twin), twin.sample_rate, twin.metadata) == (repr(model), model.sample_rate, model.metadata)
    assert copy.deepcopy(model) is model
    assert pickle.loads(pickle.dumps(model.inputs))[0].shape == model.inputs[0].shape
    stream.process(block)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply(model.run, [block])["output"], model.run(block)["output"])
        assert_array_equal(pool.apply(stream.process, [block]), stream.process(block))


def test_one_row_is_read_set_and_saved():
    block = np.full((1, 1, 1), 0.5, "f4")
    for make, x in (
        (lambda: recurra.load(AMP).stream(3), block),
        (
            lambda: from_text(ACCUMULATOR).stream(feedback={"y": "s"}),
            np.ones((1, 2), "f4"),
        ),
    ):
        stream, other = make(), make()
        stream.process(x, rows=[1])
        other.set_state(stream.get_state(1), 2)
        other.load_state(stream.save_state(1), 0)
        other.load_state(stream.save_state(), 1, source=1)
        expected = stream.process(x, rows=[1])
        for row in range(3):
            assert_array_equal(other.process(x, rows=[row]), expected)
        with pytest.raises(ValueError, match="row"):
            stream.get_state(3)


def test_a_stream_of_runs_refuses_the_state_of_a_stream_of_blocks_and_keeps_its_own():
    model = from_text(ACCUMULATOR)
    runs, blocks = model.stream(feedback={"y": "s"}), model.stream(feedback={"y": "s"}, window=1)
    runs.process(np.ones((1, 2), "f4"))
    with pytest.raises(ValueError, match="axes"):
        runs.load_state(blocks.save_state())
    assert_array_equal(runs.process(np.ones((1, 2), "f4")), [[2, 2]])
    assert recurra.load(AMP).is_amp and not model.is_amp


def test_a_stream_at_another_rate_has_a_delay_and_a_model_its_metadata():
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[1, T, 1] x) => (float[1, T, 1] y) { y = Neg(x) }'
    )
    model.metadata_props.add(key="sample_rate", value="16000")
    model = recurra.load(model.SerializeToString())
    assert model.metadata == {"sample_rate": "16000"}
    stream, tone = model.stream(sample_rate=44100), np.sin(np.arange(3000, dtype="f4") / 9)
    assert (stream.rows, stream.input_size, stream.output_size, stream.rate) == (1, 1, 1, (1, 1))
    assert stream.output_steps(7) == 7 and 0 < stream.input_delay < stream.delay
    found = np.concatenate([stream.process(tone), stream.finish()])[stream.delay :]
    assert_allclose(found[200:-200], -tone[200:-200], atol=1e-3)
    with pytest.raises(ValueError, match="window"):
        from_text(ACCUMULATOR).stream(feedback={"y": "s"}, sample_rate=8000)
