"""Writes `layers.zip`: seeded cases of attention, sampling and the rarer operators, with ONNX Runtime's answers.

Usage: layers.py [ROUNDS], with numpy, onnx and onnxruntime. The stored file has the default.
"""

import sys

import numpy as np
from graph import Graph
from onnx import TensorProto
from registry import case, unary, write

unary("Asinh")
unary("Acosh", low=1, high=9)
unary("Atanh", low=-1, high=1)
unary("Shrink", bias=[0.25], lambd=[1.0, 0.0])


@case("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot", 18)
def bitwise(g: Graph, name: str) -> str:
    shape, (dtype, low) = g.shape(), g.pick((np.int64, -99), (np.int32, -99), (np.int8, -99), (np.uint8, 0))
    return g.node(name, *(g.data(g.values(g.narrower(shape), dtype, low, 99)) for _ in range(1 + ("Not" not in name))))


@case("BitShift", 11)
def shift(g: Graph, name: str) -> str:
    shape, dtype = g.shape(), g.pick(np.uint8, np.uint32)
    x, counts = g.values(shape, dtype, 0, 255), g.values(g.narrower(shape), dtype, 0, 7)
    return g.node(name, g.input(x), g.input(counts), direction=g.pick("LEFT", "RIGHT"))


@case("DepthToSpace SpaceToDepth", 11)
def blocks(g: Graph, name: str) -> str:
    side, (rows, channels, height, width) = g.int(1, 3), g.ints(1, 3, 4)
    if name == "SpaceToDepth":
        return g.node(name, g.floats([rows, channels, height * side, width * side]), blocksize=side)
    x = g.floats([rows, channels * side * side, height, width])
    return g.node(name, x, blocksize=side, mode=g.pick(None, "DCR", "CRD"))


@case("Col2Im", 18, 2)
def fold(g: Graph, name: str) -> str:
    rank = g.int(1, 3)
    taps, strides, dilations, pads = (*(np.array(g.ints(1, 2, rank)) for _ in range(3)), g.ints(0, 1, 2 * rank))
    # With any other rank, ONNX Runtime misplaces dilated taps.
    image, dilations = np.array(g.ints(3, 5, rank)), dilations if rank == 2 else np.ones(rank, int)
    positions = (image + pads[:rank] + pads[rank:] - dilations * (taps - 1) - 1) // strides + 1
    x = g.floats([g.int(1, 2), g.int(1, 2) * taps.prod(), positions.prod()])
    options = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads}
    return g.node(name, x, g.setting(image), g.setting(taps), **options)


@case("EyeLike")
def eye(g: Graph, name: str) -> str:
    dtype = g.pick(None, TensorProto.INT64, TensorProto.FLOAT)
    return g.node(name, g.floats(g.ints(1, 5, 2)), k=g.pick(None, -1, 2), dtype=dtype)


@case("Compress", 11, 2)
def compress(g: Graph, name: str) -> str:
    shape = g.shape(1)
    axis = g.pick(None, g.axis(len(shape)))
    count = int(np.prod(shape)) if axis is None else shape[axis]
    return g.node(name, g.floats(shape), g.either(g.values([g.int(count // 2, count)], bool, 0, 1)), axis=axis)


@case("Hardmax", weight=2)
def hardmax(g: Graph, name: str) -> str:
    shape = g.shape(2)
    return g.node(name, g.floats(shape), axis=g.pick(None, g.axis(len(shape))))


@case("CumProd", 26)
def running_product(g: Graph, name: str) -> str:
    shape = g.shape(1)
    x = g.data(g.values(shape, g.pick(np.float32, np.int64)))
    return g.node(name, x, g.setting(g.axis(len(shape))), exclusive=g.flip(), reverse=g.flip())


@case("LpPool", 18, 2)
@case("GlobalLpPool")
def lp_pool(g: Graph, name: str) -> str:
    rank, p = g.int(1, 2), g.pick(None, 1, 3)
    x = g.floats(g.ints(1, 3, 2) + g.ints(5, 7, rank))
    if name == "GlobalLpPool":
        g.opset = 18  # ONNX Runtime has no later one.
        return g.node(name, x, p=p)
    options = {"strides": g.ints(1, 2, rank), "dilations": g.ints(1, 2, rank), "pads": g.ints(0, 1, 2 * rank)}
    return g.node(name, x, p=p, kernel_shape=g.ints(2, 3, rank), ceil_mode=g.flip(), **options)


@case("MaxPool", 12, 3)
def max_places(g: Graph, name: str) -> list[str]:
    rank = g.int(1, 3)
    x = g.data(g.values(g.ints(1, 2, 2) + g.ints(3, 5, rank), g.pick(np.float32, np.float32, np.int8), -9, 9))
    options = {"strides": g.ints(1, 2, rank), "pads": g.ints(0, 1, 2 * rank), "ceil_mode": g.flip()}
    return g.node(name, x, outputs=2, kernel_shape=g.ints(2, 3, rank), storage_order=g.flip(), **options)


@case("MaxUnpool", 11, 2)
def unpool(g: Graph, name: str) -> str:
    rank, is_given = g.int(1, 2), g.flip()
    shape = g.ints(1, 2, 2) + [2 * size + is_given for size in g.ints(1, 3, rank)]
    options = {"kernel_shape": [2] * rank, "strides": [2] * rank}
    pooled = g.node("MaxPool", g.floats(shape), outputs=2, **options)
    return g.node(name, *pooled, *[g.setting(shape)] * is_given, **options)


@case("LRN")
def local_response(g: Graph, name: str) -> str:
    x = g.floats([g.int(1, 2), g.int(1, 7), *g.ints(1, 3, 2)])
    return g.node(
        name, x, size=g.pick(1, 3, 9), alpha=g.pick(None, 0.5), beta=g.pick(None, 0.5), bias=g.pick(None, 2.0)
    )


@case("MeanVarianceNormalization")
def mean_variance(g: Graph, name: str) -> str:
    return g.node(name, g.floats([2, 3, 2, 5]), axes=g.pick(None, [1, 3], [2, 3], [0, 1, 2, 3]))


@case("Resize", 19, 3)
def resize(g: Graph, name: str) -> str:
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    options = {"mode": "cubic", "cubic_coeff_a": g.pick(None, -0.5), "exclude_outside": g.flip()}
    if g.int(0, 3) == 0:
        g.opset, transforms, options = 11, ["tf_half_pixel_for_nn"], {"nearest_mode": "floor"}
    x, scales = g.floats([1, 2, *g.ints(3, 5, 2)]), [1, 1, g.pick(0.75, 1.5, 2), g.pick(0.75, 1.25)]
    operands = [g.constant([], np.float32), g.constant(scales, np.float32)]
    return g.node(name, x, *operands, coordinate_transformation_mode=g.pick(*transforms), **options)


@case("GridSample", 16, 5)
def grid_sample(g: Graph, name: str) -> str:
    rank, rows = g.pick(2, 2, 3) if g.opset >= 20 else 2, g.int(1, 2)
    prefix = "bi" * (g.opset < 20)
    mode = g.pick(None, "nearest", f"{prefix}linear", f"{prefix}cubic" if rank == 2 else None)
    x = g.floats([rows, g.int(1, 3), *g.ints(2, 4, rank)])
    grid = g.either(g.values([rows, *g.ints(1, 3, rank), rank]) * np.float32(0.93))
    border = g.pick(None, "border", "reflection")
    return g.node(name, x, grid, mode=mode, padding_mode=border, align_corners=g.flip())


@case("AffineGrid", 20)
def affine_grid(g: Graph, name: str) -> str:
    rank, rows = g.int(2, 3), g.int(1, 2)
    shape = g.setting([rows, 1, *g.ints(2, 4, rank)])
    return g.node(name, g.floats([rows, rank, rank + 1]), shape, align_corners=g.flip())


def headed(g: Graph, shape: list[int], is_joined: bool) -> str:
    """`shape` is `[rows, heads, steps, size]`."""
    rows, heads, steps, size = shape
    return g.floats([rows, steps, heads * size] if is_joined else shape)


@case("Attention", 23, 6)
def attention(g: Graph, name: str) -> list[str]:
    (rows, groups, members), (steps, new, depth, width), is_joined = g.ints(1, 2, 3), g.ints(1, 4, 4), g.flip()
    heads, past = groups * members, g.pick(0, 0, 2)
    # After past keys, ONNX Runtime shows a lone causal query all the new ones, against the specification.
    new = 1 if past and steps == 1 else new
    shapes = [[rows, heads, steps, depth], [rows, groups, new, depth], [rows, groups, new, width]]
    operands = [headed(g, shape, is_joined) for shape in shapes]
    scores = [*g.pick([], [1, heads], [rows, 1], [rows, heads]), steps, past + new]
    operands.append(g.pick("", g.either(g.values(scores)), g.either(g.values(scores, bool, 0, 2))))
    if past:
        operands += [g.floats([rows, groups, past, size]) for size in (depth, width)]
    elif g.int(0, 2) == 0:
        g.since(24)
        operands += ["", "", g.input(g.values([rows], np.int64, 1, new))]
    options = {"is_causal": g.flip(), "scale": g.pick(None, 0.3), "softcap": g.pick(None, 1.5)}
    options |= {"q_num_heads": heads, "kv_num_heads": groups} if is_joined else {}
    return g.node(name, *operands, outputs=4 if past else 1, qk_matmul_output_mode=g.pick(0, 1, 3), **options)


@case("RotaryEmbedding", 23, 2)
def rotary(g: Graph, name: str) -> str:
    (rows, heads, steps, pairs), rest, is_joined = g.ints(1, 3, 4), g.pick(0, 2), g.flip()
    x, places = headed(g, [rows, heads, steps, 2 * pairs + rest], is_joined), g.flip()
    tables = [g.either(g.values([5, pairs] if places else [rows, steps, pairs])) for _ in range(2)]
    tables += [g.input(g.values([rows, steps], np.int64, 0, 4))] * places
    options = {"num_heads": heads if is_joined or rest else None, "rotary_embedding_dim": 2 * pairs if rest else None}
    return g.node(name, x, *tables, interleaved=g.flip(), **options)


if __name__ == "__main__":
    write("layers", *map(int, sys.argv[1:]))
