"""Converted modules that keep a state between calls."""

import numpy as np
import pytest
import torch
from converting import Of, Policy, assert_calls, assert_near, assert_streams, count, reloaded, shapes
from torch import nn

import recurra
import recurra.torch
from recurra.torch import ConversionError, convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*trace.*")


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
