"""Writes `causal.zip`: seeded random graphs that are causal along time or look a little ahead, with ONNX Runtime's answers.

Usage: causal.py [COUNT], with numpy, onnx and onnxruntime. The stored file has the default.
Each layer takes and gives `[rows, steps, size]`.
"""

import sys

import numpy as np
from archive import save
from bodies import integers, scan
from graph import Graph


def weights(g: Graph, *shape: int) -> str:
    return g.constant(g.values(shape, low=-1, high=1) / 2)


def dense(g: Graph, x: str, size: int, width: int | None = None) -> tuple[str, int]:
    width = width or g.pick(1, 3, 8, 17)
    y = g.node("Add", g.node("MatMul", x, weights(g, size, width)), weights(g, width))
    return g.node(g.pick("Tanh", "Relu", "Sigmoid", "Identity"), y), width


def recurrent(g: Graph, x: str, size: int) -> tuple[str, int]:
    (name, gates), width = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick(2, 5, 9)
    stored = [weights(g, 1, gates * width, size), weights(g, 1, gates * width, width), weights(g, 1, 2 * gates * width)]
    y = g.node(name, g.node("Transpose", x, perm=[1, 0, 2]), *stored, hidden_size=width)
    return g.node("Transpose", g.node("Squeeze", y, integers(g, 1)), perm=[1, 0, 2]), width


def leaky(g: Graph, x: str, size: int) -> tuple[str, int]:
    def step(state: str, item: str) -> list[str]:
        mixed = g.node("Add", g.node("MatMul", state, weights(g, size, size)), item)
        new = g.node("Add", g.node("Mul", state, weights(g, size)), g.node("Softsign", mixed))
        return [new, g.node("Abs", new)]

    rows = g.node("Shape", x, end=1)
    zeros = g.node("ConstantOfShape", g.node("Concat", rows, integers(g, size), axis=0))
    return scan(g, step, [zeros], [x], 1, scan_input_axes=[1], scan_output_axes=[1])[1], size


def convolution(g: Graph, x: str, size: int, strides: tuple[int, ...] = (1, 1, 1, 2, 3)) -> tuple[str, int]:
    taps, dilation, is_depthwise = g.int(1, 4), g.pick(1, 1, 2, 5), g.flip()
    reach, width = (taps - 1) * dilation, size if is_depthwise else g.pick(1, 4, 7)
    ahead = g.pick(0, 0, reach // 2)
    x, pads = g.node("Transpose", x, perm=[0, 2, 1]), [reach - ahead, ahead]
    if g.flip():
        x, pads = g.node("Pad", x, integers(g, 0, 0, pads[0], 0, 0, pads[1])), None
    stored = [weights(g, width, 1 if is_depthwise else size, taps), weights(g, width)]
    options = {"dilations": [dilation], "strides": [g.pick(*strides)], "group": size if is_depthwise else 1}
    return g.node("Transpose", g.node("Conv", x, *stored, pads=pads, **options), perm=[0, 2, 1]), width


def pooling(g: Graph, x: str, size: int) -> tuple[str, int]:
    name, taps = g.pick("MaxPool", "AveragePool"), g.int(2, 3)
    options = {"kernel_shape": [taps], "strides": [g.pick(1, taps)], "pads": [g.pick(0, taps - 1), 0]}
    options |= {"count_include_pad": 1} if name == "AveragePool" else {}
    return g.node("Transpose", g.node(name, g.node("Transpose", x, perm=[0, 2, 1]), **options), perm=[0, 2, 1]), size


def norm(g: Graph, x: str, size: int) -> tuple[str, int]:
    if g.flip():
        return g.node("Softmax", x, axis=-1), size
    return g.node("LayerNormalization", x, weights(g, size), weights(g, size), epsilon=0.1), size


def skip(g: Graph, x: str, size: int) -> tuple[str, int]:
    y, width = convolution(g, x, size, (1,)) if g.flip() else g.pick(recurrent, leaky, norm)(g, x, size)
    if g.flip():
        return g.node("Concat", x, y, axis=2), size + width
    return g.node(g.pick("Add", "Mul"), x, dense(g, y, width, size)[0]), size


cases = {}
for seed in range(int(sys.argv[1]) if sys.argv[1:] else 60):
    g = Graph(np.random.default_rng(seed), False)
    g.opset, size = 18, g.pick(1, 2, 5)
    y = x = g.input(g.values([3, 83, size]))
    g.shapes[x] = ["rows", "steps", size]
    layers = [
        g.pick(dense, recurrent, leaky, convolution, convolution, pooling, norm, skip) for _ in range(g.int(0, 3))
    ]
    layers.insert(g.int(0, len(layers)), g.pick(recurrent, leaky))
    for layer in layers:
        y, size = layer(g, y, size)
    cases["-".join([str(seed), *(layer.__name__ for layer in layers)])] = g.answer(dense(g, y, size, 2)[0])
save("causal", cases)
