"""Saves models with an older Keras, or measures how another one loads them.

old_files.py save tf_keras|keras FOLDER
old_files.py load PATTERN REPORT.json [FOLDER_FOR_COPIES]
"""

import glob
import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np

STEPS, FEATURES = 5, 3
# The rows have no padding, right padding, left padding and a hole.
IDS = np.array(
    [[1, 2, 3, 4, 5], [3, 1, 0, 0, 0], [0, 0, 2, 5, 1], [4, 0, 0, 2, 0]]
)
HARD = {"recurrent_activation": "hard_sigmoid"}
STEPWISE = {"return_sequences": True}


def words(K):
    ids = K.layers.Input((STEPS,), dtype="int32")
    return ids, K.layers.Embedding(6, FEATURES, mask_zero=True)(ids)


def series(K):
    return K.layers.Input((STEPS, FEATURES))


def hard_sigmoid(K, L):
    shape = (STEPS, FEATURES)
    return K.models.Sequential(
        [
            L.LSTM(3, input_shape=shape, **HARD, **STEPWISE),
            L.GRU(3, reset_after=False, **HARD, **STEPWISE),
            L.Bidirectional(L.GRU(2, use_bias=False, **HARD, **STEPWISE)),
            L.TimeDistributed(L.Dense(3, activation="hard_sigmoid")),
            L.GRU(3, recurrent_constraint="max_norm", **HARD, **STEPWISE),
            L.SimpleRNN(3, activation="hard_sigmoid"),
            L.Dense(2),
            L.Activation("hard_sigmoid"),
        ]
    )


def surrounded(K, L):
    return K.models.Sequential(
        [
            L.Embedding(6, 4, input_length=STEPS),
            L.SpatialDropout1D(0.1),
            L.Conv1D(4, 2, padding="causal", kernel_regularizer="l2"),
            L.SeparableConv1D(4, 2, padding="same"),
            L.BatchNormalization(),
            L.LeakyReLU(0.1),
            L.MaxPooling1D(2),
            L.LSTM(3, dropout=0.1, recurrent_dropout=0.1),
            L.RepeatVector(3),
            L.Dropout(0.1),
            L.TimeDistributed(L.Dense(2)),
            L.Permute((2, 1)),
            L.Flatten(),
            L.PReLU(),
        ]
    )


def masked_stack(K, L):
    return K.models.Sequential(
        [
            L.InputLayer(input_shape=(STEPS,)),
            L.Embedding(6, 3, mask_zero=True),
            L.Bidirectional(L.LSTM(2, **STEPWISE)),
            L.TimeDistributed(L.Dense(3)),
            L.GRU(3, **STEPWISE),
            L.LSTM(2),
        ]
    )


def masked_backwards(K, L):
    return K.models.Sequential(
        [
            L.Masking(input_shape=(STEPS, FEATURES)),
            L.GRU(3, go_backwards=True, **STEPWISE),
            L.GRU(2),
        ]
    )


def stateful(K, L):
    shape = (len(IDS), STEPS, FEATURES)
    first = L.LSTM(3, stateful=True, batch_input_shape=shape, **HARD)
    return K.models.Sequential([first, L.Dense(1)])


def cells(K, L):
    x = series(K)
    y = L.RNN(L.GRUCell(3, **HARD), **STEPWISE)(x)
    y = L.RNN([L.LSTMCell(3, **HARD), L.GRUCell(2)])(y)
    return K.models.Model(x, y)


def translator(K, L):
    (source, x), (target, y) = words(K), words(K)
    encoder = L.Bidirectional(L.LSTM(2, return_state=True, **STEPWISE))
    x, *states = encoder(x)
    states = [L.Concatenate()(states[i::2]) for i in range(2)]
    decoder = L.LSTM(4, return_state=True, **STEPWISE)
    y, state, _ = decoder(y, initial_state=states)
    return K.models.Model([source, target], [L.GRU(2)(y), state])


def masked_merges(K, L):
    (ids, x), extra = words(K), series(K)
    other = L.Dense(FEATURES)(extra)
    reader = L.GRU(2)
    merges = (L.Concatenate, L.Add, L.Multiply, L.Maximum)
    merged = [merge()([x, other]) for merge in merges]
    outputs = [L.LSTM(2)(merged[0])] + [reader(each) for each in merged[1:]]
    return K.models.Model([ids, extra], outputs + merged[2:])


def nested(K, L):
    inner = series(K)
    towers = [L.GRU(2, **STEPWISE)(inner) for _ in range(2)]
    joined = L.BatchNormalization()(L.Concatenate()(towers))
    encoder = K.models.Model(inner, L.Dense(3)(joined))
    frozen = L.Dense(3, trainable=False, input_shape=(STEPS, 3))
    head = K.models.Sequential([frozen, L.LSTM(2, **HARD)])
    left, right = series(K), series(K)
    both = [head(encoder(left)), head(encoder(right))]
    return K.models.Model([left, right], [L.Dot(1)(both), both[1]])


def characters(K, L):
    frozen = L.Bidirectional(L.GRU(2), trainable=False)
    return K.models.Sequential(
        [
            L.Reshape((STEPS, FEATURES, 1), input_shape=(STEPS, FEATURES)),
            L.TimeDistributed(L.Masking()),
            L.TimeDistributed(L.GRU(2)),
            K.models.Sequential([frozen, L.Dense(2)]),
        ]
    )


def convolutional(K, L):
    shape = (STEPS, FEATURES)
    frame = K.models.Sequential([L.Flatten(input_shape=(3, 1, 2)), L.Dense(2)])
    return K.models.Sequential(
        [
            L.Reshape((STEPS, FEATURES, 1, 1), input_shape=shape),
            L.ConvLSTM2D(2, (2, 1), padding="same", **STEPWISE),
            L.TimeDistributed(frame),
            L.GlobalAveragePooling1D(),
        ]
    )


def attention(K, L):
    ids, x = words(K)
    x = L.GRU(4, **STEPWISE)(x)
    y = L.LayerNormalization(axis=[1, 2])(L.Attention()([x, x]))
    y = L.AdditiveAttention()([y, x])
    y = L.MultiHeadAttention(2, 2)(y, x)
    return K.models.Model(ids, L.GlobalAveragePooling1D()(y))


def operators(K, L):
    import tensorflow as tf

    x = series(K)
    y = L.LSTM(3, **STEPWISE)(x)
    weights = tf.nn.softmax(tf.matmul(y, x, transpose_b=True), axis=1)
    context = tf.reduce_sum(tf.expand_dims(weights[:, :, 0], -1) * y, axis=1)
    both = tf.concat([context, 1 - y[:, -1, :] / 2], axis=-1)
    return K.models.Model(x, tf.reshape(both + both, (-1, 2, 3)))


KERAS_2 = (
    *(hard_sigmoid, surrounded, masked_stack, masked_backwards, stateful),
    *(cells, translator, masked_merges, nested, convolutional, attention),
    *(characters, operators),
)
KERAS_3 = (masked_stack, masked_backwards, translator)


def as_list(value):
    return list(value) if isinstance(value, (list, tuple)) else [value]


def made_up_inputs(model, rng):
    inputs = []
    for i, tensor in enumerate(model.inputs):
        ids = np.roll(IDS, i, axis=0)
        values = rng.normal(size=(*IDS.shape, FEATURES)) * (ids > 0)[..., None]
        inputs.append(ids if len(tensor.shape) == 2 else values.astype("f4"))
    return inputs


def save(K, build, folder, forms):
    rng = np.random.RandomState(0)
    model = build(K, K.layers)
    # A variance must not be negative.
    shapes = [weight.shape for weight in model.get_weights()]
    lows = [0.1 if len(shape) == 1 else -1 for shape in shapes]
    model.set_weights([rng.uniform(a, 1, s) for a, s in zip(lows, shapes)])
    model.compile("adam", "mse", metrics=["mae"])
    path = str(Path(folder, build.__name__))
    for form in forms:
        if form == ".json":
            Path(path + form).write_text(model.to_json())
            model.save_weights(path + "-weights.h5")
        else:
            model.save(path + form)
    inputs = made_up_inputs(model, rng)
    # The second call shows what a stateful model kept from the first.
    call(model, inputs)
    np.savez(path + "-inputs", *inputs)
    np.savez(path + "-outputs", *call(model, inputs))


def call(model, inputs):
    outputs = as_list(model(inputs if len(inputs) > 1 else inputs[0]))
    return [
        np.array(y.detach() if hasattr(y, "detach") else y) for y in outputs
    ]


def load(keras, path):
    if path.suffix != ".json":
        return keras.saving.load_model(path)
    model = keras.models.model_from_json(path.read_text())
    model.load_weights(path.with_name(f"{path.stem}-weights.h5"))
    return model


def error_of(model, path):
    """The largest difference from what the Keras that saved it predicted."""
    inputs, expected = (
        list(np.load(path.with_name(f"{path.stem}-{kind}.npz")).values())
        for kind in ("inputs", "outputs")
    )
    call(model, inputs)
    pairs = zip(call(model, inputs), expected, strict=True)
    return max(float(np.abs(a - b).max()) for a, b in pairs)


def save_all(module, folder):
    K = importlib.import_module(module)
    is_keras_2 = module == "tf_keras"
    forms = (".h5", ".keras", ".json") if is_keras_2 else (".h5", ".keras")
    for build in KERAS_2 if is_keras_2 else KERAS_3:
        save(K, build, folder, forms)
    print(f"Saved by {K.__version__}")


def load_all(pattern, report, copies=None):
    keras = importlib.import_module("keras")
    errors = {}
    for path in map(Path, glob.glob(pattern)):
        if path.suffix == ".npz" or path.name.endswith("-weights.h5"):
            continue
        model = load(keras, path)
        errors[f"{path.parent.name}/{path.name}"] = error_of(model, path)
        if copies and path.suffix == ".h5":
            folder = Path(copies, path.parent.name)
            folder.mkdir(parents=True, exist_ok=True)
            model.save(folder / f"{path.stem}.keras")
            for data in path.parent.glob(f"{path.stem}-*.npz"):
                shutil.copy(data, folder)
    Path(report).write_text(json.dumps(errors))
    print(f"Imported {keras.__file__}")


if __name__ == "__main__":
    {"save": save_all, "load": load_all}[sys.argv[1]](*sys.argv[2:])
