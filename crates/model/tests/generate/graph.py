"""Builds a small random ONNX graph, and has ONNX Runtime answer it."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


class Graph:
    def __init__(self, rng, is_empty):
        self.rng, self.is_empty = rng, is_empty
        self.opset = self.pick(9, 11, 13, 18, 22)
        self.nodes, self.constants, self.inputs, self.count = [], [], {}, 0
        self.shapes = {}

    def since(self, opset):
        self.opset = max(self.opset, opset)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flip(self):
        return self.pick(0, 1)

    def int(self, low, high):
        """Both bounds are included."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=0, most=4):
        """One axis may be longer than a vector, and in an empty case one has size 0."""
        shape = self.ints(1, 3, self.int(max(least, self.is_empty), most))
        if shape:
            shape[self.int(0, len(shape) - 1)] = 0 if self.is_empty else self.pick(2, 4, 9 if len(shape) > 2 else 19)
        return shape

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.pick(0, self.int(0, len(shape))) :]]

    def signed(self, axis, rank):
        """The axis, counted from either end where the opset allows it."""
        return int(axis - rank * self.flip() * (self.opset >= 11))

    def axis(self, rank):
        return self.signed(self.int(0, rank - 1), rank)

    def axes(self, rank, least=1):
        return [self.signed(axis, rank) for axis in self.rng.permutation(rank)[: self.int(least, rank)]]

    def values(self, shape, dtype=np.float32, low=-2, high=2):
        """Floats are sixteenths, which compress well and are sometimes equal."""
        if dtype == np.float32:
            return np.asarray(self.rng.integers(16 * low, 16 * high + 1, shape) / 16, dtype)
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def constant(self, array, dtype=None):
        self.constants.append(numpy_helper.from_array(np.asarray(array, dtype), self.name()))
        return self.constants[-1].name

    def input(self, array):
        self.inputs[self.name()] = np.array(array, order="C")
        return f"v{self.count}"

    def setting(self, array, dtype=np.int64):
        """An operand that a plan has to know. It is usually stored."""
        return self.pick(self.constant, self.constant, self.input)(np.asarray(array, dtype))

    def data(self, array):
        """An operand that is an input, or a transposed or strided view of one."""
        form = self.pick("dense", "transposed", "strided") if array.ndim and array.size else "dense"
        if form == "transposed":
            order = self.rng.permutation(array.ndim)
            return self.node("Transpose", self.input(array.transpose(order)), perm=np.argsort(order).tolist())
        if form == "strided" and self.opset >= 10:
            axis = self.int(0, array.ndim - 1)
            bounds = [self.constant([value], np.int64) for value in (1, 1 << 40, axis, 2)]
            return self.node("Slice", self.input(array.repeat(2, axis)), *bounds)
        return self.input(array)

    def floats(self, shape, **bounds):
        return self.data(self.values(shape, **bounds))

    def either(self, array):
        return self.pick(self.data, self.constant)(array)

    def node(self, operator, *inputs, outputs=None, **attributes):
        """Returns its output, or a list of that many `outputs`. Attributes that are `None` are left out."""
        names = [self.name() for _ in range(outputs or 1)]
        attributes = {key: value for key, value in attributes.items() if value is not None}
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names if outputs else names[0]

    def moved(self, opset, operator, inputs, name, values, **attributes):
        """A node whose attribute `name` is its last input from `opset` on."""
        if self.opset < opset or values is None:
            return self.node(operator, *inputs, **{name: values}, **attributes)
        return self.node(operator, *inputs, self.setting(values), **attributes)

    def branch(self, build):
        outer, self.nodes = self.nodes, []
        output = helper.make_tensor_value_info(build(), onnx.TensorProto.FLOAT, None)
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, "branch", [], [output])

    def answer(self, outputs):
        """The file, and its one run."""
        outputs = [outputs] if isinstance(outputs, str) else outputs
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), self.shapes.get(name, [None] * array.ndim)
            )
            for name, array in self.inputs.items()
        ]
        graph = helper.make_graph(
            self.nodes, "", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], self.constants
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        file = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        results = onnxruntime.InferenceSession(file, options).run(outputs, self.inputs)
        return file, [(self.inputs, dict(zip(outputs, results)))]
