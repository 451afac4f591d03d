"""The program behind shell/demo.sh."""

import re
import runpy
import sys

import pytest

import keras
from integration_tests.checkouts import ROOT


@pytest.fixture
def demo(monkeypatch, capsys):
    monkeypatch.setenv("KERAS_BACKEND", keras.config.backend())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["demo.py", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(f"{ROOT}/examples/demo.py", run_name="__main__")
        return stop.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


def test_example(demo):
    status, output = demo()
    assert status == 0
    assert "train.py:9:11: [recurrent_dropout]" in output
    assert "Layer 'encoder' (LSTM) has use_cudnn=True" in output
    assert "decoder: - unroll=True" in output
    assert "recurrent_dropout: 0.2 -> 0.0" in output
    drift = re.search(r"Largest change in an output: (\S+)\.", output)[1]
    assert float(drift) < 1e-5
    assert output.endswith("passes the strict gate for an NVIDIA GPU.")


@pytest.mark.parametrize(
    "arguments, expected",
    [({}, 0), ({"unroll": True}, 1), ({"unroll": True, "use_cudnn": False}, 0)],
)
def test_status_follows_the_configuration(demo, tmp_path, arguments, expected):
    path = tmp_path / "my model.keras"
    layer = keras.layers.GRU(2, name="mine", **arguments)
    keras.Sequential([keras.Input((3, 2)), layer]).save(path)
    status, output = demo(path)
    assert status == expected
    assert "mine (GRU)" in output


@pytest.mark.parametrize("name", ["README.md", "docs/source.md"])
def test_the_docs_show_a_real_run(demo, monkeypatch, name):
    monkeypatch.chdir(ROOT)
    page = " ".join((ROOT / name).read_text().split())
    status, output = demo("examples/train.py")
    assert status == 1
    assert f"$ keras-cudnn examples/train.py {output} ```" in page


def test_unreadable_file(demo):
    status, output = demo(ROOT / "LICENSE")
    assert status == 2
    assert "not a model" in output
