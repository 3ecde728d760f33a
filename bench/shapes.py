"""The layer shapes that the benchmarks share, from shapes.tsv."""

import csv
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Shape:
    """A stack, and the size of a call."""

    name: str
    group: str
    cell: str
    input: int
    hidden: int
    layers: int
    dirs: int
    batch: int
    steps: int

    @property
    def torch_class(self) -> str | None:
        """The name of its layer in `torch.nn`, if that has its cell."""
        return {"lstm": "LSTM", "gru-lbr": "GRU", "rnn-tanh": "RNN"}.get(self.cell)


def read() -> list[Shape]:
    """Every shape, in the file's order."""
    with Path(__file__).with_name("shapes.tsv").open(newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return [Shape(name, group, cell, *map(int, sizes)) for name, group, cell, *sizes, _ in rows]
