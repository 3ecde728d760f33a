"""Seeded modules of PyTorch's usual parts. All of them take `[N, T, F]` or `[T, N, F]`."""

import random

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations

import recurra.torch

WIDTH = 6


class Stack(nn.Module):
    def __init__(self, rng, is_causal):
        super().__init__()
        kind, both = rng.choice(["LSTM", "GRU", "RNN"]), not is_causal
        options = {"num_layers": rng.randint(1, 2), "bias": rng.random() < 0.8, "bidirectional": both}
        options |= {"nonlinearity": "relu"} if kind == "RNN" and rng.random() < 0.5 else {}
        options |= {"proj_size": 3} if kind == "LSTM" and rng.random() < 0.3 else {}
        self.rnn = getattr(rng.choice([nn, recurra.torch]), kind)(WIDTH, 5, batch_first=True, **options)
        self.head = nn.Linear(options.get("proj_size", 5) * (1 + both), WIDTH)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


class Convolution(nn.Module):
    def __init__(self, rng, is_causal):
        super().__init__()
        taps, dilation = rng.randint(2, 4), rng.randint(1, 2)
        self.conv = nn.Conv1d(WIDTH, WIDTH, taps, dilation=dilation, groups=rng.choice([1, 2, WIDTH]))
        self.conv = parametrizations.weight_norm(self.conv) if rng.random() < 0.3 else self.conv
        self.norm, self.past = nn.BatchNorm1d(WIDTH), (taps - 1) * dilation
        self.norm.running_mean.normal_()

    def forward(self, x):
        return self.norm(self.conv(nn.functional.pad(x.transpose(1, 2), (self.past, 0)))).transpose(1, 2)


class Dense(nn.Module):
    def __init__(self, rng, is_causal):
        super().__init__()
        activation = rng.choice([nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, nn.PReLU, nn.ELU])()
        self.layers = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), activation, nn.Dropout(0.5))

    def forward(self, x):
        return x + self.layers(x)


class Attention(nn.Module):
    def __init__(self, rng, is_causal):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return torch.softmax(self.query(x) @ x.transpose(1, 2) / x.size(2) ** 0.5, -1) @ x


class Memory(nn.Module):
    """A GRU that goes on from its last call, and so takes one row."""

    def __init__(self, rng):
        super().__init__()
        self.rnn, self.in_place = nn.GRU(WIDTH, WIDTH, batch_first=True), rng.random() < 0.5
        self.register_buffer("h", torch.randn(1, 1, WIDTH))

    def forward(self, x):
        y, h = self.rnn(x, self.h)
        if self.in_place:
            self.h[:] = h
        else:
            self.h = h
        return y


class Random(nn.Module):
    def __init__(self, seed):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        self.is_causal, self.batch_first = rng.random() < 0.7, rng.random() < 0.5
        self.has_state, self.gives_last = self.is_causal and rng.random() < 0.4, rng.random() < 0.25
        kinds = [Stack, Convolution, Dense] + [Attention] * (not self.is_causal)
        blocks = [kind(rng, self.is_causal) for kind in [Stack, *rng.choices(kinds, k=rng.randint(0, 2))]]
        blocks = [Dense(rng, True), Memory(rng)] + blocks * rng.randint(0, 1) if self.has_state else blocks
        rng.shuffle(blocks)
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x: Tensor) -> Tensor:
        y = self.blocks(x if self.batch_first else x.transpose(0, 1))
        if self.gives_last:
            return y[:, -1]
        return y if self.batch_first else y.transpose(0, 1)

    def input(self, steps, rows):
        return torch.randn(rows, steps, WIDTH) if self.batch_first else torch.randn(steps, rows, WIDTH)
