import errno
import json
import os
import shutil
from pathlib import Path

import pytest

import keras
from keras_cudnn.__main__ import main


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A good model, and a blocked one in each of its forms."""
    folder = tmp_path_factory.mktemp("saved")
    for name, activation in ("good", "tanh"), ("bad", "relu"):
        layer = keras.layers.LSTM(2, activation)
        model = keras.Sequential([keras.Input((3, 2)), layer])
        model.save(folder / f"{name}.keras")
    model.save(folder / "bad.h5")
    model.save(folder / "unzipped", zipped=False)
    model.save_weights(folder / "only.weights.h5")
    (folder / "bad.json").write_text(model.to_json())
    return folder


@pytest.fixture
def put(saved, tmp_path, monkeypatch):
    """Copies a saved model. The current folder has m/good.keras already."""

    def put(name, target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (saved / name).is_dir() else shutil.copy
        copy(saved / name, target)

    monkeypatch.chdir(tmp_path)
    put("good.keras", "m/good.keras")
    return put


@pytest.fixture
def check(put, capsys):
    def check(*words):
        """Returns the statuses but that of m/good.keras, and the messages."""
        status = main([*words, "--json", "--backend=torch"])
        output, errors = capsys.readouterr()
        results = [(r["file"], r["status"]) for r in json.loads(output)]
        assert status == max([0, *dict(results).values()])
        if "m" in words:
            results.remove(("m/good.keras", 0))
        return results, errors

    return check


def test_a_linked_folder_is_searched(put, check):
    put("bad.keras", "elsewhere/bad.keras")
    os.symlink("../elsewhere", "m/link")
    assert check("m")[0] == [("m/link/bad.keras", 1)]


def test_each_model_is_checked_once(put, check):
    put("bad.keras", "m/a/bad.keras")
    for target, link in {
        "..": "m/a/up",
        ".": "m/a/here",
        "a": "m/latest",
        "bad.keras": "m/a/best.keras",
        "a/bad.keras": "m/.hidden.keras",
    }.items():
        os.symlink(target, link)
    for more in [], ["m/a"], ["m/a/bad.keras"]:
        assert check("m", *more)[0] == [("m/a/bad.keras", 1)]


@pytest.mark.parametrize("is_loop", [False, True])
@pytest.mark.parametrize(
    "name, fails", [("a.keras", True), ("v1.2", True), ("a.log", False)]
)
def test_a_broken_link_is_named(check, name, fails, is_loop):
    target = name if is_loop else "absent"
    os.symlink(target, f"m/{name}")
    results, errors = check("m")
    assert results == ([(f"m/{name}", 2)] if fails else [])
    assert f"'m/{name}': it is a link to '{target}'" in errors


def test_an_unreadable_folder_does_not_stop_the_rest(put, check, monkeypatch):
    # A mode would not keep root out.
    def scandir(path, real=os.scandir):
        if path == "m/a":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    put("bad.keras", "m/a/bad.keras")
    put("bad.keras", "m/b/bad.keras")
    monkeypatch.setattr(os, "scandir", scandir)
    results, errors = check("m")
    assert results == [("m/b/bad.keras", 1), ("m/a", 2)]
    assert "Cannot read 'm/a': Permission denied." in errors


@pytest.mark.parametrize(
    "source, name",
    [
        ("bad.h5", "whole.weights.h5"),
        ("bad.h5", "lstm.model"),
        ("bad.h5", "lstm"),
        ("bad.json", "architecture.json"),
        ("bad.json", "config.json"),
    ],
)
def test_the_content_decides(put, check, source, name):
    put(source, f"m/{name}")
    assert check("m")[0] == [(f"m/{name}", 1)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("is_encoded_twice", [False, True])
def test_json_as_people_save_it(saved, check, encoding, is_encoded_twice):
    text = json.dumps(json.loads((saved / "bad.json").read_text()), indent=4)
    text = json.dumps(text) if is_encoded_twice else text
    Path("m/a.json").write_text(text, encoding, newline="\r\n")
    assert check("m")[0] == [("m/a.json", 1)]


def test_an_unzipped_model_hides_no_other(put, check):
    put("unzipped", "m/u")
    put("bad.h5", "m/u/beside.h5")
    put("bad.h5", "m/u/below/a.h5")
    results, errors = check("m")
    assert results == [("m/u/beside.h5", 1), ("m/u", 1), ("m/u/below/a.h5", 1)]
    assert "Skipped" not in errors


def test_a_damaged_model_fails(put, check):
    put("unzipped", "m/u")
    os.remove("m/u/model.weights.h5")
    Path("m/u/config.json").write_text("")
    put("bad.json", "m/cut.json")
    os.truncate("m/cut.json", 500)
    assert check("m")[0] == [("m/cut.json", 2), ("m/u", 2)]


def test_other_files_are_no_models(check):
    for name in "config.json", "metadata.json", "notes.txt", "LICENSE":
        Path("m", name).write_text('{"config": {}, "class_name": "Model"}')
    os.mkfifo("m/pipe")
    assert check("m") == ([], "")


def test_what_is_skipped_is_named(saved, put, check):
    put("bad.keras", "m/.a.keras")
    put("bad.keras", "m/.cache/a.keras")
    put("only.weights.h5", "m/a.weights.h5")
    put("only.weights.h5", "m/checkpoint.h5")
    Path("m/b.weights.h5").write_text("version https://git-lfs.github.com")
    Path("m/saved_model.pb").touch()
    layer = json.loads((saved / "bad.json").read_text())["config"]["layers"][1]
    Path("m/layer.json").write_text(json.dumps(layer))
    results, errors = check("m")
    assert results == []
    skipped = {line.split("'")[1] for line in errors.splitlines()}
    assert skipped == {f"m/{n}" for n in os.listdir("m")} - {"m/good.keras"}


def test_a_tensorflow_js_model_is_found(saved, check):
    topology = {"model_config": json.loads((saved / "bad.json").read_text())}
    Path("m/model.json").write_text(json.dumps({"modelTopology": topology}))
    assert check("m")[0] == [("m/model.json", 1)]


def test_a_saved_model_is_found_once(saved, check):
    def field(number, content):
        size = len(content)
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + content

    root = field(3, b"root") + field(5, (saved / "bad.json").read_bytes())
    Path("m/s").mkdir()
    Path("m/s/keras_metadata.pb").write_bytes(field(1, root))
    Path("m/s/saved_model.pb").touch()
    assert check("m") == ([("m/s", 1)], check("m/s")[1])
    hook = "m/s/keras_metadata.pb", "--skip-non-models"
    assert check(*hook)[0] == [("m/s", 1)]


def test_strict_names_a_lambda(put, capsys):
    layers = [
        keras.layers.Lambda(lambda x: x, name="own"),
        keras.layers.LSTM(2),
    ]
    Path("a.json").write_text(keras.Sequential(layers).to_json())
    assert main(["a.json", "--strict", "--backend=torch"]) == 0
    assert "Lambda was not examined: own" in capsys.readouterr().err


def test_weights_are_skipped_only_on_request(put, check):
    put("only.weights.h5", "a.h5")
    assert check("a.h5")[0] == [("a.h5", 2)]
    results, errors = check("a.h5", "--skip-non-models")
    assert (results, errors) == ([], "Skipped 'a.h5': it holds no model.\n")
    Path("a.h5").write_bytes(Path("a.h5").read_bytes()[:100])
    results, _ = check("a.h5", "absent.json", "--skip-non-models")
    assert results == [("a.h5", 2), ("absent.json", 2)]


def test_the_files_of_an_unzipped_model_stand_for_it(put, check):
    put("unzipped", "u")
    files = [f"u/{name}" for name in os.listdir("u")]
    assert check(*files, "--skip-non-models")[0] == [("u", 1)]
