"""Seeded cells of random wiring: states that feed, delay, copy or ignore one another."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close
from test_scan import leaves, loop, strict, with_gradients
from torch import nn

import recurra.torch

# Each takes the cell and two values of `[rows, units]`, and gives a third.
STEPS = [
    lambda own, a, b: a @ own.square,
    lambda own, a, b: (own.square @ a.t()).t(),
    lambda own, a, b: F.linear(torch.cat([a, b], 1), own.wide, own.gain),
    lambda own, a, b: torch.mul(*(a @ own.wide).tanh().chunk(2, 1)),
    lambda own, a, b: torch.einsum("bgi,gij->bgj", a.reshape(-1, *own.blocks.shape[:2]), own.blocks).flatten(1),
    lambda own, a, b: a.sigmoid() * b,
    lambda own, a, b: a * own.gain - b.mean(1, keepdim=True),
    lambda own, a, b: F.layer_norm(a, own.gain.shape, own.gain, own.gain, 1.0),
    lambda own, a, b: torch.cat([a[:, :1], b[:, 1:]], 1).softmax(1),
    lambda own, a, b: 0.5 * a.detach() + F.silu(b),
    lambda own, a, b: a[:, -1:].expand_as(a),
]


class RandomCell(nn.Module):
    def __init__(self, rng):
        super().__init__()
        groups, size, self.states = rng.choice([1, 2, 3]), rng.choice([2, 5, 16, 43]), rng.randint(1, 3)
        self.units = units = groups * size
        shapes = [(units, units), (units, 2 * units), (groups, size, size), (units,)]
        self.square, self.wide, self.blocks, self.gain = (nn.Parameter(torch.randn(own) / units**0.5) for own in shapes)
        counts = range(1 + self.states, 1 + self.states + rng.randint(1, 6))
        self.steps = [(rng.choice(STEPS), rng.randrange(count), rng.randrange(count)) for count in counts]
        self.results = [rng.randrange(counts.stop) for _ in range(1 + self.states)]

    def forward(self, x, state):
        values = [x, *state]
        for step, first, second in self.steps:
            values.append(step(self, values[first], values[second]))
        y, *state = (values[index] if index == 1 else (0.6 * values[index]).tanh() for index in self.results)
        return y, tuple(state)


class Network(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, xs):
        return strict(self.cell, xs, (xs.new_zeros(xs.size(1), self.cell.units),) * self.cell.states)[0]


@pytest.mark.parametrize("seed", range(150))
def test_random_cells(seed):
    rng = random.Random(seed)
    torch.set_num_threads(rng.choice([1, 3]))
    cell, rows, reverse = RandomCell(rng), rng.choice([1, 3, 20]), rng.random() < 0.3
    xs = torch.randn(rng.choice([2, 9, 40]), rows, cell.units, requires_grad=True)
    state = tuple(torch.randn(rows, cell.units, requires_grad=True) for _ in range(cell.states))
    inputs = [xs, *state, *cell.parameters()]
    ys, last = loop(cell, xs.flip(0) if reverse else xs, state)
    expected = with_gradients((ys.flip(0) if reverse else ys, last), inputs)
    for found, wanted in zip(with_gradients(strict(cell, xs, state, reverse=reverse), inputs), expected, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-3 * max(float(wanted.detach().abs().max()), 0.1))


def test_a_converted_loop_whose_states_only_delay_one_another():
    class Delays(nn.Module):
        states, units = 2, 8

        def forward(self, x, state):
            new = (0.5 * x).tanh()
            return new * state[0] + state[1], (new, new * state[0])

    network, xs = Network(Delays()), torch.randn(30, 3, 8)
    model, expected = recurra.torch.convert(network, (xs[:5, :2],)), leaves(network(xs))
    assert_close([torch.from_numpy(model.run(xs.numpy())["output"])], expected)
    stream = model.stream(3)
    assert_close([torch.from_numpy(np.concatenate([stream.process(own.numpy()) for own in xs.split(7)]))], expected)
