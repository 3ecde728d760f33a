"""Trains a layer-norm LSTM with `recurra.torch.scan` to take the noise out of a tone, and saves it as a model.

The model streams, so `recurra run denoiser.recurra --input noisy.csv --output clean.csv` takes any length.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import recurra.torch

State = tuple[Tensor, Tensor]


class NormedLstmCell(nn.Module):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.input, self.recurrent = nn.Linear(inputs, 4 * units), nn.Linear(units, 4 * units, bias=False)
        self.gate_norm, self.cell_norm = nn.LayerNorm(4 * units), nn.LayerNorm(units)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state
        i, f, g, o = self.gate_norm(self.input(x) + self.recurrent(h)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * self.cell_norm(c).tanh()
        return h, (h, c)


class Denoiser(nn.Module):
    def __init__(self, units: int = 32) -> None:
        super().__init__()
        self.units, self.cell, self.head = units, NormedLstmCell(1, units), nn.Linear(units, 1)

    def forward(self, x: Tensor) -> Tensor:
        """From `[steps, rows, 1]` to the same shape."""
        zeros = x.new_zeros(x.size(1), self.units)
        ys, _ = recurra.torch.scan(self.cell, x, (zeros, zeros))
        clean: Tensor = self.head(ys)
        return clean


def tones(steps: int, rows: int) -> tuple[Tensor, Tensor]:
    """Tones of random pitch and phase, with noise and without."""
    pitch, phase = 0.05 + 0.15 * torch.rand(rows, 1), 2 * torch.pi * torch.rand(rows, 1)
    clean = torch.sin(torch.arange(steps)[:, None, None] * pitch + phase)
    return clean + 0.4 * torch.randn_like(clean), clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=300)
    parser.add_argument("--folder", type=Path, default=Path(), help="where the model and a noisy tone go")
    args = parser.parse_args()
    torch.manual_seed(0)
    network = Denoiser()
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(args.updates):
        noisy, clean = tones(100, 16)
        optimizer.zero_grad()
        nn.functional.mse_loss(network(noisy), clean).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    noisy, clean = tones(1000, 1)
    before, after = (float((signal.detach() - clean).square().mean()) for signal in (noisy, network(noisy)))
    print(f"mean squared error: {before:.3f} with the noise, and {after:.3f} after the model")
    recurra.torch.convert(network, (tones(20, 2)[0],)).save(args.folder / "denoiser.recurra")
    np.savetxt(args.folder / "noisy.csv", noisy.flatten().numpy())


if __name__ == "__main__":
    main()
