"""Writes `keras-nodes.zip`: operations as TensorFlow 2.0 to 2.3 recorded them. Keras 2 still does so in graph mode.

Run it with `TF_USE_LEGACY_KERAS=1`.
"""

import numpy as np
import tensorflow as tf
from archive import save
from keras_models import keras, noise, saved


def operations(x, y):
    return [
        *(x + y, 2.0 - x, x * np.arange(4, dtype="f4"), x / (abs(y) + 1), -x, x**2, tf.sigmoid(x), tf.nn.softmax(x)),
        *(x[:, -1], x[:, 1:-1, ::2], x[..., None, 1:3], x[:, ::-1, 0]),
        *(
            tf.concat([x, y], -1),
            tf.stack([x, y], 1),
            *tf.split(x, 2, -1),
            *tf.split(x, [1, 3], -1),
            tf.nn.bias_add(x, tf.ones(4) * [1, 2, 3, 4]),
            tf.unstack(x, axis=2)[1],
        ),
        *(tf.reduce_mean(x, 1, keepdims=True), tf.reduce_sum(x, [1, 2]), tf.reduce_max(x, -1)),
        *(tf.expand_dims(x, 1), tf.squeeze(x[:, :1], 1), tf.transpose(x, [0, 2, 1]), tf.tile(x, [1, 2, 1])),
        *(tf.reshape(x, (tf.shape(x)[0], -1)), tf.cast(x > 0, tf.float32), tf.matmul(x, y, transpose_b=True)),
        *(tf.pad(x, [[0, 0], [1, 0], [0, 2]]), tf.clip_by_value(x, 0.0, 0.5), tf.nn.leaky_relu(x, 0.1)),
    ]


def main():
    tf.compat.v1.disable_eager_execution()
    inputs = {name: noise(3, 5, 4) for name in "xy"}
    ports = [keras.Input((5, 4), name=name) for name in inputs]
    model = keras.Model(ports, operations(*ports))
    outputs = {f"#{index}": output for index, output in enumerate(model.predict(list(inputs.values())))}
    save("keras-nodes", {"nodes.h5": (saved(model.save, "h5"), [(inputs, outputs)])})


if __name__ == "__main__":
    main()
