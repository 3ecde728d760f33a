"""The cells, and the layers' calls of a few tokens, which read the parameters where they lie."""

import copy
import pickle
import random

import pytest
import torch
from support import KINDS, assert_close, flat, pair, results_and_gradients
from torch import nn

import recurra.torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def listed(state):
    return list(state) if isinstance(state, tuple) else [state]


def is_short(tensor):
    node = tensor.grad_fn
    return any(type(own).__name__ == "ShortBackward" for own in [node, node.next_functions[0][0]])


def unrolled(cell, xs, state=None):
    for x in xs:
        state = cell(x, state)
    return listed(state)


def gradients(results, leaves, **options):
    return torch.autograd.grad(sum(own.sin().sum() for own in results), leaves, **options)


@pytest.mark.parametrize("seed", range(60))
def test_a_cell_has_pytorchs_results_and_gradients(seed):
    choose, kind = random.Random(seed).choice, KINDS[seed % 3]
    width, hidden, batch = choose([1, 15, 64, 200]), choose([1, 16, 17, 70, 260]), choose([[], [1], [3], [5], [64]])
    options = {"bias": choose([True, False])} | ({"nonlinearity": choose(["tanh", "relu"])} if kind == "RNN" else {})
    theirs, ours = pair(f"{kind}Cell", width, hidden, **options)
    torch.set_num_threads(choose([1, 2, 3]))
    leaf = torch.randn(*batch, 3, width, requires_grad=True)
    states = choose([[], [torch.randn(*batch, hidden, requires_grad=True) for _ in range(1 + (kind == "LSTM"))]])
    hx = None if not states else tuple(states) if kind == "LSTM" else states[0]

    found, expected = (unrolled(cell, leaf.unbind(-2), hx) for cell in (ours, theirs))
    assert is_short(found[0])
    assert_close(found, expected)
    assert_close(
        *(gradients(own, [leaf, *states, *cell.parameters()]) for own, cell in [(found, ours), (expected, theirs)])
    )
    with choose([torch.no_grad, torch.inference_mode])():
        assert_close(unrolled(ours, leaf.unbind(-2), hx), expected)


@pytest.mark.parametrize("seed", range(45))
def test_a_short_call_of_a_layer_agrees_with_a_packed_one(seed, monkeypatch):
    choose, kind = random.Random(seed).choice, KINDS[seed % 3]
    (steps, rows), layers, batch_first = (
        choose([(1, 1), (1, 40), (3, 5), (16, 1)]),
        choose([1, 3]),
        choose([True, False]),
    )
    layer = getattr(recurra.torch, kind)(7, 19, layers, bias=choose([True, False]), batch_first=batch_first)
    tokens = (rows, steps) if batch_first else (steps, rows)
    x, resets = torch.randn(*tokens, 7, requires_grad=True), choose([None, (torch.rand(*tokens, 1) < 0.4).float()])
    states = [torch.randn(layers, rows, 19, requires_grad=True) for _ in range(1 + (kind == "LSTM"))]
    hx, leaves = tuple(states) if kind == "LSTM" else states[0], [x, *states, *layer.parameters()]

    found = layer(x, hx, resets)
    second = gradients(gradients(flat(found), leaves, create_graph=True), leaves, retain_graph=True)
    monkeypatch.setattr("recurra.torch._dispatch.MOST_TOKENS", 0)
    expected = layer(x, hx, resets)
    assert is_short(found[0]) and not is_short(expected[0]) and found[0].stride() == expected[0].stride()
    assert_close(results_and_gradients(found, leaves), results_and_gradients(expected, leaves))
    monkeypatch.setattr("recurra.torch._dispatch.mode_obstacle", lambda: "a test")
    assert_close(second, gradients(gradients(flat(layer(x, hx, resets)), leaves, create_graph=True), leaves), 1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cell_sees_every_change_of_its_weights(kind):
    (theirs, ours), xs = pair(f"{kind}Cell", 3, 5), torch.randn(2, 4, 3)
    for cell in theirs, ours:
        unrolled(cell, xs)
        cell.weight_hh.data.numpy()[0] += 1
        cell.weight_ih = nn.Parameter(cell.weight_ih.detach().t().contiguous().t() * 2)
        nn.utils.parametrizations.weight_norm(cell, "weight_hh")
    assert_close(unrolled(ours, xs), unrolled(theirs, xs))
    assert is_short(unrolled(ours, xs)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_cell_declines_is_pytorchs(kind):
    (theirs, ours), xs = pair(f"{kind}Cell", 3, 5), torch.randn(2, 4, 3)
    for bad in torch.zeros(4, 2), torch.zeros(1, 4, 3), torch.zeros(4, 3).long():
        with pytest.raises((RuntimeError, ValueError)):
            ours(bad)
    with pytest.raises(RuntimeError):
        ours(xs[0], theirs(torch.zeros(2, 3)))
    for other in torch.randn(2, 100, 3), torch.zeros(2, 0, 3):
        assert_close(unrolled(ours, other), unrolled(theirs, other), 0)
    with torch.autocast("cpu"):
        assert_close(unrolled(ours, xs), unrolled(theirs, xs), 0)
    assert_close(unrolled(torch.jit.script(ours), xs), unrolled(theirs, xs))
    assert_close(unrolled(torch.compile(ours, backend="eager", fullgraph=True), xs), unrolled(theirs, xs))
    assert_close(unrolled(ours.double(), xs.double()), unrolled(theirs.double(), xs.double()), 0)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LSTMCell(3, 5), nn.GRUCell(5, 2)

    def forward(self, x):
        return self.second(self.first(x)[0])


def test_accelerate_swaps_cells_and_they_still_trace_scan_and_convert():
    model, x = Decoder(), torch.randn(4, 3)
    expected = model(x)
    recurra.torch.accelerate(model)
    assert type(model.first) is recurra.torch.LSTMCell
    for same in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), torch.fx.symbolic_trace(model):
        assert is_short(same(x))
        assert_close([same(x)], [expected])
    for _ in range(3):
        ys, _ = recurra.torch.scan(lambda x, h: (model(x), h), x.expand(3, 4, 3), x, strict=True)
        assert_close([ys[2]], [expected])
    assert_close([torch.from_numpy(recurra.torch.convert(model, (x,)).run({"x": x.numpy()})["output"])], [expected])
    assert type(recurra.torch.restore(model).second) is nn.GRUCell


def test_large_gradients_that_are_kept_share_no_memory():
    (theirs, ours), xs = pair("GRUCell", 160, 160), torch.randn(6, 3, 1, 160)
    found, expected = ([gradients(unrolled(cell, x), list(cell.parameters())) for x in xs] for cell in (ours, theirs))
    for own, other in zip(found, expected):
        assert_close(own, other)
