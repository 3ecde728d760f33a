"""Converted modules, against PyTorch's answers on inputs that the conversion did not see."""

import collections
import copy
import threading

import numpy as np
import pytest
import torch
from converting import Of, Policy, assert_calls, assert_near, assert_runs, assert_streams, count, reloaded, shapes
from random_modules import Random
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import recurra
import recurra.torch
from recurra.torch import ConversionError, convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*trace.*")
needs_onnx_ops = pytest.mark.skipif(
    torch.__version__ < "2.8", reason="converting through torch.export needs PyTorch 2.8"
)


@pytest.mark.parametrize("seed", range(40))
def test_random_modules(seed, tmp_path):
    module = Random(seed).eval()
    rows, example = 1 if module.has_state else 3, module.input(2 + seed % 5, 1 if module.has_state else 1 + seed % 2)
    is_plain = not any(hasattr(own, "parametrizations") for own in module.modules())
    source = copy.deepcopy(module)
    if is_plain and seed % 3 == 1:
        source = reloaded(torch.jit.script(source))
    elif is_plain and seed % 3 == 2 and not module.has_state:
        source = reloaded(torch.jit.trace(source, example))
    convert(source, (example,)).save(tmp_path / "model.recurra")
    model, x = recurra.load(tmp_path / "model.recurra"), module.input(23, rows)
    assert_runs(model, copy.deepcopy(module), x)
    if module.has_state:
        assert_calls(model.stream(feedback={}).run, model, module, x, module.input(4, 1), x)
    elif module.is_causal:
        stream, blocks = model.stream(rows), (x.transpose(0, 1) if module.batch_first else x).split([1, 9, 13])
        found, expected = [stream.process(block.numpy()) for block in blocks], module(x)
        if module.gives_last:
            assert_near(found[-1][0], expected)
        else:
            assert_near(np.concatenate(found), expected.transpose(0, 1) if module.batch_first else expected)
    else:
        with pytest.raises(ValueError, match="streaming"):
            model.stream()


class Lazy(nn.Module):
    """It sets its state up at its first call, in ways that the exporter of TorchScript lacks."""

    def __init__(self, reads_values):
        super().__init__()
        self.conv, self.context, self.rate, self.reads_values = nn.Conv1d(1, 2, 3), torch.zeros(0), 0, reads_values

    def forward(self, x, rate: int):
        if not len(self.context) or self.rate != rate:
            self.context = torch.zeros(x.size(0), 2)
        if self.reads_values and float(x.max()) > 100:
            x = -x
        x, self.rate = torch.cat([self.context, x], 1), rate
        self.context = x[:, -2:]
        return self.conv(x.unsqueeze(1)).sum(2)


def test_torchscript_that_cannot_be_exported_is_traced():
    script = reloaded(torch.jit.script(Lazy(False)))
    assert_streams(convert(script, (torch.zeros(1, 8), 16)), script, *((x, 16) for x in torch.randn(5, 1, 8)))
    with pytest.raises(ConversionError, match="reads a tensor's values"):
        convert(torch.jit.script(Lazy(True)), (torch.zeros(1, 8), 16))


def test_torchscript_within_python():
    module = Of(lambda m, x: m.policy(count(m, x)), {"calls": torch.tensor(0.0)}, policy=torch.jit.script(Policy(True)))
    assert_streams(convert(module, (torch.zeros(1, 7),)), module, *torch.randn(5, 1, 7))


def test_a_scripted_layer_alone():
    layer, state = nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2), (torch.randn(4, 2, 2), torch.randn(4, 2, 4))
    model = convert(reloaded(torch.jit.script(layer)), (torch.randn(5, 2, 3), state))
    assert_runs(model, layer, (torch.randn(9, 3, 3), (torch.randn(4, 3, 2), torch.randn(4, 3, 4))))


Result = collections.namedtuple("Result", ["scores", "state"])


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(11, 3), nn.LSTM(3, 4, batch_first=True)

    def forward(self, batch, state=None, *, gain=1.0):
        y, state = self.rnn(self.embedding(batch["tokens"]) * batch["mask"].unsqueeze(2), state)
        return Result(gain * y, state)


def test_nested_arguments_and_results_are_named_by_their_keys():
    def batch(*shape):
        return {"tokens": torch.randint(11, shape), "mask": torch.rand(shape) < 0.7}

    module = Nested()
    model = convert(module, (batch(1, 5), tuple(torch.zeros(2, 1, 1, 4))))
    states = {"state_0": (1, "N", 4), "state_1": (1, "N", 4)}
    assert shapes(model.inputs) == {"batch_tokens": ("N", "T"), "batch_mask": ("N", "T"), **states}
    assert shapes(model.outputs) == {"scores": ("N", "T", 4), "state_0_out": (1, "N", 4), "state_1_out": (1, "N", 4)}
    assert_runs(model, module, (batch(3, 9), tuple(torch.randn(2, 1, 3, 4))))
    model = convert(module, (batch(2, 5), None), {"gain": 3.0})
    assert_runs(model, lambda own: module(own, gain=3.0), (batch(3, 9),))


class Cleaned(nn.Module):
    def forward(self, x):
        return x.nan_to_num(), x.nan_to_num(1.0, 2.0, -3.0), x.isinf().float(), x.isfinite().float()


def test_torchscript_tests_for_infinities_in_f32():
    model = convert(torch.jit.script(Cleaned()), (torch.randn(4),))
    assert_runs(model, Cleaned(), torch.tensor([torch.nan, torch.inf, -torch.inf, 7.0]))


@pytest.mark.parametrize("kind, options", [("LSTM", {}), ("LSTM", {"proj_size": 2}), ("RNN", {}), ("AUGRU", {})])
def test_resets_and_attention(kind, options):
    def call(*shape):
        return {"x": torch.randn(*shape, 3), "resets": torch.rand(shape) < 0.3, "attention": torch.rand(shape)}

    def forward(m, own):
        return m.rnn(own["x"], *[own["attention"]] * (kind == "AUGRU"), resets=own["resets"])

    module = Of(forward, rnn=getattr(recurra.torch, kind)(3, 4, 2, batch_first=True, bidirectional=True, **options))
    model, other = convert(module, (call(2, 5),)), call(3, 9)
    assert_runs(model, module, (other,))


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm, nn.utils.spectral_norm])
def test_a_layer_alone_with_a_norm_of_its_weight(norm):
    module = norm(nn.GRU(3, 4), "weight_hh_l0").eval()
    model = convert(module, torch.randn(5, 2, 3))
    assert not model.stream(feedback={}).state
    assert_runs(model, module, torch.randn(9, 1, 3))


@needs_onnx_ops
def test_what_only_torch_export_captures():
    def forward(m, x):
        return torch.special.erfc(m.rnn(m.gru(m.lstm(x)[0])[0])[0])

    lstm, rnn = nn.LSTM(3, 4, 2, bidirectional=True), nn.RNN(4, 4, nonlinearity="relu", batch_first=True)
    module = Of(forward, lstm=lstm, gru=nn.GRU(8, 4, bias=False), rnn=rnn)
    assert_runs(convert(module, (torch.randn(5, 1, 3),)), module, torch.randn(9, 3, 3))


@needs_onnx_ops
def test_a_spectrum_of_complex_numbers():
    def forward(m, x):
        return m.rnn(torch.stft(x, 16, 4, window=m.window, return_complex=True).abs().transpose(1, 2))[0]

    module = Of(forward, {"window": torch.hann_window(16)}, rnn=nn.GRU(9, 4, batch_first=True))
    assert_runs(convert(module, (torch.randn(1, 64),)), module, torch.randn(2, 100))


def test_exported_and_compiled_modules():
    policy, x = Policy(True), torch.randn(4, 1, 7)
    for source in [torch.export.export(copy.deepcopy(policy), (x[0],)), torch.compile(policy)]:
        assert_streams(convert(source, (x[0],)), copy.deepcopy(policy), *x)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamically_quantised_layers(dtype, recwarn):
    def forward(m, x):
        y = m.gru(m.lstm(x)[0])[0][-1]
        return m.head(m.rnn_cell(m.gru_cell(m.lstm_cell(y)[0])))

    cells = {"lstm_cell": nn.LSTMCell(8, 8), "gru_cell": nn.GRUCell(8, 8), "rnn_cell": nn.RNNCell(8, 8, True, "relu")}
    module = Of(forward, lstm=nn.LSTM(3, 4, 2, bidirectional=True), gru=nn.GRU(8, 8), head=nn.Linear(8, 2), **cells)
    module, x = torch.ao.quantization.quantize_dynamic(module, dtype=dtype), torch.randn(9, 3, 3)
    found = convert(module, (torch.randn(5, 2, 3),)).run(x.numpy())["output"]
    np.testing.assert_allclose(found, module(x).detach(), atol=0.01 if dtype == torch.qint8 else 1e-5)
    with pytest.raises(ConversionError, match="before it was scripted or traced"):
        convert(torch.jit.trace(module, x), (x,))
    assert any("does not round their inputs" in str(own.message) for own in recwarn) == (dtype == torch.qint8)


def test_the_module_is_left_as_it_was(capfd):
    module = Of(lambda m, x: m.policy(m.norm(x).mean(0, True)), policy=Policy(True), norm=nn.BatchNorm1d(7))
    module.lock, x = threading.Lock(), torch.randn(4, 7)
    module.policy.eval()
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    convert(module, (x,))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and module.norm.training and not module.policy.training
    assert all(own.requires_grad and own.grad is None for own in module.parameters())
    assert torch.equal(torch.get_rng_state(), random_state) and capfd.readouterr() == ("", "")


def test_types():
    module, x = nn.GRU(3, 4), torch.randn(5, 2, 3)
    assert convert(module, (x,), dtype="bf16", threads=2).dtype == "bf16"
    with pytest.raises(ConversionError, match='dtype="f32"'):
        convert(copy.deepcopy(module).double(), (x.double(),))
    assert_runs(convert(copy.deepcopy(module).double(), (x.double(),), dtype="f32"), module, x)


@pytest.mark.parametrize(
    "module, example, error, words",
    [
        (torch.tanh, (torch.ones(2),), TypeError, "expected a torch.nn.Module"),
        (nn.Tanh(), np.ones(2), TypeError, "expected a tuple"),
        (nn.Tanh(), (np.ones(2),), TypeError, "`input`: expected a tensor, found ndarray"),
        (nn.Linear(3, 1), (torch.ones(2),), RuntimeError, "mat"),
        (nn.GRU(1, 1), (pack_padded_sequence(torch.ones(2, 1, 1), [2]),), ConversionError, "PackedSequence"),
        (Of(lambda _, x: None), (torch.ones(2),), ConversionError, "returns no tensor"),
        (Of(lambda _, x: x + torch.randn_like(x)), (torch.ones(2),), ConversionError, "Random"),
    ],
)
def test_refusals(module, example, error, words):
    with pytest.raises(error, match=words):
        convert(module, example)
