"""Writes `keras-layers-VERSION.zip`: seeded random models of Keras's layers and operations, with that version's answers.

Run it once in each version, as `keras_models.py`. An argument gives the first seed and the number of models of each kind.
"""

import random
import sys
import warnings

import numpy as np
import tensorflow as tf
from archive import save
from keras_models import IS_LEGACY, L, keras, saved
from keras_operations import OPERATIONS

VERSION = tuple(int(number) for number in keras.__version__.split(".")[:2])
pick = random.choice
SEQUENCES = {"return_sequences": True}


def flip():
    return random.random() < 0.5


def has(*names):
    return [getattr(L, name) for name in names if hasattr(L, name)]


def activation():
    names = "linear relu tanh sigmoid elu gelu selu swish softmax hard_sigmoid softplus"
    newer = "celu hard_tanh hard_shrink soft_shrink tanh_shrink log_sigmoid squareplus sparse_plus sparse_sigmoid"
    return pick(
        [*names.split(), *(name for name in newer.split() if hasattr(keras.activations, name)), L.LeakyReLU(0.1)]
    )


def sizes(rank, low, high):
    return tuple(random.randint(low, high) for _ in range(rank))


def convolution(rank, layout):
    kind = pick(["Conv{}D", "Conv{}DTranspose"] + ["SeparableConv{}D", "DepthwiseConv{}D"] * (rank < 3))
    options = {"padding": pick(["valid", "same"] + ["causal"] * (rank == 1 and kind == "Conv{}D" and not layout))}
    options |= {"use_bias": flip(), "activation": activation(), "kernel_size": sizes(rank, 1, 3), **layout}
    options["strides" if flip() else "dilation_rate"] = (random.randint(1, 3),) * rank
    if kind.startswith(("Separable", "Depthwise")):
        options["depth_multiplier"] = pick([1, 2])
    elif (
        kind.endswith("Transpose") and min(options.get("strides", [1])) > 1 and flip() and not (3,) < VERSION < (3, 16)
    ):
        # The earlier versions of Keras 3 do not save it.
        options["output_padding"] = 1
    elif kind == "Conv{}D" and flip():
        options["groups"] = 2
    return getattr(L, kind.format(rank))(
        **options, **({} if kind.startswith("Depthwise") else {"filters": pick([2, 4])})
    )


def spatial(rank, layout):
    def named(pattern):
        return pick(has(*(pattern.format(kind, rank) for kind in ("Max", "Average"))) or [None])

    plain = layout if rank > 1 else {}
    ends = tuple(sizes(2, 0, 2) for _ in range(rank))
    blend = {"interpolation": pick(["nearest", "bilinear"])} if rank == 2 else {}
    return pick(
        [
            lambda: named("{}Pooling{}D")(sizes(rank, 1, 3), pick([None, 1, 2]), pick(["valid", "same"]), **layout),
            lambda: named("Global{}Pooling{}D")(keepdims=flip(), **layout),
            lambda: named("Adaptive{}Pooling{}D")(sizes(rank, 1, 4), **layout),
            lambda: getattr(L, f"ZeroPadding{rank}D")(ends if rank > 1 else ends[0], **plain),
            lambda: getattr(L, f"Cropping{rank}D")(ends if rank > 1 else ends[0], **plain),
            lambda: getattr(L, f"UpSampling{rank}D")(sizes(rank, 1, 3) if rank > 1 else 3, **plain, **blend),
            lambda: L.Flatten(**layout),
        ]
    )()


def normalisation(shape):
    axis, parameters = pick([-1, -1, 1, len(shape) - 1]), {"center": flip(), "scale": flip(), "epsilon": 0.01}
    values = [round(random.uniform(0.5, 2), 2) for _ in range(shape[axis])]
    several = pick([axis, list(range(1, len(shape))), [1, len(shape) - 1]])
    return pick(
        [
            lambda: L.BatchNormalization(axis, trainable=flip(), **parameters),
            lambda: L.LayerNormalization(several, **parameters),
            lambda: L.LayerNormalization(rms_scaling=True),
            lambda: has("RMSNormalization")[0](),
            lambda: L.GroupNormalization(pick([1, 2, -1]), axis, **parameters),
            lambda: L.UnitNormalization(several),
            lambda: L.Normalization(axis, mean=pick([values, 0.25]), variance=values[::-1], invert=flip()),
            lambda: L.Normalization(pick([several, None])),
            lambda: L.Rescaling(0.5, pick([-1, [0.5] * shape[-1]])),
        ]
    )()


def pointwise(shape):
    return pick(
        [
            lambda: L.Activation(activation()),
            lambda: L.Dense(4, activation()),
            lambda: L.ReLU(pick([None, 0.5]), pick([0, 0.2]), pick([0, 0.25])),
            lambda: L.LeakyReLU(0.2),
            lambda: L.ELU(0.5),
            lambda: L.PReLU(shared_axes=pick([None, [1]])),
            lambda: has("ThresholdedReLU")[0](0.25),
            lambda: L.Softmax(pick([-1, 1, [1, 2]])),
            lambda: L.Dropout(0.5),
            lambda: L.ActivityRegularization(0.1),
            lambda: L.EinsumDense("...a,ab->...b", 4, activation(), pick([None, "b"])),
            lambda: L.Permute(random.sample(range(1, len(shape)), len(shape) - 1)),
            lambda: L.Reshape(pick([(-1, 2), (2, -1, 1)])),
        ]
    )()


def recurrent(rank=0, **options):
    functions = {"activation": pick(["tanh", "selu", "swish"]), "use_bias": flip()}
    options = {"return_sequences": flip(), "go_backwards": flip()} | options
    if rank:
        options |= {"padding": pick(["same", "valid"]), "strides": pick([1, 2])}
        return getattr(L, f"ConvLSTM{rank}D")(2, sizes(rank, 1, 3), **functions, **options)
    cells = [L.LSTMCell(2, **functions), L.GRUCell(3, reset_after=flip(), **functions), L.SimpleRNNCell(4, **functions)]
    return L.RNN(pick([pick(cells), random.sample(cells, 2), [L.LSTMCell(3), L.GRUCell(2), L.LSTMCell(4)]]), **options)


def any_layer(shape):
    rank, layout = len(shape) - 2, pick([{}, {}, {"data_format": "channels_first"}])
    kinds = [lambda: normalisation(shape), lambda: pointwise(shape)]
    return pick(kinds + [lambda: convolution(rank, layout), lambda: spatial(rank, layout)] * (rank > 0))()


def chain(x):
    for _ in range(3):
        x = any_layer(x.shape)(x)
    return x


def images(port):
    return chain(port(*pick([(7, 4), (6, 7, 4), (4, 5, 6, 2)])))


def distributed(port):
    x = port(3, *pick([(7, 4), (6, 5, 4)]))
    layers = [any_layer(x.shape[1:]), keras.Sequential([any_layer(x.shape[1:]), L.Flatten(), L.BatchNormalization()])]
    return L.GRU(2)(L.TimeDistributed(L.Flatten())(L.TimeDistributed(pick(layers))(x)))


def causal(port):
    x = y = port(None, 4)
    for dilation in (1, 2):
        x = pick([L.Conv1D(4, 3, padding="causal", dilation_rate=dilation), L.SeparableConv1D(4, 3, padding="same")])(x)
        x = pick([L.BatchNormalization(), L.LayerNormalization(), L.PReLU(shared_axes=[1]), L.UnitNormalization()])(x)
    x = pick([L.Add(), L.Concatenate(), L.Multiply(), L.Maximum()])([x, y])
    x = pick(
        [L.MaxPooling1D(2), L.AveragePooling1D(3, 1), L.UpSampling1D(2), L.Cropping1D((1, 0)), L.ZeroPadding1D((2, 0))]
    )(x)
    if flip():
        x = L.ConvLSTM1D(2, 2, padding="same", **SEQUENCES)(L.Reshape((-1, 2, x.shape[-1] // 2))(x))
        x = L.TimeDistributed(L.Flatten())(L.TimeDistributed(L.Conv1D(2, 2))(x))
    return recurrent(go_backwards=False, **SEQUENCES)(x)


def cells(port):
    rank = pick([0, 0, 0, 1, 2])
    x, layer = port(5, *(5, 4)[:rank], 4), recurrent(rank, return_state=flip())
    x = L.Masking()(x) if flip() and not rank else x
    if flip():
        return L.Bidirectional(layer, pick(["concat", "sum"]))(x)
    # The states of one call start the next.
    first = layer(x)
    return layer(x, initial_state=list(first[1:])) if layer.return_state else first


def merged(port):
    inputs = [L.Masking()(x) if random.random() < 0.7 else x for x in (port(5, 4), port(5, 4), port(5, 4))]
    merges = [L.Add, L.Average, L.Maximum, L.Minimum, L.Multiply, L.Concatenate, lambda: L.Concatenate(1)]
    x = pick(
        [
            *(lambda merge=merge: merge()(inputs[: pick([2, 3])]) for merge in merges),
            lambda: L.Subtract()(inputs[:2]),
            lambda: L.Dot(pick([1, 2, (2, -1)]), normalize=flip())(inputs[:2]),
            lambda: L.Add()(
                [L.RepeatVector(5)(L.GRU(4)(inputs[0])), L.Dot(1)([L.GRU(4)(inputs[1]), L.LSTM(4)(inputs[2])])]
            ),
        ]
    )()
    return [x, L.GRU(2)(x)]


def masked(port):
    x = L.Masking()(port(5, 4))
    x = L.LSTM(4, **SEQUENCES)(x) if flip() else x
    x = pick([any_layer(x.shape), L.TimeDistributed(any_layer((None, 4)))])(x)
    return [x, L.GRU(2)(x), L.GlobalAveragePooling1D()(x)]


def attended(port):
    query, value = (L.Masking()(x) if flip() else x for x in (port(5, 4), port(5, 4)))
    call = {"use_causal_mask": flip(), "return_attention_scores": flip()}
    heads = {
        "value_dim": pick([None, 2]),
        "use_bias": flip(),
        "dropout": pick([0, 0.1]),
        "output_shape": pick([None, (3,)]),
    }
    heads |= {"use_gate": flip(), "sliding_window": pick([None, 2])} if VERSION >= (3, 16) else {}
    image = port(3, 2, 4)
    x = pick(
        [
            lambda: L.Attention(flip(), score_mode=pick(["dot", "concat"]))(
                [query, value, value][: pick([2, 3])], **call
            ),
            lambda: L.AdditiveAttention(flip())([query, value], **call),
            lambda: L.MultiHeadAttention(2, 3, **heads)(query, value, **call),
            lambda: L.MultiHeadAttention(2, 3, **heads)(
                query, value=value, key=query, attention_mask=L.Dense(5)(query) > 0
            ),
            lambda: L.MultiHeadAttention(2, 3, attention_axes=pick([None, (1,), (2,)]), output_shape=(2, 2))(
                image, image
            ),
        ]
    )()
    x = list(x) if isinstance(x, (list, tuple)) else [x]
    return x + [L.GRU(2)(x[0])] * (len(x[0].shape) == 3)


def shared(port):
    dense, own = L.Dense(4), keras.Input((5, 4))
    layers = [dense, L.LSTM(4, **SEQUENCES), L.BatchNormalization(), L.Conv1D(4, 2, padding="same")]
    layers += [
        keras.Model(own, L.GRU(4, **SEQUENCES)(dense(own))),
        keras.Sequential([L.Dense(4), L.LayerNormalization()]),
    ]
    x = port(5, 4)
    for layer in random.sample([*layers, L.TimeDistributed(dense)] * 2, 6):
        x = layer(x)
    return x


def blocks(port):
    """Attention takes the masks off its inputs, so the order of the calls matters."""
    known = [L.Masking()(port(5, 4))]
    for _ in range(5):
        x, y = pick(known[-2:]), pick(known)
        layers = [
            L.Add(),
            L.MultiHeadAttention(2, 2),
            L.Dropout(0.1),
            L.GRU(4, **SEQUENCES),
            L.SpatialDropout1D(0.1),
            None,
        ]
        layer = pick([*layers, *layers[:2], keras.Sequential([L.Dense(4)])])
        if layer is None:
            known.append(tf.cast(x, "float32") if IS_LEGACY else keras.ops.cast(x, "float32"))
        else:
            known.append(layer([x, y]) if layer is layers[0] else layer(x, y) if layer is layers[1] else layer(x))
    return [L.GRU(2)(x) for x in random.sample(known, 3)]


def nested(port):
    """A model within another, called with a dictionary. Its layers' names are not those of their weights."""
    own = [keras.Input((5, 4), name=name) for name in "za"]
    layers = [
        L.Conv1D(4, 1, trainable=flip()),
        L.BatchNormalization(),
        L.Bidirectional(L.GRU(2, **SEQUENCES)),
        L.PReLU(),
    ]
    inner = keras.Model(own, L.Subtract()([keras.Sequential(random.sample(layers, 3))(own[0]), own[1]]))
    inner.trainable = flip()
    for index, layer in enumerate(layers):
        setattr(layer, "_name" if IS_LEGACY else "name", f"renamed_{index}")
    x, cell = inner({"a": port(5, 4), "z": port(5, 4)}), L.LSTMCell(4)
    states = [x[:, 0], x[:, 1]]
    for step in (2, 3):
        y, states = cell(x[:, step], states)
    return [x, y, *states]


def stateful(port):
    x = port(None, 3, 2, batch_size=3)
    x = L.TimeDistributed(L.Flatten())(L.ConvLSTM1D(2, 2, stateful=True, **SEQUENCES)(x))
    return L.GRU(2, stateful=True, **SEQUENCES)(L.GRU(3, activation="selu", stateful=True, **SEQUENCES)(x))


def answered(model, rng, is_open):
    """Some steps of each input are zeros. Its outputs are named by their places."""
    weights = [rng.integers(-8, 9, weight.shape) / 16 for weight in model.weights]
    for weight, values in zip(model.weights, weights, strict=True):
        weight.assign((abs(values) + 0.25 if "variance" in weight.name else values).astype(weight.numpy().dtype))
    for layer in model._flatten_layers():
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    inputs = {}
    for x in model.inputs:
        shape = [3, *(size or 24 for size in x.shape[1:])]
        kept = (rng.random(shape[:2]) < 0.7) | (np.arange(shape[1]) == 2) | is_open
        values = (rng.integers(-16, 16, shape) + 0.5) / 16 * kept.reshape(kept.shape + (1,) * (len(shape) - 2))
        inputs[x.name] = values.astype("f4")
    outputs = model(list(inputs.values()) if len(inputs) > 1 else next(iter(inputs.values())))
    outputs = tf.nest.flatten(outputs)
    return [(inputs, {f"#{index}": np.asarray(output) for index, output in enumerate(outputs)})]


def case(build, seed, ending):
    random.seed(seed)
    ports = []

    def port(*shape, **options):
        ports.append(keras.Input(shape, name=f"x{len(ports)}", **options))
        return ports[-1]

    outputs = build(port)
    # Keras 3 refuses an input that leads nowhere.
    spare = [L.Dense(1)(L.Flatten()(x)) for x in ports if len(ports) > 1]
    model = keras.Model(ports, tf.nest.flatten([outputs, spare]))
    runs = answered(model, np.random.default_rng(seed), build is causal)
    for output, declared in zip(runs[0][1].values(), model.outputs, strict=True):
        # TensorFlow gives something even for a window that is larger than its image.
        if not (output.size and np.isfinite(output).all() and all(size is None or size > 0 for size in declared.shape)):
            raise ValueError("it has no answer")

    def write(path):
        model.save(path)
        if build is shared:
            keras.models.load_model(path)  # Keras 2 saves some of these wrongly.

    return saved(write, ending), runs


def main():
    first, count = map(int, sys.argv[1:] or (0, 8))
    kinds = {
        images: 3,
        distributed: 1,
        causal: 1,
        cells: 2,
        merged: 2,
        masked: 2,
        attended: 2,
        shared: 1,
        blocks: 2,
        nested: 1,
    }
    cases = {}
    for build, share in kinds.items():
        seeds = iter(range(first, first + 100 * count))
        for index in range(share * count):
            ending = ["keras", "h5"][(index % 3 > 0) == IS_LEGACY]
            # Keras itself refuses many of the draws, or cannot run them on a CPU.
            for seed in seeds:
                try:
                    cases[f"{build.__name__}-{seed}.{ending}"] = case(build, seed, ending)
                    break
                except Exception:  # noqa: BLE001, S112
                    continue
    for name, build in OPERATIONS.items():
        ending = "h5" if IS_LEGACY else "keras"
        cases[f"{name}.{ending}"] = case(lambda port: build(port(5, 4), port(5, 4)), 0, ending)  # noqa: B023
    cases["stateful.keras"] = case(stateful, 0, "keras")
    save("keras-layers-{}.{}".format(*VERSION), cases)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
