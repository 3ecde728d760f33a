"""Writes `loops.zip`: seeded loops of each kind, with ONNX Runtime's answers.

Usage: loops.py [ROUNDS], with numpy, onnx and onnxruntime. The stored file has the default.
"""

import sys
import zlib

import numpy as np
from archive import save
from bodies import integers, loop, scan
from graph import Graph


def weights(g: Graph, *shape: int) -> str:
    return g.constant(g.values(shape, low=-1, high=1) / 4)


def product(g: Graph, x: str, size: int, width: int) -> str:
    return g.node("MatMul", x, weights(g, size, width))


def either_way(g: Graph, name: str, *operands: str) -> str:
    return g.node(name, *operands[:: g.pick(1, -1)])


def sizes(g: Graph) -> tuple[int, int, int, int]:
    """Steps, rows, inputs and units. Some sequences are longer than a chunk."""
    return g.pick(1, 7, 7, 150), g.pick(1, 3), g.pick(1, 5), g.pick(3, 8, 19)


def over_time(g: Graph, step, states: list[str], inputs: list[str]) -> list[str]:
    """The same loop as a `Scan` in either direction, or as a `Loop` that gathers its steps."""
    if g.flip():
        back = g.flip()
        options = {"scan_input_directions": [back] * len(inputs), "scan_output_directions": [g.pick(back, back, 0)]}
        return scan(g, step, states, inputs, 1, **options)
    turns = g.node("Gather", g.node("Shape", inputs[0]), g.constant(0, np.int64))
    turn = lambda index, goes_on, *own: [goes_on, *step(*own, *[g.node("Gather", x, index) for x in inputs])]
    return loop(g, turn, turns, g.constant(True), states, 1)


def lstm(g: Graph, is_normed: bool = False) -> list[str]:
    (steps, rows, size, width), is_masked, order = sizes(g), g.flip(), g.rng.permutation(4)
    norm = lambda x, n: g.node("LayerNormalization", x, weights(g, n), weights(g, n)) if is_normed else x

    def step(h: str, c: str, x: str, mask: str = "") -> list[str]:
        parts = [norm(product(g, *operand, 4 * width), 4 * width) for operand in ((x, size), (h, width))]
        sums = either_way(g, "Add", either_way(g, "Add", *parts), weights(g, 4 * width))
        gates = g.node("Split", sums, axis=1, num_outputs=4, outputs=4)
        i, f, o, new = (g.node("Tanh" if place == 3 else "Sigmoid", gates[at]) for place, at in enumerate(order))
        c2 = either_way(g, "Add", either_way(g, "Mul", f, c), either_way(g, "Mul", i, new))
        h2 = either_way(g, "Mul", o, g.node("Tanh", norm(c2, width)))
        if mask:
            keep = g.node("Greater", mask, g.constant(-1, np.float32))
            h2, c2 = g.node("Where", keep, h2, h), g.node("Where", keep, c2, c)
        return [h2, c2, h2]

    inputs = [g.input(g.values([steps, rows, n])) for n in [size, 1][: 1 + is_masked]]
    return over_time(g, step, [g.input(g.values([rows, width])) for _ in "hc"], inputs)


def normed(g: Graph) -> list[str]:
    return lstm(g, True)


def gru(g: Graph) -> list[str]:
    (steps, rows, size, width), resets_after = sizes(g), g.flip()

    def step(h: str, x: str) -> list[str]:
        affine = lambda value, n: g.node("Add", product(g, value, n, width), weights(g, width))
        z, r = (g.node("Sigmoid", either_way(g, "Add", affine(x, size), affine(h, width))) for _ in "zr")
        kept = either_way(g, "Mul", r, affine(h, width)) if resets_after else affine(g.node("Mul", r, h), width)
        new = g.node("Tanh", either_way(g, "Add", affine(x, size), kept))
        rest = g.node("Sub", g.constant(1, np.float32), z)
        old_share, new_share = g.pick((z, rest), (z, rest), (rest, z))
        h2 = either_way(g, "Add", either_way(g, "Mul", old_share, h), either_way(g, "Mul", new_share, new))
        return [h2, h2]

    return over_time(g, step, [g.input(g.values([rows, width]))], [g.input(g.values([steps, rows, size]))])


def nested(g: Graph) -> list[str]:
    steps, rows, _, width = sizes(g)
    outer = g.input(g.values([width]))

    def step(h: str, x: str) -> list[str]:
        def refine(_: str, goes_on: str, value: str) -> list[str]:
            mixed = g.node("Add", product(g, value, width, width), g.node("Mul", x, outer))
            return [goes_on, g.node("Tanh", mixed), mixed]

        last, each = loop(g, refine, g.constant(3, np.int64), g.constant(True), [h], 1)
        return [last, g.node("ReduceSum", each, integers(g, 0), keepdims=0)]

    return over_time(g, step, [g.input(g.values([rows, width]))], [g.input(g.values([steps, rows, width]))])


def stopping(g: Graph, is_counted: bool = True) -> list[str]:
    limit = g.input(np.float32(g.pick(2, 100, 1e6)))

    def step(_: str, __: str, value: str) -> list[str]:
        value = g.node("Add", g.node("Mul", value, g.constant(1.5, np.float32)), g.constant(1, np.float32))
        return [g.node("Less", g.node("ReduceMax", value, keepdims=0), limit), value, g.node("Neg", value)]

    turns = g.setting(g.pick(9, 20)) if is_counted else ""
    return loop(g, step, turns, g.constant(True), [g.input(g.values([2, 3], low=0))], 1)


def uncounted(g: Graph) -> list[str]:
    return stopping(g, False)


def growing(g: Graph) -> list[str]:
    def step(_: str, goes_on: str, rows: str) -> list[str]:
        mean = g.node("ReduceMean", rows, integers(g, 0))
        return [goes_on, g.node("Concat", rows, g.node("Tanh", product(g, mean, 4, 4)), axis=0)]

    return loop(g, step, g.setting(g.pick(0, 1, 6)), g.constant(True), [g.input(g.values([2, 4]))], 0)


def listed(g: Graph) -> list[str]:
    """As PyTorch scripts a loop that appends to a list."""
    steps, rows, _, width = sizes(g)
    items = g.node("SplitToSequence", g.input(g.values([steps, rows, width])), axis=0, keepdims=0)

    def step(index: str, goes_on: str, h: str, outputs: str) -> list[str]:
        h = g.node("Softsign", g.node("Add", product(g, h, width, width), g.node("SequenceAt", items, index)))
        return [goes_on, h, g.node("SequenceInsert", outputs, h)]

    states = [g.input(g.values([rows, width])), g.node("SequenceEmpty")]
    last, outputs = loop(g, step, g.node("SequenceLength", items), g.constant(True), states, 0, lists=1)
    return [last, g.node("ConcatFromSequence", outputs, axis=g.pick(0, 1), new_axis=g.flip())]


cases = {}
for build in (lstm, normed, gru, nested, stopping, uncounted, growing, listed):
    for index in range(int(sys.argv[1]) if sys.argv[1:] else 6):
        name = f"{build.__name__}-{index}"
        g = Graph(np.random.default_rng(zlib.crc32(name.encode())), False)
        g.opset = 18
        cases[name] = g.answer(build(g))
save("loops", cases)
