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


def read(only: list[str] | None = None) -> list[Shape]:
    """The shapes in the file's order: all, or those of some names and groups."""
    with Path(__file__).with_name("shapes.tsv").open(newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    shapes = [Shape(name, group, cell, *map(int, sizes)) for name, group, cell, *sizes, _ in rows]
    if unknown := set(only or []) - {word for shape in shapes for word in (shape.name, shape.group)}:
        raise SystemExit(f"no such case or group: {', '.join(sorted(unknown))}")
    return [shape for shape in shapes if not only or shape.name in only or shape.group in only]
