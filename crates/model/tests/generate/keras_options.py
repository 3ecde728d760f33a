"""Writes `keras-options-VERSION.zip`: files that leave something unsaid or are easily misread, with Keras's answers.

Run it in Keras 2, 3.10, 3.15 and 3.16, on TensorFlow. A case named `NAME.json` is the architecture of `NAME.weights`.
"""

import numpy as np
from archive import save
from keras_models import DATA, IS_LEGACY, SEQUENCES, L, answered, chain, functional, inner, keras, randomised, saved

VERSION = ".".join(keras.__version__.split(".")[:2])


def frozen(**options):
    return L.Bidirectional(L.LSTM(2, trainable=False), backward_layer=L.LSTM(2, go_backwards=True, **options))


def frozen_kernel():
    model = chain("x", L.GRU(2), L.Dense(2))
    for layer in model.layers:
        layer.weights[0]._trainable = False
    return model


def named_mask(x, mask):
    return L.GRU(2)(L.GRU(2, **SEQUENCES)(x, mask=mask))


def named_for_steps(x, mask):
    return L.GRU(2)(L.TimeDistributed(L.Dense(2))(x, mask=mask))


def past_a_state(x, a):
    return L.GRU(2)(L.GRU(2, **SEQUENCES)(L.Masking()(x), initial_state=[a]))


def leading(x, a, mask):
    return L.Dense(2)(L.GRU(2, **SEQUENCES)(x, initial_state=[a], mask=mask))


def leading_unseen(x, a, mask):
    return L.GRU(2)(L.GRU(2, **SEQUENCES)(x, initial_state=[a], mask=mask), mask=mask)


WHOLE = {
    "named_mask.keras": lambda: functional("x mask", named_mask),
    "named_for_steps.keras": lambda: functional("x mask", named_for_steps),
    "past_a_state.h5": lambda: functional("x a", past_a_state),
    "frozen.h5": lambda: chain("x", frozen()),
    "frozen_nested.h5": lambda: chain("x", inner(L.Dense(3), frozen(name="other"))),
    "frozen_kernel.h5": frozen_kernel,
    "leading.h5": lambda: functional("x a mask", leading),
}
NEWEST = {
    "leading.keras": WHOLE["leading.h5"],
    "leading_unseen.keras": lambda: functional("x a mask", leading_unseen),
}
APART = {
    "relu": lambda: chain("x", L.LSTM(2, "relu", **SEQUENCES)),
    "backward": lambda: chain("x", L.GRU(2, go_backwards=True, **SEQUENCES)),
    "summed": lambda: chain("x", L.Bidirectional(L.SimpleRNN(2), "sum")),
    "headed": lambda: chain("x", inner(L.Dense(3)), L.LSTM(2, "relu"), L.Dropout(0.5), L.Dense(2)),
    "masked": lambda: chain("x", L.Masking(), L.GRU(2, **SEQUENCES), L.GRU(2)),
}


def typed(dtype):
    """Its weights are exact in every type, so the answer is that of `float32`."""
    plain, model = randomised(chain("x", L.LSTM(2))), chain("x", L.LSTM(2, dtype=dtype, recurrent_initializer="zeros"))
    model.set_weights(plain.get_weights())
    return saved(model.save, "keras"), answered(plain)


def stateful():
    model = randomised(keras.Sequential([keras.Input(batch_shape=DATA["x"].shape, name="x"), L.LSTM(2, stateful=True)]))
    return saved(model.save, "keras"), answered(model)


def main():
    cases, is_newest = {}, VERSION == "3.16"
    for name, build in (WHOLE | NEWEST if is_newest else WHOLE).items():
        model, ending = randomised(build()), "h5" if IS_LEGACY else name.split(".")[1]
        cases[name] = (saved(model.save, ending), answered(model))
    for name, build in APART.items():
        model = randomised(build())
        cases[f"{name}.weights"] = (saved(model.save_weights, "h5" if IS_LEGACY else "weights.h5"), answered(model))
        # A model that is built again has other names for its layers.
        cases[f"{name}.json"] = ((model if name == "headed" else build()).to_json().encode(), [])
    if is_newest:
        cases |= {f"{dtype}.keras": typed(dtype) for dtype in ["float16", "bfloat16", "float64"]}
        cases["stateful.keras"] = stateful()
    # New cases go here, so that the stateful model keeps the random weights that `v1-stateful.recurra` has.
    activated = chain("x", L.LSTM(2, **SEQUENCES), L.Activation("relu"))
    cases["activated.weights"] = (saved(activated.save_weights, "h5" if IS_LEGACY else "weights.h5"), [])
    assert all(np.isfinite(y).all() for _, runs in cases.values() for _, ys in runs for y in ys.values())
    save(f"keras-options-{VERSION}", cases)


if __name__ == "__main__":
    main()
