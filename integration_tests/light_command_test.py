"""What `keras-cudnn` and `import keras` need from the Python around them."""

import ast
import json
import shutil

import pytest

import keras
from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import ROOT

# A Python is built without each of these if a system library was missing.
OPTIONAL = set(
    "bz2 ctypes curses dbm gzip lzma readline sqlite3 ssl tkinter zlib".split()
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    layers, folder = keras.layers, tmp_path_factory.mktemp("models")
    both = layers.GRU(2, return_sequences=True)
    model = keras.Sequential(
        [
            keras.Input((3, 2)),
            layers.Masking(),
            layers.Bidirectional(both),
            layers.SimpleRNN(2, "elu", return_sequences=True),
            layers.RNN([layers.GRUCell(2), layers.LSTMCell(2)]),
        ]
    )
    model.save(folder / "m.keras")
    model.save(folder / "m.h5")
    return folder


def without_a_framework(site, *arguments, **options):
    """Runs Python with `site` and the report's dependencies, and no more."""
    libraries = checkouts.link_libraries(site.with_name("libraries"))
    variables = {"PYTHONPATH": f"{site}:{libraries}", "KERAS_BACKEND": "torch"}
    return checkouts.python("-S", *arguments, env=variables, **options)


def assert_gives_the_full_verdicts(site, models, cwd):
    command = site, "-m", "keras_cudnn"
    output = without_a_framework(*command, models, "--json", cwd=cwd)
    notice, _, data = output.partition("\n")
    assert notice.startswith("Judging for torch on an NVIDIA GPU")
    live = keras.saving.load_model(models / "m.keras")
    expected = keras.utils.explain_cudnn(live, "torch").to_dict()
    assert expected["lost_masks"]
    assert json.loads(data) == [
        {"file": str(models / name), "status": 0, **expected}
        for name in ("m.h5", "m.keras")
    ]
    version = without_a_framework(*command, "--version", cwd=cwd)
    assert version.strip() == PROJECT.wheel_version


def test_the_wheel_checks_without_a_framework(wheel, models, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    assert_gives_the_full_verdicts(tmp_path / "site", models, tmp_path)


def test_the_checkout_checks_beside_stock_keras(models, tmp_path):
    checkouts.unpack_release(tmp_path / "stock")
    assert_gives_the_full_verdicts(tmp_path / "stock", models, ROOT)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_added_file_imports_an_optional_module():
    sources = [p for p in ROOT.glob("keras/**/*.py") if "_test" not in p.name]
    assert sources
    for path in sources:
        # torch cannot start without ctypes, and only tests load a simulator.
        folders = set(path.relative_to(ROOT).parts)
        allowed = {"ctypes"} if folders & {"torch", "testing"} else set()
        packages = {name.split(".")[0] for name in imports_of(path)}
        assert packages & OPTIONAL <= allowed, path


def test_keras_imports_without_lzma(models):
    script = (
        "import sys; sys.modules['_lzma'] = None; import keras; "
        "print(len(keras.utils.explain_cudnn(sys.argv[1]).layers), 'layers')"
    )
    output = checkouts.python("-c", script, models / "m.keras")
    assert "2 layers" in output
