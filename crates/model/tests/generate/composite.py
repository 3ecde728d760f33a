"""Writes `composite.zip`: seeded cases of ONNX Runtime's fused and quantised operators, with its answers.

Usage: composite.py [ROUNDS], with numpy, onnx and onnxruntime. The stored file has the default.
"""

import sys

import numpy as np
from graph import Graph
from registry import case, write

OWN = {"domain": "com.microsoft"}
F32, U8, I8 = np.float32, np.uint8, np.int8


def geometry(g: Graph) -> tuple[list[int], list[int], dict[str, object]]:
    """The shapes of a convolution's input and weights, and its attributes."""
    rank, (groups, inputs, outputs) = g.int(1, 2), g.ints(1, 3, 3)
    options = {"group": groups, "strides": g.ints(1, 2, rank), "pads": g.ints(0, 1, 2 * rank)}
    return [2, groups * inputs, *g.ints(3, 4, rank)], [groups * outputs, inputs, *g.ints(1, 3, rank)], options


@case("FusedConv", 11, 4)
def fused_conv(g: Graph, name: str) -> str:
    x, w, options = geometry(g)
    operands = [g.floats(x), g.constant(g.values(w)), g.pick("", g.constant(g.values(w[:1])))]
    if g.flip():
        operands.append(g.node("Abs", g.node("Conv", *operands, **options)))
    plain = [(function, None) for function in (None, "Relu", "Tanh", "Sigmoid", "HardSwish")]
    function, values = g.pick(*plain, ("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4]))
    return g.node(name, *operands, activation=function, activation_params=values, **options, **OWN)


def gemm_shapes(g: Graph) -> tuple[list[int], list[int], int, dict[str, object]]:
    """Those of the two factors, the columns of their product, and its attributes."""
    (rows, depth, width), flips = g.ints(1, 5, 3), [g.flip(), g.flip()]
    options = {"transA": flips[0], "transB": flips[1], "alpha": g.pick(None, 0.5)}
    return [rows, depth][:: 1 - 2 * flips[0]], [depth, width][:: 1 - 2 * flips[1]], width, options


@case("FusedGemm", 11, 4)
def fused_gemm(g: Graph, name: str) -> str:
    a, b, width, options = gemm_shapes(g)
    function, keys = g.pick(
        *((function, "") for function in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((function, "alpha") for function in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        ("HardSigmoid", "alpha beta"),
        ("Selu", "alpha gamma"),
    )
    options |= {f"activation_{key}": g.pick(0.3, 0.7) for key in keys.split()}
    operands = [g.floats(a), g.either(g.values(b)), g.either(g.values([width]))][: g.int(2, 3)]
    return g.node(name, *operands, activation=function, beta=g.pick(None, 2.0), **options, **OWN)


@case("FusedMatMul", weight=4)
def fused_matmul(g: Graph, name: str) -> str:
    (a, b, _, options), batch = gemm_shapes(g), g.ints(2, 3, g.int(0, 2))
    if batch and g.flip():
        options |= {"transBatchA": g.flip(), "transBatchB": g.flip()}
        a, b = (
            [shape[0], *batch, shape[1]] if options[f"transBatch{side}"] else batch + shape
            for shape, side in [(a, "A"), (b, "B")]
        )
    else:
        a = batch + a
    return g.node(name, g.floats(a), g.either(g.values(b)), **options, **OWN)


@case("Gelu BiasGelu FastGelu QuickGelu")
def gelu(g: Graph, name: str) -> str:
    shape = g.shape(1)
    has_bias = name == "BiasGelu" or name == "FastGelu" and g.flip()
    alpha = g.pick(None, 1.0) if name == "QuickGelu" else None
    return g.node(name, g.floats(shape), *[g.either(g.values(shape[-1:]))] * has_bias, alpha=alpha, **OWN)


@case("SkipLayerNormalization SkipSimplifiedLayerNormalization", weight=2)
def skip_norm(g: Graph, name: str) -> list[str]:
    shape = [*g.ints(1, 3, 2), g.pick(5, 19)]
    parameters = [g.constant(g.values(shape[-1:])) for _ in range(g.int(1, 2 if "Simplified" in name else 3))]
    operands = [g.floats(shape), g.floats(g.pick(shape, shape[1:])), *parameters]
    return g.node(name, *operands, outputs=g.pick(1, 4), epsilon=g.pick(None, 0.1), **OWN)[::3]


@case("SimplifiedLayerNormalization")
def simplified_norm(g: Graph, name: str) -> str:
    shape, axis = g.ints(2, 4, 3), g.pick(None, 1)
    return g.node(name, g.floats(shape), g.either(g.values(shape[axis or -1 :])), axis=axis, epsilon=g.pick(None, 0.1))


def codes(g: Graph, shape: list[int], dtype: type, spread: int = 127) -> np.ndarray:
    middle = 128 if dtype == U8 else 0
    return g.values(shape, dtype, middle - spread, middle + spread)


def levels(g: Graph, dtype: type, scale: float = 0.02, shape: list[int] | None = None) -> list[str]:
    """A scale and a zero. The scale is no round number, so that no result lies halfway between two codes."""
    scales = g.rng.uniform(scale, 2 * scale, shape or [])
    return [g.constant(scales, F32), g.constant(np.full(shape or [], codes(g, [], dtype, 9)))]


def operand(g: Graph, shape: list[int], dtype: type) -> list[str]:
    return [g.input(codes(g, shape, dtype)), *levels(g, dtype)]


def weights(g: Graph, shape: list[int], dtype: type, outputs: int) -> list[str]:
    """They have seven bits, as ONNX Runtime's sums of pairs saturate on some CPUs."""
    stored = g.pick(g.constant, g.constant, g.input)(codes(g, shape, dtype, 50))
    return [stored, *levels(g, dtype, shape=g.pick([], [outputs]))]


def types(g: Graph) -> tuple[type, type]:
    """Those of a product's input and weights."""
    return g.pick((U8, U8), (U8, I8), (I8, I8))


@case("QLinearConv", 10, 3)
def quantized_conv(g: Graph, name: str) -> str:
    (x, w, options), (own, stored) = geometry(g), types(g)
    bias = [g.constant(g.values(w[:1], np.int32, -999, 999))] * g.flip()
    return g.node(name, *operand(g, x, own), *weights(g, w, stored, w[0]), *levels(g, own, 0.1), *bias, **options)


@case("QLinearMatMul MatMulIntegerToFloat DynamicQuantizeMatMul", 10, 2)
def quantized_matmul(g: Graph, name: str) -> str:
    (depth, width), (own, stored) = g.ints(2, 9, 2), types(g)
    shape = [*g.ints(1, 3, g.int(1, 2)), depth]
    b, bias = weights(g, [depth, width], stored, width), g.pick("", g.constant(g.values([width])))
    if name == "DynamicQuantizeMatMul":
        return g.node(name, g.input(g.rng.normal(size=shape).astype(F32)), *b[:2], g.pick("", b[2]), bias, **OWN)
    a = operand(g, shape, own)
    if name == "QLinearMatMul":
        return g.node(name, *a, *b, *levels(g, own, 0.1))
    return g.node(name, a[0], b[0], a[1], b[1], g.pick("", a[2]), g.pick("", b[2]), bias, **OWN)


@case("QGemm", 11, 3)
def quantized_gemm(g: Graph, name: str) -> str:
    (a, b, width, options), (own, stored) = gemm_shapes(g), types(g)
    bias = g.pick("", g.constant(g.values([width], np.int32, -999, 999)))
    result = levels(g, own, 0.1) * g.flip()
    return g.node(name, *operand(g, a, own), *weights(g, b, stored, width), bias, *result, **options, **OWN)


@case("MatMulNBits", weight=3)
def blocked_matmul(g: Graph, name: str) -> str:
    depth, width, block, bits = g.pick(16, 40, 70), g.int(1, 3), g.pick(16, 32), g.pick(2, 4, 4, 8)
    blocks = -(-depth // block)
    stored = g.constant(g.values([width, blocks, block * bits // 8], U8, 0, 255))
    scales = g.constant(g.values(g.pick([width, blocks], [width * blocks])) / 2**bits)
    zeros = [g.values([width, -(-blocks * bits // 8)], U8, 0, 255), *[g.values([width, blocks])] * (bits == 4)]
    rest = [g.constant(g.pick(*zeros)) if g.flip() else "", "", g.pick("", g.constant(g.values([width])))]
    options = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return g.node(name, g.floats([2, depth]), stored, scales, *rest, **options, **OWN)


@case("QLinearAdd QLinearMul QLinearWhere QLinearConcat")
def quantized_pair(g: Graph, name: str) -> str:
    shape, dtype = g.shape(1), g.pick(U8, I8)
    other = shape if name == "QLinearConcat" else g.narrower(shape)
    pair, result = operand(g, shape, dtype) + operand(g, other, dtype), levels(g, dtype, 0.04)
    if name == "QLinearConcat":
        return g.node(name, *result, *pair, axis=g.axis(len(shape)), **OWN)
    if name == "QLinearWhere":
        return g.node(name, g.input(g.values(shape, bool, 0, 1)), *pair, *result, **OWN)
    return g.node(name, *pair, *result[: g.int(1, 2)], **OWN)


@case("QLinearSigmoid QLinearLeakyRelu QLinearAveragePool QLinearGlobalAveragePool QLinearSoftmax")
def quantized_unary(g: Graph, name: str) -> str:
    dtype = g.pick(U8, I8)
    result = levels(g, dtype, 0.01)
    options = {
        "QLinearLeakyRelu": {"alpha": g.pick(None, 0.3)},
        "QLinearAveragePool": {"kernel_shape": [2, 3], "pads": g.ints(0, 1, 4), "count_include_pad": g.flip()},
        "QLinearSoftmax": {"axis": g.int(1, 3), "opset": g.opset},
    }
    return g.node(name, *operand(g, [2, 2, 3, 4], dtype), *result, **options.get(name, {}), **OWN)


@case("QuantizeLinear")
def round_trip(g: Graph, name: str) -> list[str]:
    parameters = levels(g, g.pick(I8, np.int16), shape=g.pick([], [3]))
    quantized = g.node(name, g.floats([2, 3, 4]), *parameters, axis=1, **OWN)
    return [quantized, g.node("DequantizeLinear", quantized, *parameters, axis=1, **OWN)]


if __name__ == "__main__":
    write("composite", *map(int, sys.argv[1:]))
