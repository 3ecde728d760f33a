"""Writes `tflite-refused.zip`: files that must not run. Needs `ai-edge-litert`."""

from collections.abc import Callable
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from archive import save
from litert import RESOURCE, Operand, Subgraph, table

ONES = np.ones((2, 2), "f4")


def single(name: str, options: Any = None, *more: Operand) -> bytes:
    g = Subgraph()
    return g.give(g.add(name, [g.input([2, 2]), *more], options))


def weighted(dtype: str = "f4", **fields: object) -> bytes:
    g = Subgraph()
    return g.give(g.add("FULLY_CONNECTED", [g.input([2, 2]), g.constant(ONES.astype(dtype), **fields)]))


def integer() -> bytes:
    g = Subgraph()
    codes = g.tensor([2], "int8", quantization=table("QuantizationParameters", scale=[0.5], zeroPoint=[3]))
    return g.give(g.add("DEQUANTIZE", [g.add("QUANTIZE", [g.input([2])], None, [codes])]))


def branch(g: Subgraph, index: int, count: int = 1) -> bytes:
    """Has `g` call the subgraph at `index` either way, on so many values."""
    flag, options = g.input([], "bool"), table("IfOptions", thenSubgraphIndex=index, elseSubgraphIndex=index)
    values = [g.input([2]) for _ in range(count)]
    return g.give(g.add("IF", [flag, flag, *values], options, [g.tensor(name="if" * 100)]))


def doubling() -> bytes:
    """Each subgraph calls the next twice."""
    g = Subgraph()
    for index in range(1, 16):
        branch(g, index, 100)
        g = Subgraph(g)
    return g.give([g.input([2]) for _ in range(101)][-1])


def assigning() -> bytes:
    g = Subgraph()
    body = Subgraph(g)
    _, x = body.input([], "bool"), body.input([2])
    handle = body.add("VAR_HANDLE", [], table("VarHandleOptions", sharedName="count"), [body.tensor(type=RESOURCE)])
    body.add("ASSIGN_VARIABLE", [handle, x], None, [])
    body.give(x)
    return branch(g, body.index)


def shared_weights() -> bytes:
    """Thousands of tensors have one buffer."""
    g = Subgraph()
    first = g.constant(np.zeros(1 << 18, "i4"))
    others = [g.tensor([1 << 18], "int32", buffer=g.table.tensors[first].buffer, name="") for _ in range(500)]
    return g.give(g.add("ADD_N", others))


def shared_tables() -> bytes:
    """One tensor of a long name is listed thousands of times."""
    builder = flatbuffers.Builder()

    def repeated(offset: int, count: int) -> int:
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def holding(start: Callable[..., None], add: Callable[..., None], offset: int) -> int:
        start(builder)
        add(builder, offset)
        if start is schema.ModelStart:
            schema.ModelAddVersion(builder, 3)
        return int(builder.EndObject())

    tensor = holding(schema.TensorStart, schema.TensorAddName, builder.CreateString("x" * 60000))
    subgraph = holding(schema.SubGraphStart, schema.SubGraphAddTensors, repeated(tensor, 200))
    builder.Finish(holding(schema.ModelStart, schema.ModelAddSubgraphs, repeated(subgraph, 200)), b"TFL3")
    return bytes(builder.Output())


FILES = {
    "flex": single("FlexTensorListReserve"),
    "integer": integer(),
    "custom": single("Mfcc"),
    "builtin": single("UNIQUE"),
    "tanh": single("ADD", table("AddOptions", fusedActivationFunction=4), ONES),
    "basic": single("LSTM", table("LSTMOptions", kernelType=1)),
    "linear": single("LSTM", table("LSTMOptions")),
    "shuffled": single("FULLY_CONNECTED", table("FullyConnectedOptions", weightsFormat=1), ONES),
    "newer": single("FULLY_CONNECTED", table("FullyConnectedOptions", quantSpec=[1]), ONES),
    "symmetric": single("MIRROR_PAD", table("MirrorPadOptions", mode=1), ONES.astype("i4")),
    "sparse": weighted(sparsity=table("SparsityParameters")),
    "shifted": weighted("i1", quantization=table("QuantizationParameters", scale=[0.5], zeroPoint=[3])),
    "assigning": assigning(),
    "endless": branch(Subgraph(), 0),
    "doubling": doubling(),
    "weights": shared_weights(),
    "tables": shared_tables(),
}

if __name__ == "__main__":
    save("tflite-refused", {name: (file, []) for name, file in FILES.items()})
