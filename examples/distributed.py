"""Trains a forecaster on several processes, each of which takes its share of every batch.

On one machine:     torchrun --standalone --nproc-per-node 2 examples/distributed.py
On each of several: torchrun --nnodes 4 --nproc-per-node 1 --rdzv-backend c10d --rdzv-endpoint HOST:PORT ...

torchrun gives each process one thread, unless OMP_NUM_THREADS says otherwise.
"""

import argparse

import torch
from torch import Tensor, distributed, nn

import recurra.torch

ROWS, STEPS = 48, 50


class Forecaster(nn.Module):
    """Gives the next sample of a signal, at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = recurra.torch.LSTM(1, 32, batch_first=True)
        self.head = nn.Linear(32, 1)

    def forward(self, signal: Tensor) -> Tensor:
        prediction: Tensor = self.head(self.lstm(signal)[0])
        return prediction


def waves(seed: int) -> Tensor:
    """A batch of sines, [ROWS, STEPS + 1, 1], which is the same in every process."""
    frequency, phase = torch.rand(2, ROWS, 1, 1, generator=torch.Generator().manual_seed(seed))
    return torch.sin((0.1 + 0.5 * frequency) * torch.arange(STEPS + 1)[:, None] + 2 * torch.pi * phase)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=300, help="steps of the optimiser")
    parser.add_argument("--output", help="a file for the state dict")
    arguments = parser.parse_args()

    distributed.init_process_group("gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()
    if ROWS % processes:
        parser.error(f"the number of processes must divide {ROWS}, as their gradients are averaged")
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Forecaster())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    for step in range(arguments.steps):
        batch = waves(step)[rank::processes]
        loss = nn.functional.mse_loss(model(batch[:, :-1]), batch[:, 1:])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        if rank == 0 and step % 25 == 0:
            print(f"step {step}: loss {loss.item():.5f}")
    if rank == 0 and arguments.output:
        torch.save(model.module.state_dict(), arguments.output)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
