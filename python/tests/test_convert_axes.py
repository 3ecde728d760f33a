"""The axes that stay open in converted loops, branches and packed sequences."""

from typing import Optional

import numpy as np
import pytest
import torch
from converting import Of, assert_near, assert_runs, assert_streams, reloaded
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import recurra
import recurra.torch
from recurra.torch import ConversionError, convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*trace.*")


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
    with pytest.raises(ValueError, match="test_convert_axes.py takes another path"):
        model.run(np.zeros((500, 1, 3)))


class Branch(nn.Module):
    def forward(self, x):
        assert not x.isnan().any()
        return x.tanh() if x.max() < 50 else -x


def test_a_branch_on_values_is_kept_or_refused():
    assert_runs(convert(Branch(), (torch.randn(4),)), Branch(), torch.randn(4), 1000 * torch.rand(4))
    with pytest.raises(ConversionError, match=r"line \d+ of test_convert_axes.py reads a tensor's values"):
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
