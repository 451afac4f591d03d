"""Reports which layers of a model can use cuDNN, without running it."""

import os
from typing import Any

from keras.src.api_export import keras_export
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.backend.common.recurrent import limits
from keras.src.layers.layer import Layer
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import machines
from keras.src.utils.cudnn_report import saved_architecture
from keras.src.utils.cudnn_report.report import CudnnReport

keras_export("keras.utils.CudnnUnavailableError")(CudnnUnavailableError)


@keras_export("keras.utils.explain_cudnn")
def explain_cudnn(
    model_or_layer: Any, backend: str | None = None
) -> CudnnReport:
    """Reports whether each recurrent layer uses cuDNN, and if not, why.

    It needs no GPU, and neither builds nor runs the model. A layer that the
    model only creates in `build()` appears once the model is built.

    A model's verdicts are those of `fit` and `predict`, so they count its
    `jit_compile`, and the XLA that TensorFlow gets by default beside a GPU. A
    lone layer's are those of an eager call.

    Args:
        model_or_layer: A Keras model or layer, the path of a `.keras` file or
            folder or of an `.h5` file, or `to_json()` output, from Keras 2.0
            on. Keras 2's SavedModel and the `model.json` of TensorFlow.js work
            too. Only a file's architecture is read, up to 32 MiB, 10,000 layers
            and 32 levels: no weights, no custom objects and no code.
        backend: `"jax"`, `"tensorflow"` or `"torch"`, for the verdict of that
            backend on an NVIDIA GPU. It need not be installed. By default the
            verdict is this machine's.

    Returns:
        A report, with:
        - `layers`: an entry for each distinct `LSTM` or `GRU`, with its
            `path`, `blockers`, the `costs` of their fixes, `uses_cudnn`,
            `would_use_with_gpu`, `last_runtime`, and a verdict each for
            `training` and `inference` that says what it `runs_on`. If
            two layers would have the same path, the second ends in `"#2"`.
        - `cell_layers`: the same for each `RNN` of `LSTMCell` or `GRUCell`.
        - `other_layers`: the same for any other recurrent layer.
        - `not_examined`: the parts that may hide recurrent layers.
        - `lost_masks`: for each layer that reads padding as data, where its
            mask ended.
        - `masks_not_followed`: the layers, such as custom ones, that get
            padded input and were not examined for what they do with it.
        - `summary()`, which prints it, and `to_dict()`. A notebook shows it
            as an HTML table.
        - `raise_if_incompatible(strict=False)`, a gate for tests.

    Example:

    >>> model = keras.Sequential([keras.layers.LSTM(8, activation="relu")])
    >>> report = keras.utils.explain_cudnn(model)
    >>> report.layers[0].blockers[0].fix
    "Use activation='tanh'."
    """
    if backend not in (None, *limits.BY_BACKEND):
        raise ValueError(
            f"Argument `backend` must be one of {tuple(limits.BY_BACKEND)}, "
            f"which have cuDNN, or None. Received: backend={backend!r}"
        )
    machine = (
        machines.OtherMachine(backend) if backend else machines.ThisMachine()
    )
    if isinstance(model_or_layer, (str, os.PathLike)):
        root = saved_architecture.from_file(model_or_layer)
        if not machine.is_assumed:
            machines.add_twins(root)
        return CudnnReport(root, machine)
    if not isinstance(model_or_layer, Layer):
        raise ValueError(
            "`explain_cudnn` expects a Keras model or layer instance, or a "
            f"path. Received: model_or_layer={model_or_layer!r} (of type "
            f"{type(model_or_layer).__name__})"
        )
    return CudnnReport(architecture.from_layer(model_or_layer), machine)
