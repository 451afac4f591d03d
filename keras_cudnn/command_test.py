import json
import os
import subprocess
import sys

import pytest

import keras
from keras_cudnn import framework
from keras_cudnn.__main__ import main


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setenv("KERAS_BACKEND", keras.config.backend())
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def save(tmp_path):
    def save(layer):
        path = tmp_path / f"{layer.name}.keras"
        keras.Sequential([keras.Input((3, 2)), layer]).save(path)
        return path

    return save


@pytest.mark.parametrize(
    "options, expected",
    [
        ("--backend jax", 0),
        ("--backend jax --strict", 1),
        ("--backend torch --strict", 0),
    ],
)
def test_gates(command, save, options, expected):
    path = save(keras.layers.GRU(2, name="mine"))
    status, output, errors = command(path, *options.split())
    assert status == expected
    assert "mine (GRU)" in output
    assert (path.name in errors) == bool(expected)


def test_json_has_every_file_and_the_worst_status_wins(command, save, tmp_path):
    good, bad = save(keras.layers.LSTM(2)), save(keras.layers.LSTM(2, "relu"))
    status, output, errors = command("--json", tmp_path / "none", bad, good)
    results = json.loads(output)
    assert status == 2
    assert [result["status"] for result in results] == [2, 1, 0]
    assert "no such file" in results[0]["error"]
    assert results[0]["error"] in errors
    assert results[1]["layers"][0]["costs"]["activation"] == "retraining"
    assert results[2]["file"] == str(good)


def test_a_model_that_hides_its_layers_does_not_pass(command, save):
    class Mine(keras.layers.Identity):
        pass

    status, output, _ = command(save(Mine()))
    assert status == 1
    assert "Not examined" in output


@pytest.mark.parametrize(
    "variable, configured, missing, expected",
    [
        ("torch", "jax", [], "torch"),
        ("", "torch", [], "torch"),
        ("", "tensorflow", ["tensorflow"], "jax"),
        ("", None, ["jax", "torch"], "tensorflow"),
    ],
)
def test_choice_of_framework(
    monkeypatch, tmp_path, variable, configured, missing, expected
):
    monkeypatch.setenv("KERAS_BACKEND", variable)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    if configured:
        (tmp_path / "keras.json").write_text(
            json.dumps({"backend": configured})
        )
    for name in missing:
        monkeypatch.setitem(sys.modules, name, None)
    assert framework.choose() == expected


@pytest.mark.parametrize(
    "variable, cause", [("", "needs a framework"), ("jax", "not installed")]
)
def test_no_framework(command, monkeypatch, variable, cause):
    monkeypatch.setenv("KERAS_BACKEND", variable)
    monkeypatch.setattr(framework, "find_spec", lambda name: None)
    status, _, errors = command("model.keras")
    assert status == 2
    assert cause in errors


def test_only_jax_no_settings_and_an_ascii_terminal(save, tmp_path):
    path = save(keras.layers.GRU(2, name="modèle"))
    script = (
        "import sys; from keras_cudnn import __main__, framework; "
        "framework.find_spec = {'jax': object()}.get; "
        "print(__main__.main(), 'torch' in sys.modules)"
    )
    variables = {"KERAS_HOME": str(tmp_path), "PYTHONIOENCODING": "ascii"}
    inherited = {k: v for k, v in os.environ.items() if k != "KERAS_BACKEND"}
    output = subprocess.check_output(
        [sys.executable, "-c", script, path, "--strict", "--backend=torch"],
        cwd=tmp_path,
        env=inherited | variables,
        text=True,
    )
    assert "torch backend" in output
    assert r"mod\xe8le (GRU)" in output
    assert output.endswith("\n0 False\n")
