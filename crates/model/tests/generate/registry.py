"""Collects builders of cases for operators, and writes seeded rounds of each."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from archive import save
from graph import Graph

# It is given the operator's name, and returns the graph's outputs.
Builder = Callable[[Graph, str], str | list[str]]
CASES: dict[str, tuple[Builder, int, int]] = {}


def case(names: str, since: int = 9, weight: int = 1) -> Callable[[Builder], Builder]:
    """Registers a builder for some operators. One of more `weight` has that many times the cases."""

    def register(build: Builder) -> Builder:
        CASES.update({name: (build, since, weight) for name in names.split()})
        return build

    return register


def unary(names: str, since: int = 9, low: int = -2, high: int = 2, **choices: Sequence[object]) -> None:
    @case(names, since)
    def build(g: Graph, name: str) -> str:
        attributes = {key: g.pick(None, *values) for key, values in choices.items()}
        return g.node(name, g.floats(g.shape(), low=low, high=high), **attributes)


def write(archive: str, rounds: int = 4) -> None:
    """The last case of each round of four is an empty one, where ONNX Runtime takes that."""
    cases = {}
    for name, (build, since, weight) in CASES.items():
        for index in range(rounds * weight):
            for is_empty in [True, False][index % 4 != 3 :]:
                g = Graph(np.random.default_rng([zlib.crc32(name.encode()), index]), is_empty)
                g.since(since)
                try:
                    cases[f"{name}-{index}"] = g.answer(build(g, name))
                    break
                except Exception:
                    if not is_empty:
                        raise
    save(archive, cases)
