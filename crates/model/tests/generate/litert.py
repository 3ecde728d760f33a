"""What the TFLite generators share: writing a file table by table, and getting LiteRT's answers for one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Array = NDArray[Any]
Run = tuple[dict[str, Array], dict[str, Array]]
Case = tuple[bytes, list[Run]]
# A tensor's index, a constant, or an optional input that is left out.
Operand = int | Array | None

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "complex64": 8, "int8": 9}
RESOURCE, INT4 = 13, 17


def to_bytes(model: schema.ModelT) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def table(kind: str, **fields: object) -> Any:
    result = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        getattr(result, name)
        setattr(result, name, value)
    return result


class Subgraph:
    """The first of a file, or a further one of the file that has `other`."""

    def __init__(self, other: Subgraph | None = None) -> None:
        empty = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
        self.model: schema.ModelT = other.model if other else empty
        self.index = len(self.model.subgraphs)
        self.table = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.table)

    def tensor(self, shape: Sequence[int] = (), dtype: str = "float32", **fields: object) -> int:
        index = len(self.table.tensors)
        fields = {"name": f"t{index}", "shape": list(shape), "type": TYPES[dtype], **fields}
        self.table.tensors.append(table("Tensor", **fields))
        return index

    def input(self, shape: Sequence[int], dtype: str = "float32") -> int:
        self.table.inputs.append(self.tensor(shape, dtype))
        return int(self.table.inputs[-1])

    def constant(self, values: Array, **fields: Any) -> int:
        self.model.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        fields = {"shape": values.shape, **fields}
        return self.tensor(dtype=values.dtype.name, buffer=len(self.model.buffers) - 1, **fields)

    def add(
        self, name: str, inputs: Iterable[Operand], options: Any = None, outputs: Sequence[int] | None = None
    ) -> int:
        """Adds an operator, which by default has one result of floats. Returns its first result."""
        code, codes = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM), self.model.operatorCodes
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom))
        codes[-1].version = 2 if name == "BROADCAST_TO" else 1
        places = [-1 if x is None else x if isinstance(x, int) else self.constant(x) for x in inputs]
        results = [self.tensor()] if outputs is None else list(outputs)
        operator = table("Operator", opcodeIndex=len(codes) - 1, inputs=places, outputs=results, builtinOptions=options)
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1], 0)
        self.table.operators.append(operator)
        return results[0] if results else -1

    def give(self, *outputs: int) -> bytes:
        """Sets its outputs, and returns the file."""
        self.table.outputs = list(outputs)
        return to_bytes(self.model)


def interpreter(file: bytes) -> Interpreter:
    """With LiteRT's own kernels, which have every option."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=file, experimental_op_resolver_type=kernels)


def answers(litert: Interpreter, calls: Sequence[Sequence[Array]]) -> list[Run]:
    """Those of one call after another, so that variables carry over."""
    ports, runs = litert.get_input_details(), []
    for port, array in zip(ports, calls[0], strict=True):
        litert.resize_tensor_input(port["index"], array.shape, strict=True)
    litert.allocate_tensors()
    for arrays in calls:
        for port, array in zip(ports, arrays, strict=True):
            litert.set_tensor(port["index"], array)
        litert.invoke()
        outputs = {port["name"]: litert.get_tensor(port["index"]) for port in litert.get_output_details()}
        runs.append(({port["name"]: array for port, array in zip(ports, arrays, strict=True)}, outputs))
    return runs


def dequantized(file: bytes) -> bytes:
    """A dynamic-range file with the floats that its 8-bit weights stand for."""
    model = schema.ModelT.InitFromPackedBuf(file, 0)
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            if tensor.quantization is None or tensor.quantization.scale is None:
                continue
            if (data := model.buffers[tensor.buffer].data) is not None:
                codes, scale = np.frombuffer(bytes(data), np.int8).reshape(tensor.shape), tensor.quantization.scale
                after = codes.ndim - 1 - tensor.quantization.quantizedDimension
                values = codes * np.asarray(scale, np.float32).reshape(-1, *[1] * after)
                model.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
                tensor.buffer = len(model.buffers) - 1
            tensor.type, tensor.quantization = TYPES["float32"], None
    for code in model.operatorCodes:
        if code.builtinCode == schema.BuiltinOperator.DEQUANTIZE:
            code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
            code.version = 1
    return to_bytes(model)


def case(file: bytes, calls: Sequence[Sequence[Array]], is_dynamic: bool = False) -> Case:
    """A dynamic-range file has the answers for its dequantised weights, and then its own for the first call."""
    if is_dynamic:
        return file, answers(interpreter(dequantized(file)), calls) + answers(interpreter(file), calls[:1])
    return file, answers(interpreter(file), calls)
