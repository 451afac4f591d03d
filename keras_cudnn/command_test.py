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
    "variable, backend",
    [("", "tensorflow"), ("jax", "jax"), ("numpy", "tensorflow")],
)
def test_no_framework(command, save, monkeypatch, tmp_path, variable, backend):
    path = save(keras.layers.GRU(2, unroll=True))
    monkeypatch.setenv("KERAS_BACKEND", variable)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr(framework, "find_spec", lambda name: None)
    status, output, errors = command(path, "--json")
    assert f"Judging for {backend}" in errors
    expected = keras.utils.explain_cudnn(path, backend).to_dict()
    assert json.loads(output) == [{"file": str(path), "status": 1, **expected}]


def test_unknown_backend_in_the_environment(command, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "pytorch")
    status, _, errors = command("model.keras")
    assert status == 2
    assert "'pytorch', which is not installed" in errors


def test_the_quiet_gate_needs_no_backend(command, save, monkeypatch):
    path = save(keras.layers.GRU(2, unroll=True))
    monkeypatch.setenv("KERAS_BACKEND", "absent_plug_in")
    status, _, errors = command(path, "--quiet")
    assert status == 1
    assert "unroll=True" in errors


def test_folder(command, save, tmp_path):
    good = save(keras.layers.LSTM(2, name="a"))
    model = keras.saving.load_model(save(keras.layers.GRU(2, "relu", name="b")))
    (tmp_path / "deep").mkdir()
    model.save(tmp_path / "deep/c", zipped=False)
    model.save_weights(tmp_path / "deep/d.weights.h5")
    (tmp_path / "deep/d.weights.h5").rename(tmp_path / "deep/weights.h5")
    status, output, errors = command(tmp_path, "--json")
    assert status == 1
    assert [(r["file"], r["status"]) for r in json.loads(output)] == [
        (str(good), 0),
        (str(tmp_path / "b.keras"), 1),
        (str(tmp_path / "deep/c"), 1),
    ]
    assert "Skipped" in errors
    has_gpu = not keras.utils.explain_cudnn(model).machine_blockers
    assert command(tmp_path)[1].count("This machine:") == (0 if has_gpu else 1)
    (tmp_path / "empty").mkdir()
    assert command(tmp_path / "empty")[0] == 2


def test_quiet_and_lost_masks(command, tmp_path):
    layers = keras.layers
    stack = [layers.GRU(2, return_sequences=True, name="a"), layers.GRU(2)]
    path = tmp_path / "m.keras"
    keras.Sequential([keras.Input((3, 2)), layers.Masking(), *stack]).save(path)
    assert command(path, "--quiet") == (0, "", "")
    status, output, errors = command(path, "--quiet", "--fail-on-lost-masks")
    assert (status, output) == (1, "")
    assert "The mask ends at a" in errors


def test_version(command, capsys):
    with pytest.raises(SystemExit) as stop:
        command("--version")
    assert not stop.value.code
    assert capsys.readouterr().out.startswith(f"{keras.__version__}+cudnn.")


def test_no_framework_is_imported_and_an_ascii_terminal(save, tmp_path):
    path = save(keras.layers.GRU(2, name="modèle"))
    script = (
        "import sys; from keras_cudnn.__main__ import main; "
        "print(main(), {'jax', 'numpy', 'torch'} & set(sys.modules))"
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
    assert output.endswith("\n0 set()\n")
