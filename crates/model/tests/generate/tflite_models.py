"""Writes `tflite-models.zip`: seeded Keras 2 and 3 models as TensorFlow's converter writes them, with LiteRT's answers.

Needs `tensorflow`, `tf_keras` and `ai-edge-litert`. A case's name has its kind, its version of Keras and its weights.
"""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from archive import save
from litert import Array, Case, case

rng = np.random.default_rng(0)
CELLS = ("LSTM", "GRU", "SimpleRNN")
STEPS, TOKENS = 12, 70
# It takes the module of layers, and the input.
Network = Callable[[Any, Any], Any]


def noise(*shape: int) -> Array:
    return (rng.integers(-8, 9, shape) / 16).astype("f4")


def pick(*choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def recurrent(L: Any, cell: str = "", units: int = 3, **options: object) -> Any:
    cell = cell or pick(*CELLS)
    more = {"reset_after": pick(False, True)} if cell == "GRU" else {}
    return getattr(L, cell)(units, **{"return_sequences": True, **more, **options})


def alone(cell: str, is_masked: bool = False, **options: Any) -> Network:
    return lambda L, x: recurrent(L, cell, **options)(L.Masking()(x) if is_masked else x)


def causal_layer(L: Any, x: Any) -> Any:
    dilation, activation = pick(2, 3), pick("relu", "tanh", "gelu", "swish", "elu", "selu", "softplus", "softsign")
    choices = [
        lambda: L.Conv1D(3, 3, padding="causal", dilation_rate=dilation, activation=activation)(x),
        lambda: L.DepthwiseConv1D(2, dilation_rate=dilation)(L.ZeroPadding1D((dilation, 0))(x)),
        lambda: L.SeparableConv1D(3, 2)(L.ZeroPadding1D((1, 0))(x)),
        lambda: L.Dense(4, activation)(x),
        lambda: L.LayerNormalization()(x),
        lambda: L.PReLU(shared_axes=[1])(L.BatchNormalization()(x)),
        lambda: pick(L.Add, L.Multiply, L.Maximum, L.Concatenate)()([x, recurrent(L, units=x.shape[-1])(x)]),
    ]
    return pick(*choices)()


def any_layer(L: Any, x: Any) -> Any:
    padding = pick("same", "valid")
    choices = [
        lambda: L.Conv1D(3, 2, strides=pick(1, 2), padding=padding)(x),
        lambda: L.Conv1D(3, 2, dilation_rate=2, padding="same")(x),
        lambda: L.Conv1DTranspose(2, 3, strides=2, padding=padding)(x),
        lambda: pick(L.MaxPooling1D, L.AveragePooling1D)(2, padding=padding)(x),
        lambda: L.TimeDistributed(L.Dense(2))(x),
        lambda: L.Cropping1D((1, 2))(L.UpSampling1D(2)(x)),
        lambda: L.Bidirectional(recurrent(L), merge_mode=pick("concat", "sum", "ave", "mul"))(x),
        lambda: recurrent(L, go_backwards=True, activation=pick("relu", "tanh"))(x),
        lambda: pick(L.Attention, L.AdditiveAttention)()([x, x]),
        lambda: L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=pick(False, True)),
        lambda: L.UnitNormalization()(L.GroupNormalization(1)(x)),
        lambda: L.RepeatVector(6)(recurrent(L, return_sequences=False)(x)),
    ]
    return pick(*choices)()


def causal(L: Any, x: Any) -> Any:
    return L.Dense(2)(causal_layer(L, recurrent(L)(causal_layer(L, x))))


def mixed(L: Any, x: Any) -> Any:
    head = pick(L.GlobalAveragePooling1D(), L.GlobalMaxPooling1D(), L.Flatten(), recurrent(L, return_sequences=False))
    return L.Dense(3, "softmax")(head(any_layer(L, any_layer(L, any_layer(L, x)))))


def image(L: Any, x: Any) -> Any:
    x = L.BatchNormalization()(L.Conv2D(2, 2, dilation_rate=(2, 1), padding="same")(L.Reshape((-1, 3, 1))(x)))
    return recurrent(L)(L.Reshape((-1, 2))(L.MaxPooling2D((1, 3))(x)))


def decoder(L: Any, x: Any) -> Any:
    _, *states = L.LSTM(3, return_state=True)(x)
    return recurrent(L, "LSTM")(x, initial_state=states)


def large(cell: str) -> Network:
    """The converter quantises only tensors of 1,024 values or more."""
    return lambda L, x: L.Dense(2)(
        recurrent(L, cell, 32)(L.Conv1D(32, 2, padding="causal")(L.Embedding(TOKENS, 16)(x)))
    )


def convert(K: Any, network: Network, shape: Sequence[int | None], weights: str = "f32") -> Case:
    """An input of two axes has tokens."""
    x = K.Input(batch_shape=shape, dtype="int32" if len(shape) == 2 else "float32", name="x")
    model = K.Model(x, network(K.layers, x))
    for layer in model.layers:
        arrays = [noise(*array.shape) / (2 if array.size >= 1024 else 1) for array in layer.get_weights()]
        layer.set_weights([abs(array) + 0.5 for array in arrays] if "batch_norm" in layer.name else arrays)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [] if weights == "f32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] if weights == "f16" else []
    converter.exclude_conversion_metadata = True
    with contextlib.redirect_stdout(io.StringIO()):
        file = converter.convert()

    def values() -> Array:
        sizes = [size or STEPS + 1 for size in shape]
        if len(shape) == 2:
            return (rng.integers(1, TOKENS, sizes) * (rng.random(sizes) < 0.7)).astype("i4")
        return np.asarray(noise(*sizes) * (rng.random([*sizes[:2], 1]) < 0.8), "f4")

    return case(file, [[values()], [values()]], weights == "dynamic")


def cases(K: Any) -> Iterator[tuple[str, Case]]:
    for cell in CELLS:
        variants: dict[str, tuple[Network, list[int | None]]] = {
            "fixed": (alone(cell), [2, STEPS, 3]),
            "open": (alone(cell, use_bias=False), [1, None, 3]),
            "last": (alone(cell, return_sequences=False), [1, STEPS, 3]),
            "masked": (alone(cell, is_masked=True), [2, STEPS, 3]),
            "stateful": (alone(cell, stateful=True), [1, STEPS, 3]),
            "step": (alone(cell, stateful=True), [1, 1, 3]),
        }
        yield from ((f"cell-{cell}-{name}", convert(K, *variant)) for name, variant in variants.items())
    yield "cell-LSTM-hard", convert(K, alone("LSTM", recurrent_activation="hard_sigmoid"), [1, STEPS, 3])
    for after in (False, True):
        linear = alone("GRU", activation=None, recurrent_activation="hard_sigmoid", reset_after=after)
        yield f"cell-GRU-linear-{after}", convert(K, linear, [1, STEPS, 3])
    yield "cell-LSTM-f16", convert(K, alone("LSTM"), [1, STEPS, 3], "f16")
    yield "decoder", convert(K, decoder, [1, STEPS, 3])
    yield (
        "tagger",
        convert(K, lambda L, x: L.Bidirectional(recurrent(L))(L.Embedding(TOKENS, 2, mask_zero=True)(x)), [2, 6]),
    )
    yield "image", convert(K, image, [1, None, 3])
    yield "convlstm", convert(K, lambda L, x: L.ConvLSTM1D(2, 2)(L.Reshape((4, 3, 3))(x)), [1, STEPS, 3])
    for index in range(6):
        yield f"causal-{index}", convert(K, causal, [1, pick(None, STEPS), 3], pick("f32", "f32", "f16"))
        yield f"mixed-{index}", convert(K, mixed, [pick(1, 2), STEPS, 3], pick("f32", "f32", "f16"))
    cell = "LSTM" if K is tf_keras else "GRU"
    yield f"dynamic-{cell}", convert(K, large(cell), [1, STEPS], "dynamic")


if __name__ == "__main__":
    versions = {"keras2": tf_keras, "keras3": keras}
    save("tflite-models", {f"{name}-{version}": own for version, K in versions.items() for name, own in cases(K)})
