"""Writes `spectra.zip`: seeded transforms, windows and mel filters, with ONNX Runtime's answers.

Usage: spectra.py [ROUNDS], with numpy, onnx and onnxruntime. The stored file has the default.
The `front` cases are causal models from `[rows, steps, 1]` samples to `[rows, frames, size]`.
"""

import sys

import numpy as np
from bodies import integers
from graph import Graph
from registry import case, write

WINDOWS = ["HannWindow", "HammingWindow", "BlackmanWindow"]


def signal(g: Graph, shape: list[int]) -> np.ndarray:
    """It is quiet, as ONNX Runtime's error grows with the length."""
    return g.values(shape) / np.float32(16)


@case("DFT", 17, 8)
def dft(g: Graph, name: str) -> str:
    shape, inverse, onesided = g.ints(1, 3, g.int(2, 3)), g.flip(), g.flip()
    axis = g.int(0, len(shape) - 1)
    shape[axis] = g.pick(2, 3, 8, 12, 17, 37)
    x = g.data(signal(g, [*shape, 1 + inverse if onesided else g.int(1, 2)]))
    # ONNX Runtime departs from the specification where a one-sided spectrum has to be cut or padded.
    length = 2 * shape[axis] - g.int(1, 2) if inverse and onesided else max(2, shape[axis] + g.int(-3, 5))
    length = g.setting(length) if g.flip() else ""
    is_default = axis == (1 if g.opset < 20 else len(shape) - 1) and g.flip()
    given = None if is_default else g.signed(axis, len(shape) + 1)
    return g.moved(20, name, [x, length], "axis", given, inverse=inverse, onesided=onesided)


@case("STFT", 17, 4)
def stft(g: Graph, name: str) -> str:
    length, parts = g.pick(1, 4, 7, 16, 20), g.pick([], [1], [1], [2])
    x = g.data(signal(g, [g.int(1, 2), length + g.int(0, 20), *parts]))
    window = g.either(g.values([length])) if g.flip() else ""
    given = g.setting(length) if not window or g.flip() else ""
    onesided = 0 if parts == [2] else g.pick(None, 0)
    return g.node(name, x, g.setting(g.pick(1, 3, 5, 30)), window, given, onesided=onesided)


@case(" ".join(WINDOWS), 17)
def window(g: Graph, name: str) -> str:
    return g.node(name, g.setting(g.int(2, 40), g.pick(np.int32, np.int64)), periodic=g.pick(None, 0))


def mel_filters(g: Graph, bands: int, length: int, rate: int) -> str:
    edges = [g.constant(hertz, np.float32) for hertz in (g.pick(0, 20, 300), rate * g.pick(0.3, 0.49))]
    return g.node("MelWeightMatrix", *(g.constant(size, np.int64) for size in (bands, length, rate)), *edges)


@case("MelWeightMatrix", 17, 2)
def mel(g: Graph, _: str) -> str:
    return mel_filters(g, g.pick(1, 8, 40), g.pick(16, 63, 400), g.pick(8000, 16000, 44100))


@case("front", 18, 3)
def front(g: Graph, _: str) -> str:
    length, hop = g.pick((16, 4), (20, 5), (17, 17), (12, 1), (9, 14), (64, 32))
    x = g.input(signal(g, [3, 150, 1]))
    g.shapes[x] = ["rows", "steps", 1]
    if g.flip():
        x = g.node("Pad", x, integers(g, 0, length - 1, 0, 0, g.pick(0, hop), 0))
    taper = g.node(g.pick(*WINDOWS), g.constant(length, np.int64))
    spectrum = g.node("STFT", x, g.constant(hop, np.int64), taper)
    if g.flip():
        frames = g.node(
            "DFT", spectrum, g.constant(length, np.int64), inverse=1, onesided=1, axis=2 if g.opset < 20 else None
        )
        y, size = g.node("Squeeze", frames, integers(g, 3)), length
    else:
        power = g.node("ReduceSumSquare", spectrum, integers(g, 3), keepdims=0)
        y, size = g.node("MatMul", power, mel_filters(g, 4, length, 16000)), 4
    weights = [g.constant(g.values([1, 6, inputs]) / 4) for inputs in (size, 2)]
    y = g.node("GRU", g.node("Transpose", y, perm=[1, 0, 2]), *weights, hidden_size=2)
    return g.node("Transpose", g.node("Squeeze", y, integers(g, 1)), perm=[1, 0, 2])


if __name__ == "__main__":
    write("spectra", *map(int, sys.argv[1:]))
