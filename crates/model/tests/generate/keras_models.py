"""Writes `keras-VERSION.zip`: small models as one version of Keras saves them, with its answers.

Run it once in each version. `TF_USE_LEGACY_KERAS=1` picks `tf_keras`, which is Keras 2.
"""

import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
from archive import save

if os.environ.get("TF_USE_LEGACY_KERAS"):
    import tf_keras as keras
else:
    import keras

L = keras.layers
IS_LEGACY = keras.__version__.startswith("2")
rng = np.random.default_rng(0)
# Rows with nothing masked, with a masked start, with a hole and a masked end, and with nothing else.
MASK = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)
SEQUENCES = {"return_sequences": True}


def noise(*shape):
    return (rng.integers(-8, 9, shape) / 16).astype("f4")


DATA = {
    "x": (noise(4, 5, 3) + 1 / 32) * MASK[..., None],
    "tokens": rng.integers(1, 9, (4, 5)) * MASK,
    "mask": MASK,
    "clips": noise(4, 2, 5, 3),
}
DATA.update({name: noise(4, 2) for name in "abcd"})


def port(name):
    shape = DATA[name].shape[1:]
    return keras.Input(shape, name=name, dtype="bool" if name == "mask" else None)


def chain(name, *layers):
    return keras.Sequential([port(name), *layers])


def functional(names, build):
    inputs = [port(name) for name in names.split()]
    return keras.Model(inputs, build(*inputs))


def shared(x):
    layer = L.GRU(3, **SEQUENCES)
    return layer(L.Dense(3)(layer(x)))


def inner(*layers):
    return keras.Sequential(list(layers))


def nested(x):
    own = keras.Input((5, 3))
    y, h = keras.Model(own, whole(L.GRU)(own))(L.Masking()(x))
    return L.GRU(2)(inner(L.Dense(2))(y), initial_state=[h])


def encoder_decoder(x):
    _, *state = L.LSTM(2, return_state=True)(x)
    return L.Dense(2)(L.LSTM(2, **SEQUENCES)(x, initial_state=state))


def activations(x):
    names = "elu exponential gelu hard_sigmoid mish relu selu sigmoid softmax softplus softsign swish tanh"
    return [
        L.Dense(2, name)(x)
        for name in (names + ("" if IS_LEGACY else " hard_silu leaky_relu log_softmax relu6")).split()
    ]


def whole(layer, **options):
    return layer(2, return_state=True, **SEQUENCES, **options)


MODELS = {
    "tagger": lambda: chain(
        "tokens",
        L.Embedding(9, 3, mask_zero=True),
        L.Dropout(0.5),
        L.Bidirectional(L.GRU(2, **SEQUENCES)),
        L.TimeDistributed(L.Dense(3, "softmax")),
    ),
    "stacked": lambda: chain("x", L.Masking(), L.LSTM(2, **SEQUENCES), L.SimpleRNN(3, **SEQUENCES), L.GRU(2)),
    "after_gru": lambda: chain("x", L.Masking(), L.GRU(2, **SEQUENCES), L.LSTM(2)),
    "after_rnn": lambda: chain("x", L.Masking(), L.SimpleRNN(2, **SEQUENCES), L.LSTM(2)),
    "after_bidirectional": lambda: chain(
        "x", L.Masking(), L.Bidirectional(L.LSTM(2, **SEQUENCES)), L.Bidirectional(L.GRU(2))
    ),
    "after_dense": lambda: chain(
        "x", L.Masking(), L.Dense(3), L.Activation("relu"), L.Dropout(0.5), L.TimeDistributed(L.Dense(2)), L.LSTM(2)
    ),
    "mask_value": lambda: chain(
        "x", L.Dense(1, "relu"), L.Masking(0.5), L.GRU(2, use_bias=False, zero_output_for_mask=True)
    ),
    "functional_masking": lambda: functional("x", lambda x: L.GRU(2)(L.LSTM(2, **SEQUENCES)(L.Masking()(x)))),
    "functional_embedding": lambda: functional(
        "tokens",
        lambda x: L.GRU(2)(L.Dense(2)(L.Bidirectional(L.LSTM(2, **SEQUENCES))(L.Embedding(9, 3, mask_zero=True)(x)))),
    ),
    "merges": lambda: functional(
        "x", lambda x: [L.Bidirectional(L.SimpleRNN(2, **SEQUENCES), mode)(x) for mode in ("sum", "mul", "ave")]
    ),
    "unmerged": lambda: functional(
        "x a b c d", lambda x, *state: L.Bidirectional(whole(L.LSTM), None)(x, initial_state=list(state))
    ),
    "unlike_directions": lambda: chain(
        "x", L.Bidirectional(L.LSTM(2, **SEQUENCES), backward_layer=L.GRU(3, go_backwards=True, **SEQUENCES))
    ),
    "turned_round": lambda: chain(
        "x",
        L.Bidirectional(
            L.GRU(2, go_backwards=True, reset_after=False, **SEQUENCES), backward_layer=L.GRU(2, **SEQUENCES)
        ),
    ),
    "state_and_masking": lambda: functional("x a", lambda x, a: whole(L.GRU)(L.Masking()(x), initial_state=[a])),
    "unrolled": lambda: functional(
        "x a mask",
        lambda x, a, mask: whole(L.SimpleRNN, unroll=True, go_backwards=True)(x, initial_state=[a], mask=mask),
    ),
    "hard_gates": lambda: chain(
        "x", L.GRU(2, activation="softsign", recurrent_activation="hard_sigmoid", go_backwards=True)
    ),
    "cells": lambda: chain("x", L.RNN(L.LSTMCell(2), **SEQUENCES), L.Bidirectional(L.RNN(L.GRUCell(2)))),
    "nested": lambda: chain("x", L.Masking(), inner(L.Dense(3), L.LSTM(2, **SEQUENCES)), L.GRU(2)),
    "nested_dense": lambda: chain("x", L.Masking(), inner(L.Dense(3, trainable=False), L.Dense(3)), L.GRU(2)),
    "nested_functional": lambda: functional("x", nested),
    "nested_masking": lambda: chain("x", inner(L.Masking(), L.Dense(3)), L.GRU(2)),
    "nested_steps": lambda: chain("x", L.TimeDistributed(inner(L.Dense(3), L.Dense(2))), L.GRU(2)),
    "shared": lambda: functional("x", shared),
    "encoder_decoder": lambda: functional("x", encoder_decoder),
    "hierarchical": lambda: chain("clips", L.TimeDistributed(L.LSTM(2)), L.LSTM(2)),
    "activations": lambda: functional("x", activations),
}
ALSO_LEGACY = ["tagger", "functional_masking", "unmerged", "nested_dense", "nested_functional"]


def saved(write, ending):
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/model.{ending}")
        return Path(f"{folder}/model.{ending}").read_bytes()


def randomised(model):
    model.set_weights([noise(*weight.shape) * 2 for weight in model.get_weights()])
    return model


def answered(model):
    """Its outputs are named by their places."""
    names = (
        [layer.name for layer in model._input_layers] if IS_LEGACY else [x._keras_history[0].name for x in model.inputs]
    )
    inputs = {name: DATA[name] for name in names}
    outputs = model(list(inputs.values()) if len(inputs) > 1 else DATA[names[0]])
    outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
    return [(inputs, {f"#{index}": np.asarray(output) for index, output in enumerate(outputs)})]


def from_cudnn():
    """A file whose biases have the length of cuDNN's, with the answers of the model that Keras makes of it."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.h5"
        randomised(chain("x", L.LSTM(2, **SEQUENCES), L.Bidirectional(L.GRU(3)))).save(path)
        with h5py.File(path, "r+") as file:
            names = []
            file.visit(names.append)
            for name in [name for name in names if name.endswith("bias:0")]:
                bias = file.pop(name)
                file[name] = noise(2 * bias.shape[-1])
        return Path(path).read_bytes(), answered(keras.models.load_model(path))


def main():
    cases = {"cudnn.h5": from_cudnn()} if IS_LEGACY else {}
    for name, build in MODELS.items():
        model = randomised(build())
        endings = (["h5", "keras"] if IS_LEGACY else ["keras", "h5"])[: 1 + (name in ALSO_LEGACY)]
        cases.update({f"{name}.{ending}": (saved(model.save, ending), answered(model)) for ending in endings})

    # Each layer of these runs alone.
    layers = [
        L.LSTM(2, name="one", **SEQUENCES),
        L.Bidirectional(L.GRU(2, **SEQUENCES), name="two"),
        L.SimpleRNN(2, name="three", **SEQUENCES),
    ]
    model = randomised(
        functional(
            "x", lambda x: [layer(x) for layer in layers] + [L.LSTM(1)(L.Lambda(lambda x: 2 * x, name="twice")(x))]
        )
    )
    runs = [({"input": DATA["x"]}, {"output": np.asarray(layer(DATA["x"]))}) for layer in layers]
    cases["layers:weights"] = (saved(model.save_weights, "h5" if IS_LEGACY else "weights.h5"), runs)
    cases["layers:model"] = (saved(model.save, "h5" if IS_LEGACY else "keras"), runs)
    save("keras-" + ".".join(keras.__version__.split(".")[:2]), cases)


if __name__ == "__main__":
    main()
