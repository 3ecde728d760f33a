"""Writes `tflite-operators.zip`: seeded files of one operator or a few, with LiteRT's answers.

They are written table by table, as the converter never writes most of their options. Needs `ai-edge-litert`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from archive import save
from litert import INT4, RESOURCE, Array, Case, Operand, Subgraph, case, table

rng = np.random.default_rng(0)


def noise(*shape: int) -> Array:
    return np.asarray(rng.integers(-16, 17, shape) / 16, "f4")


def ints(values: object) -> Array:
    return np.asarray(values, "i4")


def pick(*choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def sizes(count: int, low: int = 1, high: int = 4) -> list[int]:
    return [int(size) for size in rng.integers(low, high + 1, count)]


def flag() -> bool:
    return bool(pick(False, True))


def one(g: Subgraph, name: str, inputs: Sequence[Operand], options: Any = None, dtype: str = "float32") -> list[int]:
    return [g.add(name, inputs, options, [g.tensor(dtype=dtype)])]


def lstm_weights(width: int, units: int, state: int, traits: set[str]) -> list[Operand]:
    def gates(*shape: int) -> list[Operand]:
        return [None if gate == 0 and "cifg" in traits else noise(*shape) for gate in range(4)]

    recurrent = gates(units) if "diagonal" in traits else gates(units, state)
    peepholes = gates(units)[:3] if "peepholes" in traits else [None] * 3
    projection = noise(state, units) if "projection" in traits else None
    bias = noise(state) if {"projection", "bias"} <= traits else None
    return [*gates(units, width), *recurrent, *peepholes, *gates(units), projection, bias]


def lstm(g: Subgraph, name: str) -> Sequence[int]:
    (rows, width, units, state), steps, is_time_major = sizes(4, 2), pick(1, 5, 6), flag()
    traits = {trait for trait in ("cifg", "peepholes", "projection", "bias") if flag()}
    traits |= {pick("", "", "norm", "" if name == "LSTM" else "diagonal")} if name[0] != "B" else set()
    state = state if "projection" in traits and "diagonal" not in traits else units
    fields = {"fusedActivationFunction": pick(4, 4, 4, 1, 2, 3), "cellClip": pick(0, 0.4), "projClip": pick(0, 0, 0.3)}
    lead = [rows] if name == "LSTM" else [steps, rows] if is_time_major else [rows, steps]
    inputs = [g.input([*lead, width]), *lstm_weights(width, units, state, traits)]
    states = [g.tensor([rows, size], isVariable=True) for size in [state, units] * (2 if name[0] == "B" else 1)]
    if name[0] != "B":
        norms = [noise(units) if "norm" in traits and weights is not None else None for weights in inputs[1:5]]
        more = {"timeMajor": is_time_major, "diagonalRecurrentTensors": "diagonal" in traits}
        options = (
            table("LSTMOptions", **fields)
            if name == "LSTM"
            else table("UnidirectionalSequenceLSTMOptions", **fields, **more)
        )
        return one(g, name, [*inputs, *states, *norms], options)
    # Unless time is first, LiteRT's later rows are wrong if the outputs are merged.
    auxiliary, merges = pick("", "own", "weighted"), is_time_major and flag()
    weights = [noise(units, width) if auxiliary == "weighted" and own is not None else None for own in inputs[1:5] * 2]
    inputs += [*lstm_weights(width, units, state, traits), *states, g.input([*lead, width]) if auxiliary else None]
    outputs = [g.tensor() for _ in range(2 - merges)]
    options = table("BidirectionalSequenceLSTMOptions", **fields, timeMajor=is_time_major, mergeOutputs=merges)
    g.add(name, [*inputs, *weights], options, outputs)
    return outputs


def rnn(g: Subgraph, name: str) -> Sequence[int]:
    (rows, width, units), steps, is_time_major, activation = sizes(3), pick(1, 5, 6), flag(), pick(4, 4, 0, 1, 2, 3)
    lead = [rows] if name == "RNN" else [steps, rows] if is_time_major else [rows, steps]
    inputs: list[Operand] = [g.input([*lead, width])]
    for _ in range(2 if name[0] == "B" else 1):
        inputs += [noise(units, width), noise(units, units), noise(units), g.tensor([rows, units], isVariable=True)]
    if name == "RNN":
        return one(g, name, inputs, table("RNNOptions", fusedActivationFunction=activation))
    fields = {"fusedActivationFunction": activation, "timeMajor": is_time_major}
    if name[0] == "U":
        return one(g, name, inputs, table("SequenceRNNOptions", **fields))
    auxiliary, merges = pick("", "own" if is_time_major else "", "weighted"), flag()
    inputs += [g.input([*lead, width]) if auxiliary else None]
    inputs += [noise(units, width) if auxiliary == "weighted" else None for _ in range(2)]
    outputs = [g.tensor() for _ in range(2 - merges)]
    g.add(name, inputs, table("BidirectionalSequenceRNNOptions", **fields, mergeOutputs=merges), outputs)
    return outputs


def open_batch(g: Subgraph) -> Sequence[int]:
    """Older converters leave the batch open, and give the state one row."""
    x, states = g.input([1, 4, 2]), [g.tensor([1, 3], isVariable=True) for _ in range(2)]
    g.table.tensors[x].shapeSignature = [-1, 4, 2]
    options = table("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4)
    return one(g, "UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *lstm_weights(2, 3, 3, set()), *states], options)


def svdf(g: Subgraph) -> Sequence[int]:
    rows, width, units, rank, memory = sizes(5, 1, 3)
    inputs = [g.input([rows, width]), noise(units * rank, width), noise(units * rank, memory), pick(None, noise(units))]
    state = g.tensor([rows, units * rank * memory], isVariable=True)
    return one(g, "SVDF", [*inputs, state], table("SVDFOptions", rank=rank, fusedActivationFunction=pick(0, 1, 4)))


def window(axes: str, is_dilated: bool = True) -> dict[str, int]:
    fields = {f"stride{axis}": pick(1, 2, 3) for axis in axes} | {"padding": pick(0, 1)}
    fields |= {f"dilation{axis}Factor": pick(1, 2) for axis in axes if is_dilated}
    return fields | {"fusedActivationFunction": pick(0, 1, 2, 3)}


def convolution(g: Subgraph, name: str) -> Sequence[int]:
    (groups, members, outputs), taps, image = sizes(3, 1, 2), sizes(3, 1, 3), sizes(3, 5, 7)
    if name == "CONV_3D":
        inputs: list[Operand] = [g.input([1, *image, members]), noise(*taps, members, outputs), noise(outputs)]
        return one(g, name, inputs, table("Conv3DOptions", **window("DHW")))
    x, bias = g.input([2, *image[1:], groups * members]), noise(groups * outputs)
    if name == "CONV_2D":
        return one(g, name, [x, noise(len(bias), *taps[1:], members), bias], table("Conv2DOptions", **window("HW")))
    bias, options = noise(groups * members * outputs), table("DepthwiseConv2DOptions", **window("HW"))
    return one(g, name, [x, noise(1, *taps[1:], len(bias)), bias], options)


def transposed(g: Subgraph, axes: str) -> Sequence[int]:
    fields, taps, wanted = window(axes, is_dilated=False), sizes(len(axes)), sizes(len(axes), 4, 7)
    reach = [size - (tap - 1) * fields["padding"] for size, tap in zip(wanted, taps, strict=True)]
    x = g.input([2, *[-(-size // fields[f"stride{axis}"]) for size, axis in zip(reach, axes, strict=True)], 2])
    shape, bias = ints([2, *wanted, 3]), noise(3)
    if len(axes) == 3:
        return one(g, "CONV_3D_TRANSPOSE", [shape, noise(*taps, 3, 2), x, bias], table("Conv3DOptions", **fields))
    return one(g, "TRANSPOSE_CONV", [shape, noise(3, *taps, 2), x, bias], table("TransposeConvOptions", **fields))


def pool(g: Subgraph, name: str) -> Sequence[int]:
    options = table("Pool2DOptions", **window("HW", False), filterHeight=pick(1, 2, 3), filterWidth=pick(2, 3, 4))
    return one(g, name, [g.input([2, *sizes(2, 4, 7), 2])], options)


def resize(g: Subgraph, name: str, kind: str) -> Sequence[int]:
    options = table(kind, **pick({}, {"alignCorners": True}, {"halfPixelCenters": True}))
    return one(g, name, [g.input([1, *sizes(2, 1, 7), 2]), ints(sizes(2, 1, 11))], options)


def blocks(g: Subgraph, name: str) -> Sequence[int]:
    block = sizes(pick(1, 2), 1, 3)
    margins = rng.integers(0, 2, (len(block), 2))
    if name == "BATCH_TO_SPACE_ND":
        shape = [2 * int(np.prod(block)), *sizes(len(block), 3), 2]
    else:
        shape = [2, *(3 * np.array(block) - margins.sum(1)), 2]
    return one(g, name, [g.input(shape), ints(block), ints(margins)])


def strided_slice(g: Subgraph) -> Sequence[int]:
    count, x = pick(1, 2, 3), g.input([4, 5, 3, 4])
    kinds = rng.permutation(["range", "range", "range", "shrink", "new", "ellipsis"])[:count]
    steps = [pick(1, 1, 2, -1, -2) if kind == "range" else 1 for kind in kinds]
    begin = [
        pick(-3, 0, 2) if kind == "shrink" else pick(-9, -3, 0, 1) * np.sign(step) for kind, step in zip(kinds, steps)
    ]
    end = [pick(-1, 3, 9) * np.sign(step) for step in steps]

    def mask(wanted: str, is_random: bool = False) -> int:
        return sum(1 << entry for entry, kind in enumerate(kinds) if kind == wanted and (not is_random or flag()))

    masks = {"beginMask": mask("range", True), "endMask": mask("range", True), "shrinkAxisMask": mask("shrink")}
    options = table("StridedSliceOptions", **masks, newAxisMask=mask("new"), ellipsisMask=mask("ellipsis"))
    return one(g, "STRIDED_SLICE", [x, ints(begin), ints(end), ints(steps)], options)


def reduction(g: Subgraph, name: str) -> Sequence[int]:
    dtype = "bool" if name in ("REDUCE_ANY", "REDUCE_ALL") else "float32"
    axes, options = pick(ints(-1), ints([0, 2]), ints([1])), table("ReducerOptions", keepDims=flag())
    return one(g, name, [g.input([2, 3, 2], dtype), axes], options, dtype)


def quantized(g: Subgraph, shape: Sequence[int], axis: int | None, dtype: str = "int8") -> int:
    count = 1 if axis is None else shape[axis]
    scales = (rng.integers(1, 4, count) / 256).astype("f4")
    parameters = table("QuantizationParameters", scale=scales, zeroPoint=[0] * count, quantizedDimension=axis or 0)
    return g.constant(rng.integers(-127, 128, shape).astype("i1").view(dtype), quantization=parameters)


def weights(g: Subgraph) -> Sequence[int]:
    """Each way to store floats that DEQUANTIZE reads."""
    shifted = table("QuantizationParameters", scale=[0.25], zeroPoint=[100])
    nibbles = table("QuantizationParameters", scale=[0.5], zeroPoint=[0])
    stored = [
        g.constant(noise(2, 3).astype("f2")),
        quantized(g, [2, 3], 1),
        g.constant(rng.integers(0, 256, (2, 3)).astype("u1"), quantization=shifted),
        g.constant(rng.integers(0, 256, 2).astype("u1"), shape=[3], type=INT4, quantization=nibbles),
    ]
    x = g.input([2, 3])
    return [g.add("ADD", [x, g.add("DEQUANTIZE", [tensor])]) for tensor in stored]


def branch(g: Subgraph) -> Sequence[int]:
    x, branches = g.input([3]), [Subgraph(g), Subgraph(g)]
    for body, name in zip(branches, ["TANH", "EXP"], strict=True):
        body.give(body.add(name, [body.input([3])], None, [body.tensor([3])]))
    options = table("IfOptions", thenSubgraphIndex=branches[0].index, elseSubgraphIndex=branches[1].index)
    return one(g, "IF", [g.input([1], "bool"), x], options)


def loop(g: Subgraph, start: int, turns: int | None) -> Sequence[int]:
    """Fills a list from `start` on. Without `turns`, it goes on until the sum of the list is large."""
    test, body = Subgraph(g), Subgraph(g)
    (turn, _, items), (i, x, whole) = (
        [own.input([], "int32"), own.input([1, 2]), own.input([6, 2])] for own in (test, body)
    )
    total = test.add("SUM", [items, ints([0, 1])], table("ReducerOptions")) if turns is None else turn
    test.give(*one(test, "LESS", [total, np.array(13, "f4") if turns is None else ints(turns)], dtype="bool"))
    starts = body.add("PACK", [i, ints(0)], table("PackOptions", valuesCount=2), [body.tensor([2], "int32")])
    item = body.add("ADD", [x, np.ones(2, "f4")], None, [body.tensor([1, 2])])
    written = body.add("DYNAMIC_UPDATE_SLICE", [whole, item, starts], None, [body.tensor([6, 2])])
    body.give(*one(body, "ADD", [i, ints(1)], dtype="int32"), item, written)
    outputs = [g.tensor([], "int32"), g.tensor([1, 2]), g.tensor([6, 2])]
    options = table("WhileOptions", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    g.add("WHILE", [ints(start), g.input([1, 2]), noise(6, 2)], options, outputs)
    return outputs


def ring_buffer(g: Subgraph) -> Sequence[int]:
    """Keeps its last inputs in one variable, and weighs them by another that never changes."""

    def handles(own: Subgraph) -> list[int]:
        options = (table("VarHandleOptions", container="", sharedName=name) for name in ("past", "weights"))
        return [own.add("VAR_HANDLE", [], each, [own.tensor(type=RESOURCE)]) for each in options]

    setup = Subgraph(g)
    for handle in handles(setup):
        setup.add("ASSIGN_VARIABLE", [handle, noise(1, 3, 2)], None, [])
    g.add("CALL_ONCE", [], table("CallOnceOptions", initSubgraphIndex=setup.index), [])
    past, scales = handles(g)
    kept = g.add(
        "SLICE", [g.add("READ_VARIABLE", [past], None, [g.tensor([1, 3, 2])]), ints([0, 1, 0]), ints([-1] * 3)]
    )
    g.add(
        "ASSIGN_VARIABLE",
        [past, g.add("CONCATENATION", [kept, g.input([1, 1, 2])], table("ConcatenationOptions", axis=1))],
        None,
        [],
    )
    return one(g, "MUL", [g.add("READ_VARIABLE", [handle], None, [g.tensor([1, 3, 2])]) for handle in (past, scales)])


def parts(g: Subgraph, name: str, inputs: Sequence[Operand], options: Any, dtypes: Sequence[str]) -> Sequence[int]:
    outputs = [g.tensor(dtype=dtype) for dtype in dtypes]
    g.add(name, inputs, options, outputs)
    return outputs


def pointwise(g: Subgraph) -> Iterator[int]:
    x, y, n, p, q = (
        g.input([2, 5]),
        g.input([5]),
        g.input([2, 5], "int32"),
        g.input([2, 5], "bool"),
        g.input([2], "bool"),
    )
    wide = g.add("MUL", [x, np.array(8, "f4")], None, [g.tensor([2, 5])])
    positive, divisors = g.add("EXP", [x]), np.array([3, -2, 1.5, -3, 2], "f4")
    unary = "ABS NEG SIGN SIN COS FLOOR CEIL ROUND LOGISTIC TANH RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU HARD_SWISH"
    yield from (g.add(name, [wide]) for name in [*unary.split(), "SQUARE", "LOG_SOFTMAX", "ZEROS_LIKE"])
    yield from (g.add(name, [positive]) for name in ("SQRT", "RSQRT", "LOG"))
    yield from (g.add(name, [positive, y]) for name in ("MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE"))
    for code, name in enumerate(["Add", "Sub", "Mul", "Div"]):
        yield g.add(name.upper(), [wide, divisors], table(f"{name}Options", fusedActivationFunction=code))
    for name in ("FLOOR_DIV", "FLOOR_MOD", "DIV"):
        yield from (g.add(name, [wide, divisors]), *one(g, name, [n, ints(divisors)], dtype="int32"))
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield from one(g, name, [n, ints(1)], dtype="bool")
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        yield from one(g, name, [p, noise(5) > 0], dtype="bool")
    yield from one(g, "LOGICAL_NOT", [p], dtype="bool")
    yield from (g.add("GELU", [wide], table("GeluOptions", approximate=is_rough)) for is_rough in (False, True))
    yield from (g.add("LEAKY_RELU", [x], table("LeakyReluOptions", alpha=0.3)), g.add("PRELU", [x, divisors]))
    yield from (g.add("SELECT", [q, x, wide]), g.add("SELECT", [p, x, wide]), g.add("SELECT_V2", [p, y, x]))
    yield from (g.add("ADD_N", [x, wide, x]), g.add("CAST", [p]), *one(g, "CAST", [wide], dtype="int32"))
    yield from (
        g.add("SOFTMAX", [x], table("SoftmaxOptions", beta=0.7)),
        g.add("L2_NORMALIZATION", [x], table("L2NormOptions")),
    )


def shapes(g: Subgraph) -> Iterator[int]:
    x, floats = g.input([2, 1, 6]), ["float32"] * 3
    yield from one(g, "SHAPE", [x], table("ShapeOptions", outType=2), "int32") + one(g, "RANK", [x], dtype="int32")
    yield from (g.add("RESHAPE", [x, ints([-1, 4])]), g.add("RESHAPE", [x], table("ReshapeOptions", newShape=[3, -1])))
    yield from (g.add("SQUEEZE", [x], table("SqueezeOptions", squeezeDims=axes)) for axes in ([], [-2]))
    yield from (g.add("EXPAND_DIMS", [x, ints(-2)]), g.add("TRANSPOSE", [x, ints([2, 0, 1])]))
    yield from (g.add("BROADCAST_TO", [x, ints([2, 2, 3, 6])]), g.add("TILE", [x, ints([1, 2, 2])]))
    yield from one(g, "BROADCAST_ARGS", [ints([2, 1, 3]), ints([4, 1])], dtype="int32")
    yield from (
        g.add("FILL", [ints([2, 3]), g.input([])]),
        *one(g, "RANGE", [ints(7), ints(-2), ints(-3)], dtype="int32"),
    )
    yield g.add("CONCATENATION", [x, noise(2, 2, 6)], table("ConcatenationOptions", axis=-2))
    yield from (g.add("PACK", [x, noise(2, 1, 6)], table("PackOptions", valuesCount=2, axis=axis)) for axis in (1, -1))
    yield from parts(g, "UNPACK", [x], table("UnpackOptions", num=2, axis=-3), floats[:2])
    yield from parts(g, "SPLIT", [ints(-1), x], table("SplitOptions", numSplits=3), floats)
    yield from parts(g, "SPLIT_V", [x, ints([1, -1, 2]), ints(2)], table("SplitVOptions", numSplits=3), floats)
    margins = ints([[1, 0], [0, 0], [2, 3]])
    yield from (g.add("PAD", [x, margins]), g.add("PADV2", [x, margins, noise()]))
    yield g.add("MIRROR_PAD", [x, margins], table("MirrorPadOptions"))
    yield from (g.add("SLICE", [x, ints([1, 0, 2]), ints([-1, 1, 3])]), g.add("REVERSE_V2", [x, ints([2])]))
    yield g.add(
        "STRIDED_SLICE",
        [x, ints([0, 0, 2]), ints([2, 1, 3]), ints([1, 1, 1])],
        table("StridedSliceOptions", offset=True),
    )
    yield g.add("DYNAMIC_UPDATE_SLICE", [x, noise(1, 1, 3), ints([-1, 0, 5])])


def indices(g: Subgraph) -> Iterator[int]:
    x, places = g.input([2, 4, 3]), ints([[2, 0], [1, 2]])
    for axis, batch in [(1, 0), (-1, 0), (1, 1)]:
        yield g.add("GATHER", [x, places], table("GatherOptions", axis=axis, batchDims=batch))
    yield from (g.add("GATHER_ND", [x, ints([[1, 3], [0, 2]])]), g.add("EMBEDDING_LOOKUP", [ints([1, 1, 0]), x]))
    yield g.add("SCATTER_ND", [ints([[2], [2]]), x, ints([3, 4, 3])])
    yield g.add("ONE_HOT", [g.input([2, 4], "int32"), ints(3), noise(), noise()], table("OneHotOptions", axis=1))
    yield from one(g, "WHERE", [g.input([3, 3], "bool")], dtype="int64")
    yield g.add("REVERSE_SEQUENCE", [x, ints([3, 2])], table("ReverseSequenceOptions", seqDim=1))
    yield from one(g, "ARG_MAX", [x, ints(1)], table("ArgMaxOptions", outputType=2), "int32")
    yield from one(g, "ARG_MIN", [x, ints([-1])], table("ArgMinOptions", outputType=4), "int64")
    yield from parts(g, "TOPK_V2", [x, ints(2)], None, ["float32", "int32"])
    yield from (
        g.add("CUMSUM", [x, ints(1)], table("CumsumOptions", exclusive=on, reverse=not on)) for on in (False, True)
    )


def products(g: Subgraph) -> Iterator[int]:
    x = g.input([2, 3, 3])
    for keeps in (False, True):
        options = table("FullyConnectedOptions", keepNumDims=keeps, fusedActivationFunction=pick(1, 2))
        yield g.add("FULLY_CONNECTED", [x, noise(4, 3), noise(4) if keeps else None], options)
        yield g.add("BATCH_MATMUL", [x, noise(3, 3)], table("BatchMatMulOptions", adjX=keeps, adjY=not keeps))
    yield g.add("FULLY_CONNECTED", [x, g.input([2, 9]), None], table("FullyConnectedOptions"))


def spectra(g: Subgraph) -> Iterator[int]:
    x = g.input([2, 3, 6])
    for lengths in ([1, 8], [4, 4]):
        spectrum = one(g, "RFFT2D", [x, ints(lengths)], dtype="complex64")[0]
        flat = one(g, "RESHAPE", [spectrum, ints([2, -1])], dtype="complex64")[0]
        yield from (g.add("REAL", [spectrum]), g.add("IMAG", [flat]), g.add("COMPLEX_ABS", [flat]))


def hybrid(g: Subgraph, dtype: str) -> Iterator[int]:
    x, state = g.input([1, 4, 8]), g.tensor([1, 5], isVariable=True)
    yield g.add("FULLY_CONNECTED", [x, quantized(g, [3, 8], None, dtype), noise(3)], table("FullyConnectedOptions"))
    inputs: list[Operand] = [x, quantized(g, [5, 8], None, dtype), quantized(g, [5, 5], None, dtype), noise(5), state]
    yield g.add("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, table("SequenceRNNOptions", fusedActivationFunction=4))
    yield g.add("EMBEDDING_LOOKUP", [ints([2, 0]), quantized(g, [3, 4], None, dtype)])


def makers() -> Iterator[tuple[str, int, Callable[[Subgraph], Any]]]:
    """Each with its name and the number of its cases."""
    for kind in ("UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_", ""):
        yield f"{kind}LSTM", {"U": 32, "B": 12, "": 6}[kind[:1]], partial(lstm, name=f"{kind}LSTM")
        yield f"{kind}RNN", 8 if kind else 3, partial(rnn, name=f"{kind}RNN")
    yield from ((name, 6, partial(convolution, name=name)) for name in ("CONV_2D", "DEPTHWISE_CONV_2D"))
    yield "CONV_3D", 3, partial(convolution, name="CONV_3D")
    yield "TRANSPOSE_CONV", 10, partial(transposed, axes="HW")
    yield "CONV_3D_TRANSPOSE", 2, partial(transposed, axes="DHW")
    yield from ((name, 4, partial(pool, name=name)) for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"))
    for name, kind in [("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor")]:
        yield f"RESIZE_{name}", 6, partial(resize, name=f"RESIZE_{name}", kind=f"Resize{kind}Options")
    yield from ((name, 4, partial(blocks, name=name)) for name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))
    for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"):
        yield name, 2, partial(reduction, name=name)
    yield from [("SVDF", 5, svdf), ("STRIDED_SLICE", 24, strided_slice), ("IF", 2, branch)]
    for start, turns in [(0, 6), (0, 4), (0, 0), (2, 5), (0, None)]:
        yield f"WHILE-{start}-{turns}", 1, partial(loop, start=start, turns=turns)
    yield from ((own.__name__, 1, own) for own in (weights, ring_buffer, pointwise, shapes, indices, products, spectra))
    yield from ((f"dynamic-{dtype}", 1, partial(hybrid, dtype=dtype)) for dtype in ("int8", "uint8"))
    yield "open_batch", 1, open_batch


def make(name: str, maker: Callable[[Subgraph], Any]) -> Case:
    g = Subgraph()
    file, ports = g.give(*maker(g)), [g.table.tensors[index] for index in g.table.inputs]
    has_state = name == "ring_buffer" or any(tensor.isVariable for tensor in g.table.tensors)

    def values(port: Any) -> Array:
        floats = noise(*port.shape)
        return np.asarray({0: floats, 2: ints(4 * floats), 6: floats > 0}[port.type])

    calls = [[values(port) for port in ports] for _ in range(3 if has_state else 1)]
    return case(file, calls, name.startswith("dynamic"))


if __name__ == "__main__":
    every = ((name, index, maker) for name, count, maker in makers() for index in range(count))
    save("tflite-operators", {f"{name}-{index}": make(name, maker) for name, index, maker in every})
