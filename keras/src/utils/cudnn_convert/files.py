"""Which way a saved model can be converted, or why it cannot."""

import pathlib
from collections.abc import Iterator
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
        if not self.is_edited and (why := self.why_not_loadable()):
            return f"{why}. {_IN_PYTHON}"
        if self.format == "json" and not is_given_weights:
            return "it has no weights. Pass their file with --weights."
        return None

    def why_not_loadable(self) -> str | None:
        """Says what in it would stop `load_model` in safe mode."""
        if self.format == "json" and not self.is_keras_2:
            if "module" not in self.root.entry:
                return "it does not say which Keras saved it"
        for part in self.root.walk():
            for what in _unloadable(part, self.is_keras_2):
                return f"{part.path} {what}"
        return None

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


def _unloadable(part: Part, is_keras_2: bool) -> Iterator[str]:
    name, is_op = part.type_name, str(part.kind).startswith("ops.")
    is_graph = part.kind == "Functional"
    if part.is_custom or is_graph and name not in ("Functional", "Model"):
        yield f"is of the custom class {name!r}, whose code is not in the file"
    elif name == "Lambda":
        yield "is a Lambda, whose code safe mode does not run"
    elif is_op and not _is_loadable_op(part, is_keras_2):
        yield f"is an op ({name}) that Keras 3 cannot load from such a file"
    elif part.why_unknown or name not in (part.kind, *_RENAMED) and not is_op:
        yield f"is of the class {name!r}, which Keras 3 cannot load"
    elif part.option("time_major"):
        yield "has time_major=True, which Keras 3 lacks"
    elif isinstance(config := part.entry["config"], dict):
        for key, value in config.items():
            known = _BUILT_IN.get(key.rpartition("_")[2])
            if (
                known
                and value
                and (used := _name_in(value)) not in known.split()
            ):
                yield f"has the custom {key} {used!r}, whose code is not in it"


def _name_in(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    is_function = value.get("class_name") == "function"
    return value.get("config" if is_function else "class_name")
