"""The verdict on source is the verdict on the layer that the source builds."""

import contextlib
import inspect
import io
import json

import pytest
from hypothesis import Phase
from hypothesis import given
from hypothesis import settings
from hypothesis import strategies as st

import keras
from keras_cudnn.__main__ import main
from keras_cudnn.source import keras_names

IMPORTS = {
    "from keras.layers import *": "",
    "from keras import layers": "layers.",
    "import keras as K": "K.layers.",
    "import keras; L = keras.layers": "L.",
}


def spellings(name):
    functions = [f"keras.activations.{name}", f"keras.ops.{name}"]
    return [repr(name), *functions, f"keras.layers.Activation({name!r})"]


VALUES = {
    "activation": [*spellings("tanh"), *spellings("relu"), "None"],
    "recurrent_activation": [*spellings("sigmoid"), "'hard_sigmoid'"],
    "use_bias": ["True", "False"],
    "dropout": ["0", "0.25", "1 / 2"],
    "recurrent_dropout": ["0", "0.0", "-1", "0.25"],
    "implementation": ["1", "2"],
    "reset_after": ["True", "'yes'", "False", "0"],
    "dtype": ["None", "'float32'", "'float64'", "'mixed_float16'"],
    "unroll": ["False", "0", "True"],
    "use_cudnn": ["'auto'", "True", "False"],
}
CLASSES = "LSTM GRU SimpleRNN LSTMCell GRUCell SimpleRNNCell".split()


def accepts(name, argument):
    if argument in ("dtype", "implementation"):
        return argument == "dtype" or not name.startswith("Simple")
    return argument in inspect.signature(getattr(keras.layers, name)).parameters


@st.composite
def programs(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    header, name = one_of(*IMPORTS), one_of(*CLASSES)
    prefix = IMPORTS[header]
    lines = ["import keras", "from functools import partial", header]
    routes = {"call": ["2"], "dict": [], "partial": []}
    dtype = "None"
    for argument, values in VALUES.items():
        if not accepts(name, argument) or draw(st.booleans()):
            continue
        value = one_of(*values)
        dtype = value if argument == "dtype" else dtype
        if draw(st.booleans()):
            lines += [
                f"{argument} = {one_of(*values)}",
                f"{argument} = {value}",
            ]
            value = argument
        route = one_of(*routes, "position")
        if route == "position" and argument == "activation":
            routes["call"].append(value)
            continue
        routes.get(route, routes["call"]).append(f"{argument}={value}")
        if route == "call" and draw(st.booleans()):
            routes["partial"].append(f"{argument}={one_of(*values)}")
    lines.append(f"options = dict({', '.join(routes['dict'])})")
    make = f"partial({', '.join([prefix + name, *routes['partial']])})"
    lines.append(f"make = {make if routes['partial'] else prefix + name}")
    layer = f"make({', '.join(routes['call'])}, **options)"
    if name.endswith("Cell"):
        unroll = one_of(False, True)
        layer = f"{prefix}RNN({layer}, unroll={unroll}, dtype={dtype})"
    if draw(st.booleans()):
        layer = f"{prefix}Bidirectional({layer})"
    lines += ["def build():", f"    return {layer}"]
    return "\n".join(lines)


# A program is short already, and shrinking one would take minutes.
@settings(
    max_examples=150, deadline=None, derandomize=True, phases=[Phase.generate]
)
@given(programs(), st.sampled_from(["jax", "torch"]), st.booleans())
def test_source_and_layer_agree(tmp_path_factory, program, backend, strict):
    exec(program, names := {})
    report = keras.utils.explain_cudnn(names["build"](), backend)
    try:
        report.raise_if_incompatible(strict)
        expected_status = 0
    except keras.utils.CudnnUnavailableError:
        expected_status = 1
    expected = {b for layer in report.recurrent_layers for b in layer.blockers}

    (path := tmp_path_factory.getbasetemp() / "a.py").write_text(program)
    words = [
        str(path),
        "--json",
        f"--backend={backend}",
        *["--strict"] * strict,
    ]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(words) == expected_status
    (result,) = json.loads(output.getvalue())
    assert not result["not_examined"]
    entries = result["layers"] + result["other_layers"]
    found = {tuple(b.values()) for entry in entries for b in entry["blockers"]}
    assert found == expected


@pytest.mark.parametrize("name", keras_names.SIGNATURES)
def test_the_positions_are_keras_own(name):
    if name.startswith("CuDNN"):
        assert not hasattr(keras.layers, name)
        return
    ours = keras_names.SIGNATURES[name].parameters
    real = inspect.signature(getattr(keras.layers, name)).parameters
    assert ours == tuple(real)[: len(ours)]
