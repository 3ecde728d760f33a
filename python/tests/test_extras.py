"""Resets and AUGRU, which PyTorch lacks, against loops of its operators."""

import pytest
import torch
from support import KINDS, assert_close, flat, pair, results_and_gradients
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra.torch

pytestmark = pytest.mark.usefixtures("either_path")


@pytest.mark.parametrize("kind", KINDS)
def test_a_reset_zeroes_the_state_before_its_token(kind):
    theirs, ours = pair(kind, 3, 10, 2, batch_first=True)
    x, resets = torch.randn(4, 9, 3, requires_grad=True), torch.rand(4, 9) < 0.3
    outputs, states = [], [torch.randn(2, 4, 10) for _ in range(2 if kind == "LSTM" else 1)]
    found = ours(x, states if kind == "LSTM" else states[0], resets=resets)
    for step in range(9):
        states = [state * ~resets[:, step, None] for state in states]
        output, *states = flat(theirs(x[:, step, None], states if kind == "LSTM" else states[0]))
        outputs.append(output)
    resets.zero_()
    expected = results_and_gradients((torch.cat(outputs, 1), tuple(states)), [x, *theirs.parameters()])
    assert_close(results_and_gradients(found, [x, *ours.parameters()]), expected)


def test_augru_follows_its_equations():
    layer = recurra.torch.AUGRU(3, 10)
    x, attention, h_0 = (torch.rand(shape, requires_grad=True) for shape in [(7, 4, 3), (7, 4, 1), (1, 4, 10)])
    outputs, h = [], h_0[0]
    for token, score in zip(x, attention):
        xr, xz, xn = torch.nn.functional.linear(token, layer.weight_ih_l0, layer.bias_ih_l0).chunk(3, 1)
        hr, hz, hn = torch.nn.functional.linear(h, layer.weight_hh_l0, layer.bias_hh_l0).chunk(3, 1)
        z = (1 - score) * torch.sigmoid(xz + hz)
        h = z * h + (1 - z) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
        outputs.append(h)
    leaves = [x, attention, h_0, *layer.parameters()]
    expected = results_and_gradients((torch.stack(outputs), h[None]), leaves)
    assert_close(results_and_gradients(layer(x, attention, h_0), leaves), expected)


def test_packed_rows_are_as_they_are_alone():
    layer, lengths = recurra.torch.AUGRU(3, 10, 2, bidirectional=True), [4, 7, 2]
    arrays = torch.randn(7, 3, 3), torch.rand(7, 3), torch.rand(7, 3) < 0.3
    x, attention, resets = (pack_padded_sequence(array, lengths, enforce_sorted=False) for array in arrays)
    output, h_n = layer(x, attention, resets=resets)
    for row, length in enumerate(lengths):
        x, attention, resets = (array[:length, row] for array in arrays)
        assert_close([pad_packed_sequence(output)[0][:length, row], h_n[:, row]], layer(x, attention, resets=resets), 0)


@pytest.mark.parametrize("kind", [*KINDS, "AUGRU"])
@pytest.mark.parametrize("form", ["batch first", "packed", "unbatched"])
def test_pytorchs_operators_give_the_same_in_f64(kind, form):
    layer = getattr(recurra.torch, kind)(3, 6, 2, batch_first=True, bidirectional=True)
    arrays, results = [torch.randn(3, 7, 3), torch.rand(3, 7), (torch.rand(3, 7) < 0.3).float()], []
    for dtype in torch.float32, torch.float64:
        x, attention, resets = (
            pack_padded_sequence(own, [4, 7, 2], True, False)
            if form == "packed"
            else own[0]
            if form == "unbatched"
            else own
            for own in (array.to(dtype) for array in arrays)
        )
        found = layer.to(dtype)(x, *[attention][: kind == "AUGRU"], resets=resets)
        results.append([own.float() for own in results_and_gradients(found, layer.parameters())])
    assert_close(*results)


def test_resets_can_be_exported():
    layer, x, resets = recurra.torch.LSTM(3, 6, proj_size=2), torch.randn(5, 2, 3), torch.rand(5, 2) < 0.3
    program = torch.export.export(layer, (x,), {"resets": ~resets})
    assert_close(flat(program.module()(x, resets=resets)), flat(layer(x, resets=resets)))
