"""Converted modules, against PyTorch's answers on inputs that the conversion did not see."""

import collections
import copy
import io
import threading
from typing import Optional

import numpy as np
import pytest
import torch
from random_modules import Random
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils import _pytree as pytree

import recurra
import recurra.torch
from recurra.torch import ConversionError, convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*trace.*")


class Of(nn.Module):
    """A module whose `forward` is a function of it and its input."""

    def __init__(self, function, buffers=None, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


def reloaded(script):
    file = io.BytesIO()
    torch.jit.save(script, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-4, atol=2e-5, strict=True)


def assert_calls(run, model, module, *calls):
    """Each call is a tensor, or a tuple of arguments."""
    for arguments in calls:
        arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        tensors = [leaf.numpy() for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, Tensor)]
        found = run(dict(zip([port.name for port in model.inputs], tensors, strict=True)))
        with torch.no_grad():
            expected = pytree.tree_leaves(module(*arguments))
        for own, other in zip(found.values(), expected, strict=True):
            assert_near(own, other)


def assert_runs(model, module, *calls):
    assert_calls(model.run, model, module, *calls)


def assert_streams(model, module, *calls):
    assert_calls(model.stream().run, model, module, *calls)


def shapes(ports):
    return {port.name: port.shape for port in ports}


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


class Policy(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.memory, self.actor, self.in_place = nn.LSTM(7, 8), nn.Linear(8, 3), in_place
        self.register_buffer("hidden_state", torch.randn(1, 1, 8))
        self.register_buffer("cell_state", torch.randn(1, 1, 8))

    def forward(self, x):
        out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        if self.in_place:
            self.hidden_state[:] = h
            self.cell_state.copy_(c)
        else:
            self.hidden_state, self.cell_state = h, c
        return self.actor(out.squeeze(0))


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("is_script", [False, True])
def test_buffers_become_the_state_of_a_stream_of_calls(in_place, is_script, tmp_path):
    policy = reloaded(torch.jit.script(Policy(in_place))) if is_script else Policy(in_place)
    policy(torch.randn(1, 7))
    first, x = policy.hidden_state.detach().clone(), torch.randn(20, 1, 7)
    convert(policy, (torch.zeros(1, 7),)).save(tmp_path / "policy.recurra")
    model = recurra.load(tmp_path / "policy.recurra")
    assert (shapes(model.inputs), shapes(model.outputs)) == ({"x": (1, 7)}, {"output": (1, 3)})
    stream, expected = model.stream(), torch.stack([policy(step) for step in x])
    for _ in range(2):
        assert_near(stream.state["hidden_state"], first)
        assert_near(np.stack([stream.process(step.numpy()) for step in x]), expected)
        assert_near(stream.copy().state["cell_state"], policy.cell_state)
        assert_near(model.run(x[0].numpy())["output"], expected[0])
        stream.reset()
    assert_near(model.stream(2).process(x.expand(20, 2, 7).numpy()), expected.expand(20, 2, 3))


def test_a_traced_policy_keeps_what_it_writes_in_place():
    script = reloaded(torch.jit.trace(Policy(True).requires_grad_(False), torch.randn(1, 7), check_trace=False))
    assert_streams(convert(script, (torch.zeros(1, 7),)), script, *torch.randn(5, 1, 7))


def keep_pair(m, x):
    y, m.hidden = m.rnn(x, m.hidden)
    return y


def shift(m, x):
    m.window[:, :-1] = m.window[:, 1:].clone()
    m.window[:, -1] = x
    return m.window.mean(1)


def count(m, x):
    m.calls += 1
    return x * m.calls


def track_peak(m, x):
    m.peak = torch.maximum(m.peak, x.max())
    return x / m.peak


def through_data(m, x):
    m.level.data = 0.5 * m.level.data + x
    return m.level + 1


def grow(m, x):
    m.cache = torch.cat([m.cache, x])
    return m.cache.mean(0)


def through_view(m, x):
    m.both[0].add_(x[0])
    return m.both * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: Of(keep_pair, rnn=nn.LSTM(3, 4), hidden=None),
        lambda: Of(shift, {"window": torch.randn(2, 4, 3)}),
        lambda: Of(count, {"calls": torch.tensor(5)}),
        lambda: Of(track_peak, {"peak": torch.tensor(20.0)}),
        lambda: Of(through_data, level=nn.Parameter(torch.ones(2, 3))),
        lambda: Of(grow, cache=torch.zeros(0, 3)),
        lambda: Of(through_view, {"both": torch.ones(2, 3)}),
    ],
)
def test_other_ways_to_keep_a_state(make):
    module = make()
    model = convert(module, (torch.randn(2, 3),))
    assert_calls(model.stream(feedback={}).run, model, module, *(8 * torch.randn(9, 2, 3)))


def test_a_state_goes_on_along_time_in_blocks_of_any_length():
    module, x = Of(keep_pair, rnn=nn.LSTM(3, 4, batch_first=True), hidden=None), torch.randn(1, 30, 3)
    module(x)
    stream = convert(module, (x[:, :4],)).stream()
    assert_near(np.concatenate([stream.process(block.numpy()) for block in x[0].split(7)]), module(x)[0])


def test_a_state_that_belongs_to_calls_is_not_spread_over_steps():
    module = Of(lambda m, x: m.rnn(count(m, x))[0], {"calls": torch.tensor(0.0)}, rnn=nn.GRU(3, 4))
    assert_streams(convert(module, (torch.randn(5, 1, 3),)), module, *(torch.randn(n, 1, 3) for n in [2, 9, 1]))


def test_a_python_value_that_changes_is_refused_if_it_is_read():
    def log(m, x):
        m.calls += 1
        m.history.append(x)
        return x + 1

    assert convert(Of(log, calls=0, history=[]), (torch.ones(2),)).run(np.ones(2))["output"].tolist() == [2, 2]
    with pytest.raises(ConversionError, match="`calls` changes from call to call"):
        convert(Of(lambda m, x: log(m, x) * (m.calls < 100), calls=0, history=[]), (torch.ones(2),))


def test_a_state_that_cannot_be_seen_fails_the_check():
    total = [0.0]

    def add(_, x):
        total[0] += 1
        return x + total[0]

    with pytest.raises(ConversionError, match="differs from the module's"):
        convert(Of(add), (torch.ones(2),))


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


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.recurrent = nn.Linear(3, 4), nn.Linear(4, 4)

    def forward(self, x):
        h, outputs = x.new_zeros(x.size(1), 4), []
        for step in range(x.size(0)):
            h = torch.sin(self.input(x[step]) + self.recurrent(h))
            outputs.append(h)
        return torch.stack(outputs)


def test_a_loop_stays_open_if_torchscript_takes_it():
    module, x = Loop(), torch.randn(17, 3, 3)
    model = convert(module, (torch.randn(5, 2, 3),))
    assert_runs(model, module, x)
    stream = model.stream(3)
    assert_near(np.concatenate([stream.process(block.numpy()) for block in x.split(4)]), module(x))


class OptionalStart(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)

    def forward(self, x, h: Optional[Tensor] = None):  # noqa: UP045
        if h is None:
            h = torch.zeros(x.size(0), 4)
        outputs = []
        for step in range(x.size(1)):
            h = self.cell(x[:, step], h)
            outputs.append(h)
        return torch.stack(outputs, 1)


def test_a_loop_with_an_optional_state_stays_open():
    module = OptionalStart()
    assert_runs(convert(module, (torch.randn(2, 5, 3),)), module, torch.randn(3, 17, 3))


class Unbound(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)

    def forward(self, x):
        h, outputs = torch.zeros(x.size(0), 4), []
        for step in x.unbind(1):
            h = self.cell(step, h)
            outputs.append(h.unsqueeze(0))
        return torch.cat(outputs).transpose(0, 1)


def test_a_loop_over_unbound_steps_stays_open():
    module = Unbound()
    assert_runs(convert(module, (torch.randn(2, 5, 3),)), module, torch.randn(3, 17, 3))


def test_time_stays_open_if_only_the_first_output_is_used():
    module = Of(lambda m, x: m.rnn(x)[0][:, 0], rnn=nn.GRU(3, 4, batch_first=True))
    assert_runs(convert(module, (torch.randn(2, 5, 3),)), module, torch.randn(3, 17, 3))


class CellLoop(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cell = kind(3, 4)

    def forward(self, x):
        h = x.new_zeros(x.size(1), 4)
        for step in x:
            h = self.cell(step, h)
        return h


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.RNNCell])
def test_a_loop_over_a_cell_stays_open(kind):
    module = CellLoop(kind)
    assert_runs(convert(module, (torch.randn(5, 2, 3),)), module, torch.randn(17, 3, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Of(lambda m, x: sum(m.rnn(x)[0][step] for step in range(len(x))), rnn=nn.RNN(3, 4)),
        lambda: torch.jit.trace(Loop(), torch.randn(5, 2, 3)),
    ],
)
def test_a_length_that_a_trace_holds_is_fixed(make):
    module = make()
    with pytest.warns(UserWarning, match="only for 5 steps along axis 0 of `x`"):
        model = convert(module, (torch.randn(5, 2, 3),))
    assert model.inputs[0].shape == (5, "N", 3)
    assert_runs(model, module, torch.randn(5, 7, 3))
    with pytest.raises(ValueError, match="shape"):
        model.run(np.zeros((6, 2, 3)))
    with pytest.raises(ValueError, match="one length only"):
        model.stream()


def test_a_tagger_streams_though_its_classes_hide_its_memory():
    module = Of(
        lambda m, x: (m.rnn(m.table(x))[0] + 9 * m.table(x)).argmax(2), table=nn.Embedding(9, 4), rnn=nn.GRU(4, 4)
    )
    model = convert(module, (torch.zeros(4, 1, dtype=torch.int32),))
    assert model.inputs[0].shape == ("T", "N") and model.stream().rate == (1, 1)


def test_another_path_at_a_size_that_was_not_checked_is_an_error():
    module = Of(lambda m, x: m.rnn(x if x.size(0) < 500 else -x)[0], rnn=nn.GRU(3, 4))
    model = convert(module, (torch.randn(5, 2, 3),))
    assert_runs(model, module, torch.randn(499, 1, 3))
    with pytest.raises(ValueError, match="test_convert.py takes another path"):
        model.run(np.zeros((500, 1, 3)))


class Branch(nn.Module):
    def forward(self, x):
        assert not x.isnan().any()
        return x.tanh() if x.max() < 50 else -x


def test_a_branch_on_values_is_kept_or_refused():
    assert_runs(convert(Branch(), (torch.randn(4),)), Branch(), torch.randn(4), 1000 * torch.rand(4))
    with pytest.raises(ConversionError, match=r"line \d+ of test_convert.py reads a tensor's values"):
        convert(Of(lambda _, x: x.tanh() if x.max() < 50 else -x), (torch.randn(4),))


class Latch(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        if x.max() > 50:
            self.level.copy_(x.max())
        return x + self.level


def test_a_state_that_only_some_data_changes_needs_such_an_example():
    with pytest.raises(ConversionError, match="`level` may change on a path"):
        convert(Latch(), (torch.randn(4),))
    model = convert(Latch(), (torch.full([4], 99.0),))
    assert_streams(model, Latch(), torch.randn(4), 1000 * torch.rand(4), torch.randn(4))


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


class Packed(nn.Module):
    def __init__(self, is_sorted, **options):
        super().__init__()
        self.rnn, self.is_sorted, self.options = nn.LSTM(3, 4, 2, bidirectional=True), is_sorted, options

    def forward(self, x, lengths):
        y, (h, _) = self.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=self.is_sorted))
        return pad_packed_sequence(y, batch_first=True, **self.options)[0], h


@pytest.mark.parametrize("options", [{}, {"total_length": 30, "padding_value": -1.0}])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_packed_sequences(is_sorted, options):
    module = recurra.torch.accelerate(Packed(is_sorted, **options))
    model = convert(module, (torch.randn(2, 5, 3), torch.tensor([5, 3])))
    assert_runs(model, module, (torch.randn(3, 11, 3), torch.tensor([9, 4, 1] if is_sorted else [4, 9, 1])))


def in_form(form, module, example):
    if form == "plain":
        return module
    return reloaded(torch.jit.trace(module, example) if form == "traced" else torch.jit.script(module))


def tokens(lengths, steps):
    return torch.randint(1, 9, (len(lengths), steps)) * (torch.arange(steps) < torch.tensor(lengths).unsqueeze(1))


class Tagger(nn.Module):
    """It counts its lengths from the tokens."""

    def __init__(self, kind, value):
        super().__init__()
        self.table, self.rnn, self.value = nn.Embedding(9, 3), kind(3, 4, 2, bidirectional=True), value

    def forward(self, x):
        y, _ = self.rnn(pack_padded_sequence(self.table(x), (x != 0).sum(1), True, False))
        y, lengths = pad_packed_sequence(y, True, self.value)
        return y, y.mean(1), lengths


@pytest.mark.parametrize("form", ["plain", "traced", "scripted"])
@pytest.mark.parametrize("kind, value", [(nn.LSTM, 0.0), (nn.GRU, -100.0)])
def test_padding_that_the_example_does_not_have(kind, value, form):
    module, example = Tagger(kind, value), (tokens([5, 5], 5),)
    model = convert(in_form(form, module, example), example)
    assert_runs(model, module, tokens([5, 3], 5), tokens([2, 4, 1], 7), tokens([1], 1))


def test_the_check_pads_tokens():
    def forward(_, x):
        # The trace does not see what NumPy reads through DLPack.
        return x * float(np.from_dlpack(x).min() > 0)

    module = Of(lambda m, x: m.rnn(m.table(forward(m, x).long()))[0], table=nn.Embedding(9, 3), rnn=nn.GRU(3, 4))
    with pytest.raises(ConversionError, match="tokens that end in padding"):
        convert(module, (tokens([2] * 5, 2),))


class Classifier(nn.Module):
    """Nothing reads its packed output."""

    def __init__(self, kind, is_sorted):
        super().__init__()
        self.rnn, self.head, self.is_sorted = kind(3, 4, 2, batch_first=True), nn.Linear(4, 2), is_sorted

    def forward(self, x, lengths):
        _, state = self.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=self.is_sorted))
        return self.head((state[0] if isinstance(state, tuple) else state)[-1])


@pytest.mark.parametrize("form", ["plain", "traced", "scripted"])
@pytest.mark.parametrize("kind, is_sorted", [(nn.LSTM, False), (nn.LSTM, True), (nn.GRU, False), (nn.GRU, True)])
def test_the_last_state_of_a_packed_sequence(kind, is_sorted, form):
    module, example = Classifier(kind, is_sorted), (torch.randn(2, 5, 3), torch.tensor([5, 3]))
    model = convert(in_form(form, module, example), example)
    assert_runs(model, module, (torch.randn(3, 11, 3), torch.tensor([9, 4, 1] if is_sorted else [4, 9, 1])))


def lengths_as_a_list(m, own):
    packed = pack_padded_sequence(own["x"], own["lengths"].cpu().tolist(), enforce_sorted=False)
    return pad_packed_sequence(m.rnn(packed)[0])[0]


def packed_data(m, own):
    packed = pack_padded_sequence(own["x"], own["lengths"], enforce_sorted=False)
    y = m.rnn(PackedSequence(packed.data - packed.data.mean(0), *packed[1:]))[0]
    return pad_packed_sequence(y)[0], y.data, y.batch_sizes


def no_layer(_, own):
    return pad_packed_sequence(pack_padded_sequence(own["x"], own["lengths"], enforce_sorted=False))[0]


@pytest.mark.parametrize("forward", [lengths_as_a_list, packed_data, no_layer])
def test_other_uses_of_a_packed_sequence(forward):
    module = Of(forward, rnn=nn.RNN(3, 4))
    model = convert(module, ({"x": torch.randn(5, 2, 3), "lengths": torch.tensor([5, 3])},))
    assert_runs(model, module, ({"x": torch.randn(11, 3, 3), "lengths": torch.tensor([4, 9, 1])},))


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(3, 4, batch_first=True)

    def forward(self, x):
        y = self.rnn(x)[0].transpose(1, 2)
        steps, half = y.size(2), (y.size(2) + 1) // 2
        return F.max_pool1d(y, steps), F.avg_pool1d(y, steps), F.max_pool1d(y, half, 2), F.avg_pool1d(y, half)


@pytest.mark.parametrize("form", ["plain", "scripted"])
def test_a_pooling_window_that_follows_the_length(form):
    module, example = Pooled(), (torch.randn(2, 5, 3),)
    assert_runs(convert(in_form(form, module, example), example), module, torch.randn(3, 18, 3), torch.randn(1, 1, 3))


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


def test_what_only_torch_export_captures():
    def forward(m, x):
        return torch.special.erfc(m.rnn(m.gru(m.lstm(x)[0])[0])[0])

    lstm, rnn = nn.LSTM(3, 4, 2, bidirectional=True), nn.RNN(4, 4, nonlinearity="relu", batch_first=True)
    module = Of(forward, lstm=lstm, gru=nn.GRU(8, 4, bias=False), rnn=rnn)
    assert_runs(convert(module, (torch.randn(5, 1, 3),)), module, torch.randn(9, 3, 3))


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
