import errno
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import keras
from keras import layers as L
from keras_cudnn import framework
from keras_cudnn.__main__ import main

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
X[0, 2:] = 0


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", keras.config.backend())
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


def save(*layers, name="m.keras"):
    model = keras.Sequential([keras.Input((3, 2)), *layers], name="m")
    model.save(name)
    return model


def slow(**kwargs):
    return L.LSTM(2, unroll=True, **kwargs)


def read(name):
    with zipfile.ZipFile(name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def rewrite(name, changes):
    members = read(name) | changes
    with zipfile.ZipFile(name, "w") as archive:
        for member, data in members.items():
            if data is not None:
                archive.writestr(member, data)


def assert_predicts_as(name, model, x=X):
    new = keras.saving.load_model(name)
    a, b = (keras.ops.convert_to_numpy(each(x)) for each in (new, model))
    np.testing.assert_allclose(a, b, atol=1e-5)


def assert_refused(command, words, cause):
    before = sorted(os.listdir())
    status, _, errors = command(*words.split())
    assert (status, sorted(os.listdir())) == (2, before)
    assert cause in errors


def follow(command, output):
    """Runs the command with which `output` ends."""
    words = shlex.split(output.splitlines()[-1].partition(": keras-cudnn ")[2])
    assert command(*words)[0] == 0
    return words[words.index("--fix") + 1]


def test_all_but_the_arguments_is_kept(command):
    class Own(L.Identity):
        pass

    save(L.Lambda(lambda x: x, (3, 2)), slow(dtype="float64"), Own())
    rewrite("m.keras", {"labels.txt": "cat"})
    os.chmod("m.keras", 0o640)
    before = read("m.keras")
    status, output, _ = command("m.keras", "--fix", "new.keras")
    assert (status, read("m.keras")) == (0, before)
    assert "unroll: True -> False" in output
    assert sorted(os.listdir()) == ["m.keras", "new.keras"]
    assert os.stat("new.keras").st_mode & 0o777 == 0o640
    after = read("new.keras")
    assert {name for name in before if before[name] != after[name]} == {
        "config.json"
    }


def test_an_archive_of_keras_2_keeps_its_other_members(command):
    model = save(slow())
    config = json.loads(read("m.keras")["config.json"])
    start = config["config"]["layers"][0]["config"]
    start["batch_input_shape"] = start.pop("batch_shape")
    old = {"config.json": json.dumps(config), "labels.txt": "cat"}
    rewrite("m.keras", old | {"metadata.json": '{"keras_version": "2.15.0"}'})
    assert command("m.keras", "--fix", "new.keras")[0] == 0
    assert read("new.keras")["labels.txt"] == b"cat"
    assert b'"3.' in read("new.keras")["metadata.json"]
    assert_predicts_as("new.keras", model)


def test_an_hdf5_file_keeps_float64(command):
    save(slow(name="a"), name="m.h5")
    with h5py.File("m.h5", "r+") as file:
        config = file.attrs["model_config"]
        file.attrs["model_config"] = config.replace("float32", "float64")
    assert command("m.h5", "--fix", "new.keras")[0] == 0
    with zipfile.ZipFile("new.keras") as archive:
        with h5py.File(archive.open("model.weights.h5")) as file:
            assert file["layers/lstm/cell/vars/0"].dtype == "float64"


def test_only_an_older_format_needs_a_framework(command, monkeypatch):
    save(slow()).save("m.h5")
    monkeypatch.setattr(framework, "find_spec", lambda name: None)
    assert_refused(command, "m.h5 --fix new.keras", "--with jax")
    script = (
        "import sys; from keras_cudnn.__main__ import main; "
        "print(main(), {'jax', 'tensorflow', 'torch'} & set(sys.modules))"
    )
    words = [sys.executable, "-c", script, "m.keras", "--fix", "new.keras"]
    assert subprocess.check_output(words, text=True).endswith("\n0 set()\n")


def test_an_output_that_exists_needs_force(command):
    model = save(slow())
    save(L.GRU(2), name="other.keras")
    before = read("other.keras")
    assert_refused(command, "m.keras --fix other.keras", "--force")
    assert read("other.keras") == before
    status, output, _ = command("m.keras", "--fix", "other.keras", "--force")
    assert status == 0
    assert "was replaced" in output
    assert_predicts_as("other.keras", model)


@pytest.mark.parametrize(
    "name, cause",
    [
        ("m.keras", "it is the input"),
        ("hard.keras", "it is the input"),
        ("soft.keras", "it is the input"),
        ("loop.keras", "symbolic links"),
        ("loop.keras/a.keras", "symbolic links"),
        ("a.h5", "end in .keras"),
        ("no/a.keras", "does not exist"),
    ],
)
def test_a_bad_output(command, name, cause):
    save(slow())
    os.link("m.keras", "hard.keras")
    os.symlink("m.keras", "soft.keras")
    os.symlink("loop.keras", "loop.keras")
    assert_refused(command, f"m.keras --fix {name} --force", cause)


def test_a_full_disk_or_a_signal_leaves_nothing(command, monkeypatch):
    def fill_the_disk(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(slow())
    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk)
    assert_refused(command, "m.keras --fix new.keras", "No space left")
    script = (
        "import shutil, signal; from keras_cudnn.__main__ import main; "
        "shutil.copyfileobj = lambda *_: signal.raise_signal(signal.SIGTERM); "
        "main()"
    )
    words = [sys.executable, "-c", script, "m.keras", "--fix", "new.keras"]
    assert subprocess.call(words) == 128 + signal.SIGTERM
    assert os.listdir() == ["m.keras"]


@pytest.mark.parametrize("layer", [slow, lambda: L.RNN(L.GRUCell(2))])
def test_damaged_weights(command, layer):
    save(layer())
    whole = read("m.keras")["model.weights.h5"]
    h5py.File("empty.h5", "w").close()
    with open("empty.h5", "rb") as file:
        empty = file.read()
    for weights in (whole[:2000], b"text", empty, None):
        rewrite("m.keras", {"model.weights.h5": weights})
        cause = "it is damaged" if weights else "its weights are missing"
        assert_refused(command, "m.keras --fix new.keras", cause)


def test_when_nothing_is_fixed_it_says_what_would(command):
    save(L.LSTM(2, "relu"))
    status, output, _ = command("m.keras", "--fix", "new.keras")
    assert (status, os.listdir()) == (1, ["m.keras"])
    assert output.startswith('Nothing was fixed in "m". Wrote no file.')
    assert follow(command, output) == "new.keras"


@pytest.mark.parametrize(
    "name", ["-my model.keras", "m.h5", "m.json", "folder"]
)
def test_each_next_step_works(command, name):
    model = keras.Sequential([keras.Input((3, 2)), slow(activation="relu")])
    if name == "m.json":
        with open(name, "w", encoding="utf-8-sig") as file:
            file.write(model.to_json())
        model.save_weights("m.weights.h5")
    else:
        model.save(name, **({"zipped": False} if name == "folder" else {}))
    # The second time, the first name for the output is taken.
    for _ in range(2):
        status, output, _ = command("--backend=torch", "--", name)
        assert status == 1
        follow(command, output)
    weights = ["--weights", "m.weights.h5"] * (name == "m.json")
    status, output, _ = command(*weights, "--fix", "new.keras", "--", name)
    assert status == 1
    assert_predicts_as("new.keras", model)
    assert follow(command, output) == "new-retrained.keras"


def test_keras_2s_json_with_its_weights(command):
    model = save(L.LSTM(2, recurrent_dropout=0.1, name="a"), name="m.h5")
    config = {"name": "a", "units": 2, "batch_input_shape": [None, 3, 2]}
    config |= {"recurrent_activation": "sigmoid", "recurrent_dropout": 0.1}
    entry = {"class_name": "Sequential", "keras_version": "2.2.0"}
    entry["config"] = [{"class_name": "LSTM", "config": config}]
    with open("m.json", "w") as file:
        json.dump(entry, file)
    # Keras 3 would take a file of this name for one of its own.
    os.rename("m.h5", "m.weights.h5")
    words = "m.json --fix new.keras"
    assert_refused(command, words, "--weights")
    assert_refused(command, f"{words} --weights none.h5", "No such file")
    assert_refused(command, f"{words} --weights m.json", "cannot be read as")
    save(L.GRU(2), name="other.h5")
    assert_refused(command, f"{words} --weights other.h5", "does not fit")
    assert command(*words.split(), "--weights", "m.weights.h5")[0] == 0
    assert_predicts_as("new.keras", model)


def test_json_and_weights_that_do_not_go_together(command):
    def write(entry):
        with open("m.json", "w") as file:
            json.dump(entry, file)

    words = "m.json --fix new.keras --weights m.weights.h5"
    write(entry := json.loads(save(slow()).to_json()))
    save(slow(), L.Dense(2)).save_weights("m.weights.h5")
    assert_refused(command, words, "weights for 2 layers, not 1")
    save(L.LSTM(3)).save_weights("m.weights.h5")
    assert_refused(command, words, "does not fit it (lstm_cell: The shape")
    shutil.copy("m.keras", "m.weights.h5")
    assert_refused(command, words, "not an HDF5 file")
    write({key: entry[key] for key in ("class_name", "config")})
    assert_refused(command, words, "which Keras saved it")
    write(json.loads(keras.Sequential([slow()]).to_json()))
    assert_refused(command, words, "the shape of its input")


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_masks_that_an_older_keras_passed_on(command, name):
    model = save(L.Masking(), slow(return_sequences=True), L.GRU(2), name=name)
    if name == "m.keras":
        rewrite(name, {"metadata.json": '{"keras_version": "3.8.0"}'})
    else:
        with h5py.File(name, "r+") as file:
            file.attrs["keras_version"] = "3.8.0"
    status, output, _ = command(name, "--fix", "new.keras")
    assert status == 0
    assert "same" not in output
    assert "may predict otherwise" in " ".join(output.split())
    assert_predicts_as("new.keras", old := keras.saving.load_model(name))
    assert not keras.ops.allclose(old(X), model(X))


def test_sample(command):
    a, b = keras.Input((3, 2), name="a"), keras.Input((3, 2), name="b")
    model = keras.Model([b, a], L.GRU(2, "relu")(a - 2 * b))
    model.save("m.keras")
    np.savez("named.npz", a=X, b=-X)
    np.savez("ordered.npz", -X, X.astype(">f8"))
    words = "m.keras --fix new.keras --retrain --force --sample"
    for name in ("named.npz", "ordered.npz"):
        status, output, _ = command(*words.split(), name, "--json")
        new = keras.saving.load_model("new.keras")
        gap = keras.ops.max(keras.ops.abs(new([-X, X]) - model([-X, X])))
        drift = json.loads(output)[0]["conversion"]["drift"]
        assert status == 0
        assert drift == pytest.approx(keras.ops.convert_to_numpy(gap), 1e-4)
    assert f"in an output: {drift:.2g}" in command(*words.split(), name)[1]

    os.remove("new.keras")
    np.save("one.npy", X)
    np.save("objects.npy", np.array([{}]))
    np.savez("wrong.npz", X[0], X[0])
    assert_refused(command, f"{words} one.npy", "has the inputs ['b', 'a']")
    assert_refused(command, f"{words} objects.npy", "not an array of numbers")
    assert_refused(command, f"{words} wrong.npz", "cannot run on 'wrong.npz'")
    assert_refused(command, f"{words} none.npy", "No such file")


def test_no_code_is_loaded(command):
    save(L.Lambda(lambda x: x, (3, 2)), slow()).save("m.h5")
    np.save("x.npy", X)
    assert_refused(command, "m.h5 --fix new.keras", "is a Lambda")
    words = "m.keras --fix new.keras --sample x.npy"
    assert_refused(command, words, "Leave --sample out")


def test_it_says_that_it_lost_the_compile_settings(command):
    class OwnOptimizer(keras.optimizers.SGD):
        pass

    model = keras.Sequential([keras.Input((3, 2)), keras.layers.GRU(2)])
    model.compile(OwnOptimizer(), "mse")
    model.save("m.h5")
    status, _, errors = command("m.h5", "--fix", "new.keras", "--quiet")
    assert status == 0
    assert "compile settings did not load" in errors
    assert "OwnOptimizer" in errors
