"""A gate that passes has looked at the model, and says what it could not."""

import pytest

import keras
from keras import layers
from keras_cudnn.__main__ import main


class Own(layers.Identity):
    pass


@pytest.fixture
def check(tmp_path, capsys):
    def check(model, *options, backend="torch", name="m.keras"):
        model.save(path := tmp_path / name)
        status = main([str(path), "--quiet", f"--backend={backend}", *options])
        return status, capsys.readouterr().err

    return check


def model_of(body):
    x = keras.Input((3, 2))
    return keras.Model(x, body(x), name="m")


def test_tensorflows_default_xla(check):
    model = model_of(layers.SimpleRNN(2))
    status, errors = check(model, "--strict", backend="tensorflow")
    assert status == 1
    assert "compiles this model with XLA" in errors
    assert check(model, backend="tensorflow") == (0, "")
    assert check(model, "--strict") == (0, "")


@pytest.mark.requires_trainable_backend
def test_a_saved_jit_compile(check):
    model = model_of(layers.LSTM(2))
    model.compile("sgd", "mse", jit_compile=True)
    status, errors = check(model, "--strict")
    assert status == 1
    assert "jit_compile=True" in errors
    assert check(model, "--strict", backend="jax") == (0, "")
    model.compile("sgd", "mse", jit_compile=False)
    assert check(model, "--strict") == (0, "")


def test_a_cell_fails_as_its_layer_does(check):
    status, errors = check(model_of(layers.RNN(layers.LSTMCell(2, "relu"))))
    assert status == 1
    assert "activation='relu'" in errors


def test_a_quiet_pass_names_what_was_not_examined(check):
    model = model_of(lambda x: layers.LSTM(2)(Own(name="own")(x)))
    status, errors = check(model)
    assert status == 0
    assert errors.endswith("may hold recurrent layers: own.\n")


@pytest.mark.parametrize(
    "head, expected",
    [
        (lambda x: x[:, -1], "Step -1 may be padding"),
        (Own(), "Not examined: a"),
    ],
)
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_lost_masks(check, head, expected, name):
    both = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    model = model_of(lambda x: head(both(layers.Masking()(x))))
    assert check(model, name=name)[0] == 0
    status, errors = check(model, "--fail-on-lost-masks", name=name)
    assert status == 1
    assert expected in errors
