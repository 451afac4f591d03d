"""Which way a saved model can be converted, or why it cannot."""

import pathlib
from typing import Any

from keras.src.legacy.saving import keras2_op_names
from keras.src.utils.cudnn_convert import archive
from keras.src.utils.cudnn_report import config_reader
from keras.src.utils.cudnn_report.architecture import Part

# What reading a damaged file, or a config of the wrong form, raises.
DAMAGE: tuple[type[Exception], ...] = (
    *config_reader.zip_errors(),
    *(AttributeError, LookupError, OverflowError, TypeError),
)
# Keras 3 loads these by name. Any other such object is the user's own.
_BUILT_IN = {
    "activation": "celu elu exponential gelu glu hard_shrink hard_sigmoid "
    "hard_silu hard_swish hard_tanh leaky_relu linear log_sigmoid log_softmax "
    "mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign "
    "sparsemax squareplus swish tanh tanh_shrink Activation ELU LeakyReLU ReLU",
    "constraint": "MaxNorm MinMaxNorm NonNeg UnitNorm",
    "initializer": "Constant GlorotNormal GlorotUniform HeNormal HeUniform "
    "Identity LecunNormal LecunUniform Ones Orthogonal OrthogonalInitializer "
    "RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros",
    "regularizer": "L1 L1L2 L2 OrthogonalRegularizer",
}
_GRAPHS = ("Functional", "Model")
# These classes have another name in Keras 3, or are kept for old files.
_RENAMED = ("CuDNNGRU", "CuDNNLSTM", "Model", "ThresholdedReLU")
# Masks and indexing put these ops into a graph. They load without a module.
_OPS_IN_HDF5 = (
    "Any Concatenate ExpandDims GetItem LogicalOr NotEqual OnesLike ZerosLike"
).split()
_IN_PYTHON = (
    "If you can load it in Python, pass it to keras.utils.convert_to_cudnn() "
    "there."
)


class SavedFile:
    """The file or the folder from which `root` was read."""

    def __init__(self, root: Part) -> None:
        self.root, self.path = root, pathlib.Path(str(root.file))
        self.format = root.foreign_format or _format(self.path)
        stated = config_reader.read_config(self.path)[1]
        version = stated or str(root.entry.get("keras_version", ""))
        self.is_keras_2 = version.startswith("2.")
        is_early = archive.EARLY_NAME in str(root.entry)
        # Whether unpatched Keras 3.16.0 can load only its conversion.
        self.is_new_to_stock = self.is_keras_2 or is_early
        # Whether to edit a copy of it. Any other file has to be loaded.
        self.is_edited = self.format == "archive" and not self.is_keras_2

    def _has_weights(self) -> bool:
        if self.format == "archive":
            with archive.members(self.path) as files:
                return archive.WEIGHTS in files
        import h5py

        with self.path.open("rb") as stream, h5py.File(stream, "r") as file:
            return bool(len(file.get("model_weights", ())))

    def why_not_convertible(self, is_given_weights: bool) -> str | None:
        """Completes the sentence "Cannot convert this file: ..."."""
        if self.root.foreign_format:
            return (
                f"Keras 3 cannot load the {self.format} format. A check of the "
                "file says how to make an .h5 of it."
            )
        if self.format != "json" and not self._has_weights():
            return "it holds an architecture, but its weights are missing."
        if not self.is_edited and (why := self.missing_code()):
            return f"{why}. {_IN_PYTHON}"
        if self.format == "json" and not is_given_weights:
            return "it has no weights. Pass their file with --weights."
        return None

    def missing_code(self) -> str | None:
        """Names a part whose code `load_model` lacks, or will not run."""
        for part in self.root.walk():
            name = part.type_name
            is_own_graph = part.kind == "Functional" and name not in _GRAPHS
            if part.is_custom or is_own_graph:
                return (
                    f"{part.path} is of the custom class {name!r}, whose code "
                    "is not in the file"
                )
            if name == "Lambda":
                return (
                    f"{part.path} is a Lambda, whose code safe mode does not "
                    "run"
                )
        return None

    def is_sure_to_convert(self) -> bool:
        """If it is not, the command may still convert it, or will say why."""
        if self.why_not_convertible(is_given_weights=True):
            return False
        if self.is_edited:
            return True
        is_dated = self.is_keras_2 or "module" in self.root.entry
        return (is_dated or self.format != "json") and all(
            _is_sure_to_load(part, self.is_keras_2) for part in self.root.walk()
        )

    def weights_beside(self) -> pathlib.Path | None:
        """Finds the one weights file whose name starts with this file's."""
        found = []
        for path in self.path.parent.iterdir():
            is_hdf5 = path.suffix in (".h5", ".hdf5")
            if is_hdf5 and path.name.startswith(self.path.stem):
                try:
                    config_reader.read_config(path)
                except config_reader.UnreadableModelError as error:
                    found += [path] * (config_reader.ONLY_WEIGHTS in str(error))
        return found[0] if len(found) == 1 else None


def _format(path: pathlib.Path) -> str:
    """The content decides, since Keras 2 wrote HDF5 under any name."""
    if path.is_dir():
        return "archive"
    with path.open("rb") as file:
        return {b"PK": "archive", b"\x89H": "hdf5"}.get(file.read(2), "json")


def _is_loadable_op(part: Part, is_keras_2: bool) -> bool:
    if is_keras_2:
        return bool(keras2_op_names.find(part.entry["config"]))
    return "module" in part.entry or part.type_name in _OPS_IN_HDF5


def _is_sure_to_load(part: Part, is_keras_2: bool) -> bool:
    if str(part.kind).startswith("ops."):
        return _is_loadable_op(part, is_keras_2)
    if part.why_unknown or part.type_name not in (part.kind, *_RENAMED):
        return False
    if part.option("time_major") or part.option("num_constants"):
        return False
    # Keras 2 gave the states of these layers another meaning, or another order.
    if is_keras_2 and (part.option("stateful") or len(part.cells()) > 1):
        calls = part.entry.get("inbound_nodes", [])
        has_state = any(len(c) > 1 or "initial_state" in str(c) for c in calls)
        if has_state or (part.kind == "RNN" and part.option("return_state")):
            return False
    config = part.entry["config"]
    return not isinstance(config, dict) or all(
        _name_in(value) in _BUILT_IN[kind].split()
        for key, value in config.items()
        if value and (kind := key.rpartition("_")[2]) in _BUILT_IN
    )


def _name_in(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    is_function = value.get("class_name") == "function"
    return value.get("config" if is_function else "class_name")
