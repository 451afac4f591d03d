"""What Keras's recurrent classes are called, in any version and package."""

import re
from typing import NamedTuple


class Signature(NamedTuple):
    # One of the rules' cell types, or `None` for a class that has no own cell.
    cell_type: str | None
    # The positional parameters on which Keras 2 and Keras 3 agree.
    parameters: tuple[str, ...] = ()


def _signature(cell_type: str, is_layer: bool) -> Signature:
    weights = "kernel", "recurrent", "bias"
    parameters = ["units", "activation"]
    parameters += ["recurrent_activation"] * (cell_type != "simple")
    parameters += ["use_bias", *(f"{name}_initializer" for name in weights)]
    parameters += ["unit_forget_bias"] * (cell_type == "lstm")
    parameters += [f"{name}_regularizer" for name in weights]
    parameters += ["activity_regularizer"] * is_layer
    parameters += [f"{name}_constraint" for name in weights]
    return Signature(cell_type, (*parameters, "dropout", "recurrent_dropout"))


_RNN = "cell return_sequences return_state go_backwards stateful unroll"
RECURRENT = {
    "LSTM": _signature("lstm", is_layer=True),
    "LSTMCell": _signature("lstm", is_layer=False),
    "GRU": _signature("gru", is_layer=True),
    "GRUCell": _signature("gru", is_layer=False),
    "SimpleRNN": _signature("simple", is_layer=True),
    "SimpleRNNCell": _signature("simple", is_layer=False),
    "CuDNNLSTM": Signature("lstm"),
    "CuDNNGRU": Signature("gru"),
    "RNN": Signature(None, tuple(_RNN.split())),
    "ConvLSTM1D": Signature(None),
    "ConvLSTM2D": Signature(None),
    "ConvLSTM3D": Signature(None),
}
SIGNATURES = RECURRENT | {
    "Activation": Signature(None, ("activation",)),
    "Bidirectional": Signature(
        None, ("layer", "merge_mode", "weights", "backward_layer")
    ),
    "StackedRNNCells": Signature(None, ("cells",)),
}
ACTIVATION_LAYERS = ("ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax")
KERAS_1_ARGUMENTS = {
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "inner_activation": "recurrent_activation",
}

_MENTION = re.compile(rf"\b(?:{'|'.join(RECURRENT)})\b")
_KERAS = re.compile(
    r"(?:keras|keras_core|tf_keras|(?:.+\.)?(?:tensorflow|tensorflow_core|tf)"
    r"(?:\.(?:_api|compat)\.v[12]|\.contrib|\.python)*\.keras)(?=\.|$)"
)
# Keras's inner modules, such as `keras.api._v2.keras.layers.recurrent`.
_DETOUR = re.compile(
    r"^keras(?:\.(?:_impl|_tf_keras|_v[12]|api|keras|python|src))+(?=\.|$)"
)
_LAYER = re.compile(r"keras\.(?:legacy\.)?layers(?:\.[a-z_\d]+)*\.([A-Z]\w*)")
_FUNCTION = re.compile(
    r"(?:keras\.(?:activations|backend|ops(?:\.nn|\.numpy)?)"
    r"|tensorflow(?:\.compat\.v[12])?(?:\.math|\.nn)?"
    r"|torch(?:\.nn\.functional)?|jax\.(?:lax|nn|numpy))\.([a-z]\w*)"
)


def may_mention(data: bytes) -> bool:
    """A quick test, which rules out most files before they are decoded."""
    return b"LSTM" in data or b"GRU" in data or b"RNN" in data


def mentions(code: str) -> bool:
    return bool(_MENTION.search(code))


def canonical(path: str) -> str:
    """Returns `keras.layers.GRU` for each of that class's dotted names."""
    if not (package := _KERAS.match(path)):
        return path
    path = _DETOUR.sub("keras", "keras" + path[package.end() :])
    # TensorFlow 1's cells have the same names, and other arguments.
    if (layer := _LAYER.fullmatch(path)) and "legacy_" not in path:
        return f"keras.layers.{layer[1]}"
    return path


def layer_name(path: str) -> str | None:
    """Returns "GRU" for the canonical name of that class."""
    module, _, name = path.rpartition(".")
    return name if module == "keras.layers" else None


def function_name(path: str) -> str | None:
    """Returns "tanh" for `keras.activations.tanh` or a framework's own."""
    function = _FUNCTION.fullmatch(path)
    return function[1] if function else None


def star_exports(module: str) -> tuple[str, ...] | None:
    """Returns the names that matter here in `from module import *`, if known.

    A function in one of these modules is named as it is in the others.
    """
    module = canonical(module)
    if function_name(f"{module}.tanh") and module != "tensorflow":
        return "hard_sigmoid", "relu", "sigmoid", "tanh"
    if re.fullmatch(r"keras\.layers(\.(cudnn_)?recurrent\w*|\.rnn)?", module):
        return (*SIGNATURES, *ACTIVATION_LAYERS, "recurrent")
    if module.startswith("keras."):
        return ()
    return {
        "functools": ("partial",),
        "keras": ("activations", "backend", "layers", "ops"),
        "tensorflow": ("keras",),
        "torch.nn": ("GRU", "GRUCell", "LSTM", "LSTMCell", "RNN"),
    }.get(module)
