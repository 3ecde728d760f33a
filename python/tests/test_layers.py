"""The layers' results and gradients, against PyTorch's."""

import copy
import random

import pytest
import torch
from support import KINDS, Forecaster, assert_alike, assert_close, delays, flat, pair, results_and_gradients
from torch.nn.utils.rnn import pack_padded_sequence

import recurra.torch

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.mark.parametrize("seed", range(240))
def test_outputs_and_all_gradients_over_random_options(seed):
    choose, kind = random.Random(seed).choice, KINDS[seed % 3]
    width, hidden, layers, directions = choose([1, 5, 32]), choose([2, 16, 17, 70]), choose([1, 2, 3]), choose([1, 2])
    options = {
        "bias": choose([True, True, False]),
        "batch_first": choose([True, False]),
        "bidirectional": directions > 1,
    }
    if kind == "LSTM":
        options["proj_size"] = choose([0, 0, hidden // 2])
    if kind == "RNN":
        options["nonlinearity"] = choose(["tanh", "relu"])
    theirs, ours = pair(kind, width, hidden, layers, **options)
    ours.train(choose([True, False]))
    torch.set_num_threads(choose([1, 2, 3]))

    form, steps, rows = (
        choose(["dense", "strided", "unbatched", "packed", "sorted"]),
        choose([1, 7, 30]),
        choose([1, 3, 26]),
    )
    batch = [] if form == "unbatched" else [rows]
    tokens = [*batch, steps] if options["batch_first"] else [steps, *batch]
    input = leaf = torch.randn(*tokens, width, requires_grad=True)
    if form == "strided":
        leaf = torch.randn(width, *tokens, 2, requires_grad=True)
        input = leaf[..., 1].movedim(0, -1)
    if form in ("packed", "sorted"):
        lengths = [choose(range(steps)) + 1 for _ in range(rows)]
        lengths = sorted(lengths, reverse=True) if form == "sorted" else lengths
        input = pack_padded_sequence(leaf, lengths, options["batch_first"], enforce_sorted=form == "sorted")
    sizes = [options["proj_size"] or hidden, hidden] if kind == "LSTM" else [hidden]
    states = choose([[], [torch.randn(layers * directions, *batch, size, requires_grad=True) for size in sizes]])
    hx = None if not states else tuple(states) if kind == "LSTM" else states[0]

    assert_alike(theirs, ours, input, hx, [leaf, *states])
    with choose([torch.no_grad, torch.inference_mode])():
        found, expected = ours(input, hx), theirs(input, hx)
    assert_close(flat(found), flat(expected), 2e-5)
    if form in ("packed", "sorted"):
        torch.testing.assert_close(found[0][1:], expected[0][1:])


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_the_same_parameters(kind):
    def build(package):
        torch.manual_seed(3)
        return getattr(package, kind)(4, 6, 2, bidirectional=True)

    theirs, ours = build(torch.nn), build(recurra.torch)
    assert isinstance(ours, type(theirs)) and repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.parameters(), theirs.parameters(), 0)


@pytest.mark.parametrize("kind", KINDS)
def test_training_reaches_the_same_loss(kind):
    def train(model):
        optimiser, losses = torch.optim.Adam(model.parameters(), 0.01), []
        for step in range(300):
            x, y = delays(16, step)
            loss = torch.nn.functional.mse_loss(model(x), y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    model = Forecaster(kind, num_layers=2)
    found, expected = train(recurra.torch.accelerate(copy.deepcopy(model))), train(model)
    assert found[-1] < found[0] / 50
    assert found == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("used", range(3))
def test_one_result_alone_and_frozen_parameters(used):
    theirs, ours = pair("LSTM", 3, 9, 2)
    x = torch.randn(5, 2, 3)
    for layer in (theirs, ours):
        layer.weight_hh_l0.requires_grad_(False)
        flat(layer(x))[used].sum().backward()
    assert ours.weight_hh_l0.grad is None
    assert_close(*([p.grad for p in layer.parameters() if p.requires_grad] for layer in (ours, theirs)))

    x.requires_grad_()
    assert_close(*(torch.autograd.grad(layer.requires_grad_(False)(x)[0].sum(), x) for layer in (ours, theirs)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_of_steps_whose_outputs_are_changed_in_place(kind):
    def unroll(layer):
        output, state = torch.ones(1, 2, 6), None
        for _ in range(9):
            output, state = layer(output, state)
            output = output.mul_(2) if isinstance(layer, getattr(recurra.torch, kind)) else output * 2
        return results_and_gradients((output, state), layer.parameters())

    theirs, ours = pair(kind, 6, 6)
    assert_close(unroll(ours), unroll(theirs))


def test_an_empty_batch_has_zero_gradients():
    layer = recurra.torch.GRU(3, 4)
    output, h_n = layer(torch.zeros(5, 0, 3))
    assert (output.shape, h_n.shape) == ((5, 0, 4), (1, 0, 4))
    output.sum().backward()
    assert not any(parameter.grad.any() for parameter in layer.parameters())


@pytest.mark.parametrize("rate", [0.25, 1.0])
def test_dropout_acts_between_layers_in_training(rate):
    # With these weights the output is the mask.
    layer, x = recurra.torch.RNN(64, 64, 2, "relu", bias=False, dropout=rate), torch.ones(20, 8, 64, requires_grad=True)
    layer.load_state_dict({name: torch.eye(64) * ("_ih" in name) for name in layer.state_dict()})
    torch.manual_seed(5)
    mask = layer(x)[0]
    assert (mask == 0).float().mean() == pytest.approx(rate, abs=0.02)
    assert_close([mask[mask != 0] * (1 - rate)], [torch.ones_like(mask[mask != 0])])
    assert_close(torch.autograd.grad(mask.sum(), x), [mask])

    assert rate == 1 or not torch.equal(layer(x)[0], mask)
    torch.manual_seed(5)
    with torch.no_grad():
        assert torch.equal(layer(x)[0], mask)
    assert torch.equal(layer.eval()(x)[0], x)


@pytest.mark.parametrize("kind", KINDS)
def test_bf16_parameters(kind):
    theirs, ours = pair(kind, 8, 24, 2, dtype=torch.bfloat16)
    x = torch.randn(9, 4, 8, dtype=torch.bfloat16, requires_grad=True)
    found = results_and_gradients(ours(x), [x, *ours.parameters()])
    expected = results_and_gradients(theirs.float()(x.float()), [x, *theirs.parameters()])
    assert_close(found, [tensor.bfloat16() for tensor in expected], 0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_autocast(kind):
    theirs, ours = pair(kind, 8, 24, 2)
    x = torch.randn(9, 4, 8, requires_grad=True)
    with torch.autocast("cpu"):
        found = ours(x)
        assert ours(x.bfloat16(), found[1])[0].dtype == found[0].dtype
    assert {result.dtype for result in flat(found)} == {torch.float32 if kind == "GRU" else torch.bfloat16}
    found = [tensor.float() for tensor in results_and_gradients(found, [x, *ours.parameters()])]
    expected = results_and_gradients(theirs(x), [x, *theirs.parameters()])
    assert_close(found, expected, 0.03)
    assert (found[0] - expected[0]).abs().max() > 1e-4
    assert_alike(theirs, ours, x)


@pytest.mark.parametrize(("kind", "options"), [("GRU", {}), ("RNN", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2})])
def test_autocast_gives_pytorchs_types(kind, options):
    for dtype in (torch.float32, torch.bfloat16):
        x = pack_padded_sequence(torch.randn(6, 2, 3, dtype=dtype), [6, 3])
        with torch.autocast("cpu"):
            expected, found = ([result.dtype for result in flat(layer(x))] for layer in pair(kind, 3, 4, **options))
        assert found == expected


def test_bad_arguments_name_their_fault():
    layer, x, state = recurra.torch.LSTM(3, 4), torch.zeros(5, 2, 3), torch.zeros(1, 2, 4)
    packed = pack_padded_sequence(x, [5, 2])
    flags = torch.zeros(5, 2, dtype=torch.bool)
    for error, words, call in [
        (ValueError, r"\[T, N, 3\].*\[5, 2, 2\]", lambda: layer(x[..., :2])),
        (ValueError, r"\[T, N, 3\]", lambda: layer(x[None])),
        (ValueError, r"\[T, N, 3\]", lambda: layer(x[0, 0])),
        (ValueError, r"c_0.*\[1, 2, 4\].*\[2, 1, 4\]", lambda: layer(x, (state, state.transpose(0, 1)))),
        (ValueError, "unbatched", lambda: layer(x[:, 0], (state, state))),
        (ValueError, r"resets.*\[5, 2\]", lambda: layer(x, resets=flags.T)),
        (ValueError, "lengths", lambda: layer(packed, resets=pack_padded_sequence(flags, [4, 3]))),
        (TypeError, "PackedSequence", lambda: layer(packed, resets=flags)),
        (TypeError, "pair", lambda: layer(x, state)),
        (TypeError, "ndarray", lambda: layer(x.numpy())),
        (TypeError, "int64", lambda: layer(x.long())),
        (TypeError, "bfloat16", lambda: layer(x.bfloat16())),
    ]:
        with pytest.raises(error, match=words):
            call()
