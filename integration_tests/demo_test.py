"""The program behind shell/demo.sh, on good and bad files."""

import runpy
import sys
import zipfile

import pytest

import keras
from integration_tests.checkouts import ROOT


@pytest.fixture
def demo(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["demo.py", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(ROOT / "examples" / "demo.py", run_name="__main__")
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def save(tmp_path):
    def save(*layers):
        path = tmp_path / "my model.keras"
        keras.Sequential([keras.Input((3, 2)), *layers]).save(path)
        return path

    return save


def test_example(demo):
    status, output = demo()
    assert status == 0
    assert "Layer 'encoder' (LSTM) has use_cudnn=True" in output
    assert "encoder/backward_lstm (LSTM)" in output


@pytest.mark.parametrize(
    "arguments, expected",
    [({}, 0), ({"unroll": True}, 1), ({"unroll": True, "use_cudnn": False}, 0)],
)
def test_status_follows_the_configuration(demo, save, arguments, expected):
    status, output = demo(save(keras.layers.GRU(2, name="mine", **arguments)))
    assert status == expected
    assert "mine (GRU)" in output


def assert_refused(result, cause):
    status, output = result
    assert status == 2
    assert cause in output
    assert len(output.splitlines()) == 1


def test_missing_or_misnamed(demo, tmp_path):
    assert_refused(demo(tmp_path / "none.keras"), "no such file")
    assert_refused(demo(ROOT / "LICENSE"), "ends in .keras")


def test_truncated(demo, save):
    path = save(keras.layers.LSTM(2))
    path.write_bytes(path.read_bytes()[:500])
    assert_refused(demo(path), "damaged or incomplete")


@pytest.mark.parametrize("member", ["config.json", "model.weights.h5"])
def test_damaged_member(demo, save, member):
    path = save(keras.layers.LSTM(2))
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {member: b"junk"}).items():
            archive.writestr(name, content)
    assert_refused(demo(path), "damaged or not a model")


def test_custom_objects(demo, save):
    class Mine(keras.layers.Identity):
        pass

    def squash(x):
        return x

    assert_refused(demo(save(Mine())), "custom object 'Mine'")
    layer = keras.layers.LSTM(2, activation=squash)
    assert_refused(demo(save(layer)), "custom object 'squash'")


def test_safe_mode_stays_on(demo, save):
    assert_refused(demo(save(keras.layers.Lambda(lambda x: x))), "safe mode")
