"""The operations that a functional model records, on two tensors of `[N, 5, 4]`, in the version of Keras that runs."""

import numpy as np
import tensorflow as tf
from keras_models import IS_LEGACY, keras


def syntax(x, y):
    arithmetic = [
        x + y,
        2.0 - x,
        x * np.arange(4, dtype="f4"),
        x / (abs(y) + 1),
        -x,
        x**2,
        x // 0.3,
        x % 0.3,
        x > y,
        x <= 0,
    ]
    return [*arithmetic, x[:, -1], x[:, 1:-1, ::2], x[..., None, 1:3], x[:, ::-1, 0], x[0]]


def each(module, names, *operands, **options):
    return [getattr(module, name)(*operands, **options) for name in names.split()]


def functions(x, y):
    ops = tf.math if IS_LEGACY else keras.ops
    return [
        *each(ops, "exp erf floor ceil round sin cos tan sinh cosh tanh sigmoid softplus sign square", x),
        *each(ops, "expm1 asinh atanh" if IS_LEGACY else "expm1 arcsinh arctanh", x / 2),
        *each(ops, "atan2" if IS_LEGACY else "arctan2", x, y),
        *each(ops, "log log1p sqrt rsqrt reciprocal", abs(x) + 0.5),
        *each(ops, "maximum minimum equal not_equal greater_equal less divide_no_nan", x, y),
        *each(ops, "logical_and logical_or logical_xor", x > 0, y > 0),
        *each(tf.nn if IS_LEGACY else ops, "relu relu6 elu selu silu softsign gelu leaky_relu softmax log_softmax", x),
    ]


def of_tensorflow(x, y):
    rows, reductions = tf.shape(x)[0], "sum mean max min prod logsumexp std variance"
    return [
        *each(tf.math, " ".join(f"reduce_{name}" for name in reductions.split()), x, axis=1),
        *each(tf, "reduce_any reduce_all", x > 0, axis=[-1], keepdims=True),
        *each(tf, "argmax argmin cumsum norm expand_dims", x + y / 64, axis=1),
        *each(tf, "concat stack", [x, y], axis=-1),
        *each(tf, "zeros_like ones_like identity stop_gradient transpose", x),
        *tf.split(x, 2, axis=-1),
        *tf.split(x, [1, -1, 2], axis=1),
        *tf.unstack(x, axis=2),
        tf.reshape(x, (rows, -1)),
        tf.reshape(y, tf.shape(x)),
        tf.zeros((rows, 2)),
        tf.fill([rows, 2], 0.5),
        x[:, : tf.shape(y)[1] - 1],
        tf.matmul(x, y, transpose_b=True),
        x @ tf.ones((4, 2)),
        tf.cast(x > 0, tf.float32),
        tf.clip_by_value(x, 0, 0.5),
        tf.where(x > 0, x, y),
        tf.squeeze(x[:, :1], 1),
        tf.transpose(x, [0, 2, 1]),
        tf.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=2),
        tf.tile(x, [1, 2, 1]),
        tf.repeat(x, 2, axis=1),
        tf.reverse(x, [1]),
        tf.gather(x, [1, 0], axis=1),
        tf.slice(x, [0, 1, 0], [-1, 2, 3]),
        tf.one_hot(tf.argmax(x + y / 64, -1), 4),
        tf.math.l2_normalize(x, -1),
        tf.repeat(x, 2),
        tf.roll(x, 2, 1),
        tf.linalg.band_part(x, 1, 0),
        tf.range(rows),
        tf.sequence_mask(tf.argmax(x[:, 0] + y[:, 0] / 64, -1), 4),
        tf.tensordot(x, y, [[1], [1]]),
        tf.clip_by_value(x, 0, np.inf),
        *tf.nn.moments(x, [1]),
        *tf.math.top_k(x + np.arange(4, dtype="f4") / 512, 2),
        tf.add_n([x, y, x]),
        keras.backend.sum(x, axis=1),
    ]


def of_keras(x, y):
    ops = keras.ops
    return [
        *each(ops, "sum mean max min prod logsumexp std var", x, axis=[1]),
        *each(ops, "norm cumsum flip expand_dims softmax normalize", x, axis=1),
        *each(ops, "any all", x > 0, axis=-1, keepdims=True),
        *each(ops, "argmax argmin", x + y / 64, axis=1),
        *each(ops, "concatenate stack", [x, y], axis=-1),
        *each(ops, "zeros_like ones_like copy stop_gradient transpose ravel sum", x),
        *each(ops, "swapaxes moveaxis", x, 1, 2),
        *ops.split(x, 2, axis=-1),
        *ops.split(x, [1, 3], axis=1),
        *ops.unstack(x, axis=2),
        ops.reshape(x, (-1, 20)),
        ops.matmul(x, ops.transpose(y, (0, 2, 1))),
        ops.einsum("btf,bsf->bts", x, y),
        ops.cast(x > 0, "float32"),
        ops.clip(x, 0, 0.5),
        ops.where(x > 0, x, y),
        ops.squeeze(x[:, :1], 1),
        ops.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=2),
        ops.tile(x, [1, 2, 1]),
        ops.repeat(x, 2, axis=1),
        ops.take(x, [1, 0], axis=1),
        ops.take_along_axis(x, ops.argmax(y + x / 64, -1, keepdims=True), -1),
        ops.one_hot(ops.argmax(x + y / 64, -1), 4),
        *each(ops, "tril triu diff nan_to_num average", x),
        *each(ops, "dot append", x, ops.transpose(y, (0, 2, 1))),
        *ops.moments(x, [1]),
        *ops.top_k(x + np.arange(4, dtype="f4") / 512, 2),
        ops.hstack([x, y]),
        ops.roll(x, 2, 1),
        ops.tensordot(x, y, [[1], [1]]),
        ops.softmax(x, axis=None),
        ops.clip(x, 0, np.inf),
        x + ops.array([1.0, 2, 3, 4]),
    ]


OPERATIONS = {"syntax": syntax, "functions": functions, "library": of_tensorflow if IS_LEGACY else of_keras}
