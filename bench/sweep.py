"""Looks for cliffs: sizes that take much longer than the work, or a larger size, explains.

Usage: python bench/sweep.py PROGRAM

It sweeps hidden sizes from 1 to 1,100 and batches from 1 to 70, and prints a Markdown table of the worst on each curve.
"""

import argparse
import json
import math
import statistics
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

CELLS = ["lstm", "gru-lbr", "gru", "rnn-tanh"]
# All small sizes, and then those around multiples of a vector, where padding and strides change.
HIDDEN = sorted({*range(1, 66), *(h + d for h in range(80, 1100, 16) if h < 256 or h % 128 == 0 for d in (0, 1)), 1100})
BATCHES = range(1, 71)

Timer = Callable[[int], float]
Pair = tuple[int, int]


def worst(sizes: Sequence[int], time: Timer, work: Callable[[int], float], rounds: int) -> list[str]:
    """The largest inversion, and the largest rise beyond that of the work."""
    times = {size: min(time(size), time(size)) for size in sizes}

    def largest(pairs: list[Pair], expected: Callable[[int, int], float]) -> str:
        """A machine's speed drifts, so the suspect is timed again, in turns, until one is confirmed."""
        excess = {(a, b): times[a] / times[b] / expected(a, b) for a, b in pairs}
        confirmed = set()
        while (pair := max(excess, key=excess.__getitem__)) not in confirmed:
            confirmed.add(pair)
            excess[pair] = statistics.median(time(pair[0]) / time(pair[1]) for _ in range(rounds)) / expected(*pair)
        return f"{excess[pair]:.2f}, from {min(pair)} to {max(pair)}"

    near = [(small, large) for index, small in enumerate(sizes) for large in sizes[index + 1 : index + 9]]
    steps = [(large, small) for small, large in pairwise(sizes)]
    return [largest(near, lambda small, large: 1), largest(steps, lambda large, small: work(large) / work(small))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--cells", nargs="+", default=CELLS)
    parser.add_argument("--lanes", type=int, default=8, help="the hidden size is padded to these: 16 on AVX-512")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--options", default="", help="for recurra bench, as in --options='--dtype int8 --threads 2'")
    args = parser.parse_args()

    def time(cell: str, hidden: int, batch: int) -> float:
        options = f"--cell {cell} --input-size {hidden} --hidden-size {hidden} --batch {batch} --steps 16 --seconds 0"
        output = subprocess.check_output([args.program, "bench", "--json", *options.split(), *args.options.split()])
        return float(json.loads(output)["min_us"])

    def padded_work(hidden: int) -> float:
        return math.ceil(hidden / int(args.lanes)) * hidden

    print("| Cell | Fixed | Time over that of a larger size | Rise beyond the work's |\n|---|---|---|---|")
    for cell in args.cells:
        for batch in (1, 8):
            cells = worst(HIDDEN, partial(time, cell, batch=batch), padded_work, args.rounds)
            print(f"| {cell} | Batch {batch} | {' | '.join(cells)} |", flush=True)
        for hidden in (16, 256):
            cells = worst(BATCHES, partial(time, cell, hidden), float, args.rounds)
            print(f"| {cell} | Hidden {hidden} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
