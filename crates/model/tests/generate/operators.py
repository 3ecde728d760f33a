"""Writes `operators.zip`: seeded cases of every operator, with ONNX Runtime's answers.

Usage: operators.py [ROUNDS], with numpy, onnx and onnxruntime. The stored file has the default.
"""

import sys

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from registry import case, unary, write

F32, I32, I64, U8, I8 = np.float32, np.int32, np.int64, np.uint8, np.int8

unary("Identity Sigmoid Tanh Relu Softplus Softsign Erf Abs Neg Sign Floor Ceil Sin Cos Atan Sinh Cosh Exp Dropout")
unary("Sqrt Log Reciprocal", low=0, high=9)
unary("Tan Asin Acos", low=-1, high=1)
unary("LeakyRelu Elu ThresholdedRelu", 10, alpha=[0.5, 1.5, -0.5])
unary("HardSigmoid", alpha=[0.5], beta=[0.25])
unary("Selu", alpha=[0.5], gamma=[2.0])
unary("Celu", 12, alpha=[0.5, 2.0])
unary("Round HardSwish Mish", 18, -4, 4)
unary("Gelu", 20, -4, 4, approximate=["none", "tanh"])
unary("Swish", 24, alpha=[0.5])


@case("IsNaN IsInf", 10)
def special(g, name):
    x = g.rng.choice(np.array([np.nan, np.inf, -np.inf, 1], F32), g.shape())
    return g.node(
        name,
        g.data(np.asarray(x)),
        **({"detect_negative": g.flip(), "detect_positive": g.flip()} if name == "IsInf" else {}),
    )


def pair(g, dtype, **bounds):
    shape = g.shape()
    return [g.values(g.narrower(shape), dtype, **bounds) for _ in range(2)]


@case("Add Sub Mul Div", weight=2)
@case("Equal Greater Less GreaterOrEqual LessOrEqual Mod", 12)
def binary(g, name):
    dtype = g.pick(F32, F32, I64, I32)
    a, b = pair(g, dtype, low=-9, high=9)
    b = np.where(b == 0, dtype(3), b) if name in ("Div", "Mod") else b
    return g.node(name, g.data(a), g.either(b), fmod=max(g.flip(), int(dtype == F32)) if name == "Mod" else None)


@case("And Or Xor Not")
def connective(g, name):
    return g.node(name, *[g.data(x) for x in pair(g, bool, low=0, high=1)[name == "Not" :]])


@case("Sum Mean Min Max")
def variadic(g, name):
    shape = g.shape()
    return g.node(name, *[g.floats(g.narrower(shape)) for _ in range(g.int(1, 3))])


@case("PRelu")
def prelu(g, name):
    shape = g.shape()
    return g.node(name, g.floats(shape), g.either(g.values(g.narrower(shape))))


@case("Pow", 15, 2)
def power(g, name):
    x, y = pair(g, g.pick(F32, F32, I64), low=1, high=3)
    return g.node(name, g.data(x), g.either(g.pick(y, np.asarray(g.pick(0.5, 2, 3, -1), F32))))


@case("Clip", weight=2)
def clip(g, name):
    x, low, high = g.floats(g.shape()), g.pick(None, -1.0, 0.75 if g.opset >= 11 else 0.25), g.pick(None, 0.5)
    if g.opset < 11:
        return g.node(name, x, min=low, max=high)
    return g.node(name, x, *["" if bound is None else g.setting(bound, F32) for bound in (low, high)])


@case("Where")
def where(g, name):
    shape, dtype = g.shape(), g.pick(F32, I64)
    return g.node(
        name,
        g.data(g.values(g.narrower(shape), bool, 0, 1)),
        *[g.either(g.values(g.narrower(shape), dtype)) for _ in "ab"],
    )


@case("Cast", weight=2)
@case("CastLike", 15)
def cast(g, name):
    x = g.data(g.values(g.shape(), g.pick(F32, I64, I32, bool), -90, 90))
    to = np.dtype(g.pick(F32, I64, I32, I8, bool))
    return (
        g.node(name, x, to=helper.np_dtype_to_tensor_dtype(to))
        if name == "Cast"
        else g.node(name, x, g.constant(0, to))
    )


@case("Constant", 13)
def constant(g, name):
    forms = {
        "value": numpy_helper.from_array(g.values(g.shape())),
        "value_float": 0.5,
        "value_floats": [1.0, 2.0],
        "value_int": 3,
        "value_ints": [4],
    }
    form = g.pick(*forms)
    return g.node(name, **{form: forms[form]})


@case("ConstantOfShape")
def constant_of_shape(g, name):
    value = g.pick(None, numpy_helper.from_array(g.values([1], g.pick(F32, I64, bool))))
    return g.node(name, g.setting(g.shape()), value=value)


@case("Shape Size NonZero", 15)
def shape_of(g, name):
    bounds = {"start": g.pick(None, 1, -2), "end": g.pick(None, -1, 9)} if name == "Shape" else {}
    return g.node(name, g.data(g.values(g.shape(1), I64)), **bounds)


@case("Range", 11)
def range_of(g, name):
    dtype = g.pick(F32, I64, I32)
    return g.node(name, *[g.setting(value, dtype) for value in (g.int(-9, 9), g.int(-9, 9), g.pick(-2, 1, 2.5))])


@case("Reshape", weight=2)
def reshape(g, name):
    old = g.shape()
    new = g.rng.permutation(old + [1]).tolist()
    if len(new) > 1 and g.flip():
        new[-2:] = [new[-2] * new[-1]]
    if g.is_empty:
        g.since(14)
    else:
        new = [0 if old[axis : axis + 1] == [size] and g.flip() else size for axis, size in enumerate(new)]
        new[g.int(0, len(new) - 1)] = -1
    return g.node(name, g.floats(old), g.setting(new), allowzero=1 if g.is_empty else None)


@case("Flatten")
def flatten(g, name):
    shape = g.shape(1)
    return g.node(name, g.floats(shape), axis=g.pick(None, len(shape), g.axis(len(shape))))


@case("Squeeze Unsqueeze")
def squeeze(g, name):
    shape = g.shape(0, 3)
    rank = len(shape) + g.int(1, 2)
    axes = g.rng.permutation(rank)[: rank - len(shape)]
    x = g.values(shape) if name == "Unsqueeze" else np.expand_dims(g.values(shape), tuple(axes))
    axes = None if name == "Squeeze" and g.flip() else [g.signed(axis, rank) for axis in axes]
    return g.moved(13, name, [g.data(x)], "axes", axes)


@case("Transpose")
def transpose(g, name):
    shape = g.shape(1)
    return g.node(
        name, g.data(g.values(shape, g.pick(F32, I64))), perm=g.pick(None, g.rng.permutation(len(shape)).tolist())
    )


@case("Expand Tile")
def expand(g, name):
    shape = g.shape(1, 3)
    if name == "Tile":
        return g.node(name, g.floats(shape), g.setting(g.ints(1, 2, len(shape))))
    return g.node(name, g.floats(g.narrower(shape)), g.setting(g.narrower(shape)))


@case("Slice", weight=3)
def slice_of(g, name):
    shape = g.shape(1)
    x, axes = g.floats(shape), g.axes(len(shape))
    starts, ends = [g.pick(0, 1, -1, -2, 99, -99) for _ in axes], [g.pick(2, -1, 99, -99, -(2**63) + 1) for _ in axes]
    if g.opset < 10:
        return g.node(name, x, starts=starts, ends=ends, axes=axes)
    return g.node(name, x, *map(g.setting, [starts, ends, axes, [g.pick(1, 2, -1, -3) for _ in axes]]))


@case("Split Concat", weight=2)
def split(g, name):
    shape = g.shape(1)
    axis, parts, dtype = g.axis(len(shape)), g.ints(1 - g.is_empty, 5, g.int(1, 3)), g.pick(F32, F32, I64)
    along = lambda size: g.values(
        [size if other == axis % len(shape) else own for other, own in enumerate(shape)], dtype
    )
    if name == "Concat":
        return g.node(name, *[g.either(along(size)) for size in parts], axis=axis)
    if g.flip():
        return g.moved(13, name, [g.data(along(sum(parts)))], "split", parts, axis=axis, outputs=len(parts))
    is_new = g.opset >= 18
    return g.node(name, g.data(along(9 - is_new)), axis=axis, outputs=3, num_outputs=3 if is_new else None)


@case("SequenceAt", 11, 2)
def sequence_at(g, name):
    shape = g.shape(0, 2) + [5]
    axis, split = g.signed(len(shape) - 1, len(shape)), g.pick([], [g.setting(2)], [g.setting([1, 3, 1])])
    parts = g.node("SplitToSequence", g.floats(shape), *split, axis=axis, keepdims=None if split else g.flip())
    return g.node(name, parts, g.setting(g.int(-3, 2)))


@case("Pad", weight=3)
def pad(g, name):
    shape, mode = g.shape(1, 3), "constant" if g.is_empty else g.pick("constant", "reflect", "edge", "wrap")
    g.since(19 if mode == "wrap" else 9)
    axes = g.axes(len(shape)) if g.opset >= 18 else range(len(shape))
    least = lambda size: -(size > 2 and mode == "constant")
    pads = [
        g.int(least(shape[axis]), 2 if mode in ("constant", "edge") else min(2, shape[axis] - 1))
        for axis in [*axes, *axes]
    ]
    if g.opset < 11:
        return g.node(name, g.floats(shape), mode=mode, pads=pads, value=g.pick(None, 1.5))
    rest = [g.pick("", g.setting(1.5, F32)), *([g.setting(axes)] if g.opset >= 18 else [])]
    return g.node(name, g.floats(shape), g.setting(pads), *rest, mode=mode)


@case("Trilu", 14)
def triangle(g, name):
    return g.node(name, g.floats(g.shape(2)), g.setting(g.int(-2, 2)), upper=g.flip())


def indices(g, shape, size):
    return g.values(shape, I64, -size * (g.opset >= 11), size - 1)


@case("Gather", weight=3)
def gather(g, name):
    shape = g.ints(1, 4, g.int(1, 3))
    axis = g.axis(len(shape))
    return g.node(
        name, g.either(g.values(shape, g.pick(F32, I64))), g.either(indices(g, g.shape(0, 2), shape[axis])), axis=axis
    )


@case("GatherElements ScatterElements", 18)
@case("Scatter")
def by_elements(g, name):
    g.opset = 9 if name == "Scatter" else g.opset
    shape = g.ints(2, 4, g.int(1, 3))
    axis, part = g.axis(len(shape)), tuple(slice(0 if g.is_empty else g.int(1, size)) for size in shape)
    reduction = g.pick(None, "add", "mul", "min", "max") if name == "ScatterElements" else None
    is_distinct = name != "GatherElements" and reduction is None
    places = (g.rng.random(shape).argsort(axis) if is_distinct else indices(g, shape, shape[axis]))[part]
    updates = [] if name == "GatherElements" else [g.floats(places.shape)]
    return g.node(name, g.floats(shape), g.either(places), *updates, axis=axis, reduction=reduction)


@case("GatherND ScatterND", 18, 2)
def by_tuples(g, name):
    shape = g.ints(2, 4, g.int(2, 4))
    batch = g.flip() if name == "GatherND" else 0
    sizes = shape[batch : g.int(batch + 1, len(shape))]
    tuples = np.argwhere(np.ones(sizes))
    tuples = g.pick(tuples, g.rng.permutation(tuples), tuples - sizes)[: 0 if g.is_empty else g.int(1, 6)]
    if name == "GatherND":
        return g.node(
            name,
            g.floats(shape),
            g.either(np.broadcast_to(tuples, shape[:batch] + list(tuples.shape))),
            batch_dims=batch,
        )
    updates = g.floats([len(tuples), *shape[len(sizes) :]])
    return g.node(name, g.floats(shape), g.either(tuples), updates, reduction=g.pick(None, None, "add", "max"))


@case("OneHot", 11)
def one_hot(g, name):
    shape = g.shape(1, 2)
    return g.node(
        name, g.data(g.values(shape, I64, -5, 5)), g.setting(4), g.setting([-1, 2], F32), axis=g.axis(len(shape) + 1)
    )


@case("ReverseSequence", 10)
def reverse_sequence(g, name):
    shape, time = g.shape(2), g.flip()
    return g.node(
        name,
        g.floats(shape),
        g.data(g.values([shape[1 - time]], I64, 0, shape[time])),
        time_axis=time,
        batch_axis=1 - time,
    )


@case("ReduceSum ReduceMean", weight=2)
@case("ReduceMin ReduceMax ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp")
def reduce(g, name):
    shape, moves = g.shape(1), 13 if name == "ReduceSum" else 18
    dtype = g.pick(F32, F32, I32) if name in ("ReduceSum", "ReduceMin", "ReduceMax") and not g.is_empty else F32
    x = g.data(g.values(shape, dtype, 0 if name == "ReduceLogSum" else -1, 1))
    # Before version 18, ONNX Runtime has no answer for the reduction of nothing.
    g.since(18 if g.is_empty else 9)
    axes = g.pick(None, g.axes(len(shape)), g.axes(len(shape)))
    axes = axes and [axis % len(shape) for axis in axes] if g.is_empty else axes
    return g.moved(
        moves, name, [x], "axes", axes, keepdims=g.flip(), noop_with_empty_axes=g.flip() if g.opset >= moves else None
    )


@case("ArgMax ArgMin", 12)
def arg(g, name):
    shape = g.shape(0, 2) + [5]
    axis = len(shape) - 1 if g.is_empty else g.axis(len(shape))
    return g.node(
        name, g.data(g.values(shape, g.pick(F32, I32))), axis=axis, keepdims=g.flip(), select_last_index=g.flip()
    )


@case("TopK", 11)
def top_k(g, name):
    shape = g.shape(1)
    axis = g.axis(len(shape))
    return g.node(
        name,
        g.floats(shape),
        g.setting([g.int(min(1, shape[axis]), shape[axis])]),
        axis=axis,
        largest=g.flip(),
        outputs=2,
    )


@case("CumSum", 11)
def cumulative_sum(g, name):
    shape = g.shape(1)
    return g.node(
        name,
        g.data(g.values(shape, g.pick(F32, I64))),
        g.setting(g.axis(len(shape))),
        exclusive=g.flip(),
        reverse=g.flip(),
    )


@case("Softmax LogSoftmax", weight=2)
@case("LpNormalization")
def softmax(g, name):
    shape = g.shape(2)
    return g.node(
        name,
        g.floats(shape, low=-90, high=90),
        axis=g.pick(None, g.axis(len(shape))),
        p=g.int(1, 2) if name[1] == "p" else None,
    )


@case("LayerNormalization", 17, 2)
@case("RMSNormalization", 23)
def layer_norm(g, name):
    shape = g.shape(0, 2) + [g.pick(3, 19)]
    axis = -1 if g.is_empty else g.axis(len(shape))
    parameters = [g.either(g.values(shape[axis:])) for _ in range(g.int(1, 2) if name[0] == "L" else 1)]
    return g.node(
        name,
        g.floats(shape),
        *parameters,
        axis=axis,
        epsilon=g.pick(None, 0.125),
        outputs=g.pick(1, 3) if name[0] == "L" else 1,
    )


def image(g, channels, rank, least=3):
    return g.floats([0 if g.is_empty else g.int(1, 2), channels, *g.ints(least, least + 3, rank)], low=-1, high=1)


def batch_norm(g, x, channels):
    parameters = [g.constant(g.values([channels], low=low)) for low in (-2, -2, -2, 1)]
    return g.node("BatchNormalization", x, *parameters, epsilon=g.pick(None, 0.125))


@case("BatchNormalization InstanceNormalization")
@case("GroupNormalization", 21)
def channel_norm(g, name):
    x = image(g, 6, g.int(name[0] != "B", 2))
    if name[0] == "B":
        return batch_norm(g, x, 6)
    return g.node(
        name, x, *[g.either(g.values([6])) for _ in "ab"], num_groups=g.pick(1, 2, 6) if name[0] == "G" else None
    )


def followers(g, y, channels, rank):
    """What a product can absorb, and some that it cannot. There are `rank` axes after the channels, if they are second."""
    for _ in range(g.int(0, 3)):
        kind = g.pick("Add", "Sub", "Mul", "Div", "PRelu", "Relu", "Tanh", "Sigmoid", "BatchNormalization")
        if kind == "BatchNormalization":
            y = y if rank is None else batch_norm(g, y, channels)
        elif kind in ("Relu", "Tanh", "Sigmoid"):
            y = g.node(kind, y)
        else:
            constant = g.constant(g.values([g.pick(1, channels)] + [1] * (rank or 0), low=1) * g.pick(1, -1))
            y = g.node(kind, *([constant, y] if kind in ("Add", "Sub", "Mul") and g.flip() else [y, constant]))
    return y


@case("MatMul", weight=4)
def matmul(g, name):
    batch, (rows, depth, width) = g.ints(1, 2, g.int(0, 2)), [g.pick(1, 3, 7, 18) for _ in range(3)]
    rows, depth = g.pick((0, depth), (rows, 0)) if g.is_empty else (rows, depth)
    a = g.pick([depth], g.narrower(batch) + [rows, depth], batch + [rows, depth])
    b = g.pick([depth], g.narrower(batch) + [depth, width], [depth, width], [depth, width])
    y = g.node(name, g.floats(a), g.either(g.values(b)))
    return followers(g, y, width, None) if len(b) > 1 else y


@case("Gemm", 11, 3)
def gemm(g, name):
    (rows, depth, width), flips = [g.pick(1, 3, 7, 18) for _ in range(3)], [g.flip(), g.flip()]
    rows = 0 if g.is_empty else rows
    a, b = g.floats([rows, depth][:: 1 - 2 * flips[0]]), g.either(g.values([depth, width][:: 1 - 2 * flips[1]]))
    c = g.pick([], [g.either(g.values(g.narrower([rows, width])))])
    y = g.node(name, a, b, *c, transA=flips[0], transB=flips[1], alpha=g.pick(None, 0.5), beta=g.pick(None, 2.0))
    return followers(g, y, width, 0)


@case("Einsum", 12, 3)
def einsum(g, name):
    equation = g.pick(
        "ij,jk",
        "bij, bjk -> bik",
        "...ij,...kj->...ik",
        "bti,bt->bi",
        "ij->ji",
        "ij->",
        "i,j",
        "bi,ijk,bk->bj",
        "ii->i",
        "ij,kj->k",
    )
    sizes = dict(zip("bijkt.", [0 if g.is_empty else 2, *g.ints(1, 9, 4), 2]))
    terms = equation.replace("...", ".").replace(" ", "").split("->")[0].split(",")
    return g.node(name, *[g.floats([sizes[letter] for letter in term]) for term in terms], equation=equation)


@case("Resize", 13, 4)
@case("Upsample")
def resize(g, name):
    sizes, mode = g.ints(2, 5, 2), g.pick("nearest", "linear")
    x, scales = g.floats([0 if g.is_empty else 1, 2, *sizes]), [1, 1, g.pick(1, 2, 3), g.pick(1.5, 2)]
    if name == "Upsample":
        g.opset, g.nodes, g.inputs = 9, [], {}
        return g.node(name, g.floats([1, 2, *sizes]), g.setting(scales, F32), mode=mode)
    target = g.pick(
        [g.constant(scales, F32)], [g.constant([1, 1, 0.5, 1], F32)], ["", g.constant([1, 2, *g.ints(1, 9, 2)], I64)]
    )
    transform = g.pick(None, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    rounding = g.pick(None, "round_prefer_ceil", "floor", "ceil")
    return g.node(name, x, "", *target, mode=mode, coordinate_transformation_mode=transform, nearest_mode=rounding)


def window(g, taps, dilates=True):
    """The attributes of a window."""
    rank, mode = len(taps), g.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    dilations = g.ints(1, 2, rank) if dilates and mode in (None, "VALID") else None
    pads = None if mode else [g.int(0, size - 1) for size in taps * 2]
    # Where a stride skips places, ONNX Runtime's SAME modes crop, and the specification's do not.
    strides = [g.int(1, min(3, size) if mode else 3) for size in taps]
    return {"auto_pad": mode, "pads": pads, "strides": strides, "dilations": dilations}


@case("Conv ConvTranspose", weight=6)
def conv(g, name):
    taps, (groups, channels, outputs) = (
        g.ints(1, 3, g.pick(1, 1, 2, 2, 2)),
        g.pick((1, 3, 9), (1, 1, 4), (2, 2, 3), (9, 1, 1), (3, 1, 2)),
    )
    attributes, is_transposed = window(g, taps), name != "Conv"
    shape = [groups * channels, outputs] if is_transposed else [groups * outputs, channels]
    if is_transposed and not attributes["auto_pad"]:
        attributes["output_padding"] = [g.int(0, stride - 1) for stride in attributes["strides"]]
    store = g.pick(g.constant, g.constant, g.constant, g.input)
    weights = [store(g.values(shape + taps, low=-1, high=1)), store(g.values([groups * outputs]))][: g.int(1, 2)]
    x = image(g, groups * channels, len(taps), 3 if is_transposed else 5)
    y = g.node(name, x, *weights, group=groups, kernel_shape=g.pick(None, taps), **attributes)
    return followers(g, y, groups * outputs, len(taps))


@case("MaxPool AveragePool", 19, 3)
def pool(g, name):
    taps = g.ints(1, 3, g.int(1, 2))
    attributes = window(g, taps)
    attributes["ceil_mode"] = 0 if attributes["auto_pad"] else g.flip()
    counts = g.flip() if name == "AveragePool" else None
    return g.node(name, image(g, g.pick(1, 9), len(taps), 5), kernel_shape=taps, count_include_pad=counts, **attributes)


@case("GlobalMaxPool GlobalAveragePool")
def global_pool(g, name):
    return g.node(name, image(g, g.pick(1, 9), g.int(1, 2)))


def codes(g, shape, dtype):
    # Without VNNI, ONNX Runtime's sums of two products saturate at 16 bits. Those of 7-bit weights cannot.
    return g.values(shape, dtype, *((0, 127) if dtype == U8 else (-64, 63)))


@case("QuantizeLinear DequantizeLinear DynamicQuantizeLinear", 13)
def quantize(g, name):
    shape, dtype = g.shape(1), g.pick(U8, I8)
    if name[1] == "y":
        return g.node(name, g.floats(shape), outputs=3)
    axis = g.axis(len(shape))
    each = g.pick([], [shape[axis]])
    x = g.floats(shape, low=-99, high=99) if name[0] == "Q" else g.either(codes(g, shape, dtype))
    return g.node(name, x, g.constant(g.values(each, low=1) / 2), g.constant(codes(g, each, dtype)), axis=axis)


@case("MatMulInteger ConvInteger", 10)
def integer_product(g, name):
    rows, dtype = 0 if g.is_empty else 2, g.pick(U8, I8) if name[0] == "M" else U8
    a, b = ([rows, 3, 9], [9, 5]) if name[0] == "M" else ([rows, 3, 9], [5, 3, 2])
    zeros = [g.input(codes(g, [], U8)), g.constant(codes(g, g.pick([], [5]) if name[0] == "M" else [], dtype))]
    return g.node(
        name, g.data(codes(g, a, U8)), g.constant(codes(g, b, dtype)), *zeros, pads=None if name[0] == "M" else [1, 1]
    )


@case("RNN GRU LSTM DynamicQuantizeLSTM", 14, 2)
def recurrent(g, name):
    steps, rows, inputs, hidden = g.int(1, 4), g.int(1, 3), g.int(1, 5), g.pick(2, 5)
    direction, gates = g.pick("forward", "reverse", "bidirectional"), {"RNN": 1, "GRU": 3}.get(name, 4)
    count, is_quantized = 1 + (direction == "bidirectional"), name[0] == "D"
    maybe = lambda operand: g.pick("", operand, operand)
    small = lambda *shape: g.values([count, *shape]) / 4
    store = g.constant if is_quantized else g.pick(g.constant, g.constant, g.input)
    weights = [
        codes(g, [count, size, 4 * hidden], I8) if is_quantized else small(gates * hidden, size)
        for size in (inputs, hidden)
    ]
    lengths = maybe(g.input(g.values([rows], I32, 1 - g.is_empty, steps)))
    operands = [g.floats([steps, rows, inputs]), *map(store, weights), maybe(store(small(2 * gates * hidden))), lengths]
    operands += [maybe(g.either(small(rows, hidden))) for _ in range(1 + (gates == 4))]
    operands += [maybe(store(small(3 * hidden)))] if gates == 4 else []
    if is_quantized:
        each = g.pick([count], [count, 4 * hidden])
        for _ in "WR":
            operands += [g.constant(g.values(each, low=1) / 256), g.constant(np.zeros(each, I8))]
    attributes = {
        "linear_before_reset": g.flip() if gates == 3 else None,
        "domain": "com.microsoft" if is_quantized else None,
    }
    return g.node(name, *operands, hidden_size=hidden, direction=direction, outputs=2 + (gates == 4), **attributes)


@case("If", 13, 2)
def branch(g, name):
    x = g.floats(g.shape(1))
    size = g.node("Size", x)
    flag, total = g.setting(g.flip(), bool), g.node("ReduceSum", x, keepdims=0)
    condition = g.pick(flag, g.node("Greater", size, g.constant(6, I64)), g.node("Greater", total, g.constant(0, F32)))
    inner = lambda: g.node(
        name,
        flag,
        then_branch=g.branch(lambda: g.node("Neg", x)),
        else_branch=g.branch(lambda: g.node("Cast", size, to=TensorProto.FLOAT)),
    )
    return g.node(name, condition, then_branch=g.branch(inner), else_branch=g.branch(lambda: g.node("Exp", x)))


if __name__ == "__main__":
    write("operators", *map(int, sys.argv[1:]))
