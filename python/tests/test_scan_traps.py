"""Cells that a trace of one step could get wrong, against the plain loop."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from support import assert_close
from torch import nn

import recurra.torch
from recurra.torch import ScanError, scan


def loop(cell, xs, state):
    ys = []
    for x in xs:
        y, state = cell(x, state)
        ys.append(y)
    return torch.stack(ys) if isinstance(y, torch.Tensor) else tuple(map(torch.stack, zip(*ys))), state


def assert_same_gradients(cell, leaves, loss=lambda ys, h: ys.sin().sum()):
    """The later calls take the program that the first ones found."""
    xs, h = torch.randn(6, 2, 4), torch.zeros(2, 4)
    expected = torch.autograd.grad(loss(*loop(cell, xs, h)), leaves, allow_unused=True)
    for _ in range(3):
        found = torch.autograd.grad(loss(*scan(cell, xs, h, strict=True)), leaves, allow_unused=True)
        assert [own is None for own in found] == [own is None for own in expected]
        assert_close(*([own for own in all if own is not None] for all in (found, expected)))


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.1, 0.1)


def test_a_custom_gradient_is_kept_when_it_is_switched_on_and_when_it_is_of_a_weight():
    weight = torch.randn(4, 4, requires_grad=True)
    for of_state, of_weight in (False, False), (True, False), (False, True), (False, False):

        def cell(x, h, of_state=of_state, of_weight=of_weight):
            h = (x + h @ (Clipped.apply(weight) if of_weight else weight * 1)).tanh()
            return [Clipped.apply(h) if of_state else h * 1] * 2

        assert_same_gradients(cell, [weight])


@pytest.mark.filterwarnings("ignore:Input #0 requires gradient")
def test_a_result_that_the_loss_ignores_has_no_gradient():
    weight, gain = torch.randn(4, 4, requires_grad=True), torch.ones(4, requires_grad=True)

    def cell(x, h):
        h = (x + h @ weight).tanh()
        return (h, (gain * (h - h)).sqrt()), h

    assert_same_gradients(cell, [weight, gain], lambda ys, h: ys[0].sum())
    assert_same_gradients(cell, [weight, gain], lambda ys, h: h.sum())
    assert torch.autograd.gradcheck(
        lambda h: scan(lambda x, h: (x * h, h + x), torch.ones(3, 2), h, strict=True),
        torch.ones(2, requires_grad=True),
        eps=0.125,
        check_batched_grad=False,
    )


def test_maxout_and_winners():
    weight = torch.randn(4, 12, requires_grad=True)

    def cell(x, h):
        h = (x + (h @ weight).view(2, 4, 3).max(2)[0] - (h + x).min(1, keepdim=True)[0]).tanh()
        return h * torch.zeros_like(h).scatter(1, h.argmax(1, keepdim=True), 1.0), h

    assert_same_gradients(cell, [weight])


@pytest.mark.filterwarnings("ignore:`scan` runs")
def test_lengths_hold_a_state_that_is_updated_in_place_or_reordered():
    def listed(x, state):
        state[0] = state[0] + x
        return x, state

    def keyed(x, state):
        return x, {"sum": state["sum"].add_(x), "kept": state["kept"]}

    xs, h, options = torch.ones(6, 2), torch.zeros(2), {"lengths": [6, 2], "reverse": True}
    assert scan(listed, xs, [h], **options)[1][0].tolist() == [6, 2]
    last = scan(keyed, xs, {"kept": h + 9, "sum": h}, **options)[1]
    assert (last["sum"].tolist(), last["kept"].tolist()) == ([6, 2], [9, 9])

    @dataclass
    class State:
        h: torch.Tensor

    with pytest.raises(TypeError, match="found State"):
        scan(lambda x, state: (x, state), xs, State(h), **options)


def test_large_integers_and_an_inner_autocast_are_not_compiled():
    def same(pair, h):
        return h, h + (pair[0] == pair[1])

    def cast(x, h):
        with torch.autocast("cpu", enabled=is_enabled):
            return x, h + (x @ x).float()

    ids, xs, is_enabled = torch.arange(5)[:, None], torch.randn(5, 2, 2), False
    for _ in range(3):
        scan(same, (ids, ids + 1), torch.zeros(1), strict=True)
        scan(cast, xs, xs[0], strict=True)
    is_enabled = True
    for arguments in (same, (ids + 2**24, ids + 2**24 + 1), torch.zeros(1)), (cast, xs, xs[0]):
        with pytest.raises(ScanError):
            scan(*arguments, strict=True)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.squash = nn.LazyLinear(4), nn.Tanh()

    def forward(self, x, h):
        h = self.squash(self.dense(x) + h)
        return h, h


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        return x.tanh()


@pytest.mark.filterwarnings("ignore:`scan` runs")
def test_a_lazy_cell_and_what_is_put_in_its_way_later():
    cell, xs, h, calls = Cell(), torch.randn(6, 2, 3), torch.zeros(2, 4), []
    for _ in range(4):
        assert_close(scan(cell, xs, h), loop(cell, xs, h))
    with nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        scan(cell, xs, h)
    for _ in range(3):
        scan(cell, xs, h)
    cell.squash = Probe()
    scan(cell, xs, h)
    assert (len(calls), len(cell.squash.seen)) == (18, 6)


def test_threads_leave_the_settings_of_the_process_as_they_were():
    def cell(x, h):
        total = x * 2
        total += h
        return total, total

    before = sys.stdout, torch.backends.mkldnn.enabled
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: scan(cell, torch.ones(3, rows), torch.ones(rows), strict=True), range(1, 100)))
    assert (sys.stdout, torch.backends.mkldnn.enabled) == before


def test_subclasses_of_cells_and_frozen_cells():
    class Counting(nn.GRUCell):
        _step = 0

    class Selfish(nn.GRUCell):
        def forward(self, x, h=None):
            return super(self.__class__, self).forward(x, h)

    with pytest.warns(UserWarning, match="`1` passes its own type"):
        cells = recurra.torch.accelerate(nn.ModuleList([Counting(3, 4), Selfish(3, 4)]).requires_grad_(False))
    buffer, h = torch.zeros(2, 3), torch.zeros(2, 4, requires_grad=True)
    state = h
    for cell in [*cells, *cells]:
        state = cell(buffer.normal_(), state)
    assert torch.autograd.grad(state.sum(), h)[0].any()
