"""Works out the least time that each shape could take on one core, from that core's measured rates.

Usage: python bench/floors.py --peak 102 --cache 32:175 512:105 32768:78 --latency 50

A shape takes the longest of: its multiply-adds at the peak; reading its weights from the smallest cache that holds them, at
every step, after the input's product if that can be done ahead; and a chain of dependent steps.
"""

import argparse

import shapes

GATES = {"lstm": 4, "rnn-tanh": 1}


def floor(shape: shapes.Shape, peak: float, caches: list[list[float]], latency: float) -> tuple[float, str]:
    """Microseconds, and what bounds them."""
    columns, passes = GATES.get(shape.cell, 3) * shape.hidden, 3 if shape.group == "train" else 1
    inputs = columns * shape.dirs * (shape.input + (shape.layers - 1) * shape.dirs * shape.hidden)
    slots, recurrent = shape.layers * shape.dirs, columns * shape.hidden

    def multiplying(weights: int) -> float:
        return 2 * weights * shape.batch * shape.steps / peak / 1e3

    def reading(weights: int) -> float:
        return 4 * weights / next((rate for size, rate in caches if 4 * weights <= 1024 * size), caches[-1][1]) / 1e3

    streamed = multiplying(inputs) + slots * shape.steps * reading(recurrent)
    return max(
        (passes * multiplying(inputs + slots * recurrent), "Multiply-adds"),
        (streamed if shape.steps > 1 else reading(inputs + slots * recurrent), "Reading weights"),
        (slots * shape.steps * latency / 1e3, "Latency"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peak", type=float, required=True, help="GFLOP/s")
    parser.add_argument("--cache", nargs="+", required=True, metavar="KIB:GB/S", help="from the smallest")
    parser.add_argument("--latency", type=float, required=True, help="nanoseconds in the shortest step")
    args = parser.parse_args()
    caches = [[float(number) for number in cache.split(":")] for cache in args.cache]
    print("| Case | Floor | Bound |\n|---|--:|---|")
    for shape in shapes.read():
        print("| {} | {:.1f} | {} |".format(shape.name, *floor(shape, args.peak, caches, args.latency)))


if __name__ == "__main__":
    main()
