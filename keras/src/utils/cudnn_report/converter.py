"""Converts a trained model so that its recurrent layers can use cuDNN."""

from typing import Any

import numpy as np

from keras.src import tree
from keras.src.api_export import keras_export
from keras.src.backend.common import StatelessScope
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import cudnn_fallback
from keras.src.layers.layer import Layer
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import layer_copy
from keras.src.utils.cudnn_report import machines
from keras.src.utils.cudnn_report import model_copy
from keras.src.utils.cudnn_report import stock_keras
from keras.src.utils.cudnn_report import verdict
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.conversion import Conversion
from keras.src.utils.cudnn_report.conversion import Remaining
from keras.src.utils.cudnn_report.rewriter import Rewriter
from keras.src.utils.cudnn_report.verdict import Findings


@keras_export("keras.utils.convert_to_cudnn")
def convert_to_cudnn(
    model: Any, retrain: bool = False, sample: Any = None
) -> Conversion:
    """Returns a copy of a model whose recurrent layers can use cuDNN.

    The copy has the trained weights, the states, the frozen layers and the
    compile settings of `model`, which is left as it is. It needs no GPU, and
    the copy saves as a file that unpatched Keras opens.

    By default, only changes that keep the predictions are made: `unroll`,
    `recurrent_dropout` and `implementation` are reset, an activation such as
    `Activation("tanh")` gets its plain name, and an `RNN` of built-in
    cells becomes `LSTM` or `GRU` layers if its inputs and outputs can keep
    their form. A layer with `use_cudnn=False` is not changed. Neither are the
    layers inside a class of your own, which the result lists for you to edit.

    Args:
        model: A Keras model or layer.
        retrain: Whether to also change `activation`, `recurrent_activation`
            and `reset_after`. That changes the predictions: the weights are
            carried over as a starting point, and the model needs fine-tuning.
        sample: A batch of inputs on which to compare the two models.

    Returns:
        A result that prints as a summary, with:
        - `model`: the new model.
        - `changes`: for each change, the layer's `path`, the `argument`, its
            `old` and `new` value, and whether it `keeps_predictions`.
        - `remaining`: the `path` and `blocker` of each argument that still
            rules out cuDNN. The blocker's `fix` is the edit to make.
        - `drift`: the largest absolute change in any output on `sample`, in
            inference, or `None` without a sample.
        - `notes`: all else in which the new model differs from the old.
        - `stock_misses`: where unpatched Keras would still miss cuDNN.

    Example:

    >>> lstm = keras.layers.LSTM(8, recurrent_dropout=0.2)
    >>> model = keras.Sequential([keras.Input((5, 3)), lstm])
    >>> result = keras.utils.convert_to_cudnn(model)
    >>> result.model.layers[0].recurrent_dropout
    0.0
    """
    if not isinstance(model, Layer):
        raise ValueError(
            "`convert_to_cudnn` expects a Keras model or layer instance. For a "
            "saved one, call keras.saving.load_model() first. Received: "
            f"model={model!r} (of type {type(model).__name__})"
        )
    if not isinstance(retrain, bool):
        raise ValueError(
            "Argument `retrain` must be True or False. Pass inputs as "
            f"`sample=`. Received: retrain of type {type(retrain).__name__}"
        )
    if sample is not None and not model.built:
        raise ValueError(
            f"'{model.name}' is not built, so it has no weights to compare on "
            "`sample`. Call the model once first, or leave `sample` out."
        )
    rewriter, new = _rewrite(architecture.from_layer(model), retrain)
    new_root = architecture.from_layer(new)
    # Which backend is assumed makes no difference to these blockers.
    findings = Findings(new_root, machines.OtherMachine("torch"))
    return Conversion(
        model=new,
        changes=rewriter.changes,
        remaining=_remaining(findings, retrain),
        drift=None if sample is None else _drift(model, new, sample),
        notes=_notes(rewriter, findings) + _compile(rewriter),
        stock_misses=stock_keras.misses(new_root),
    )


def _rewrite(root: Part, retrain: bool) -> tuple[Rewriter, Any]:
    """Starts again after a layer turns out to be one that cannot be copied."""
    uncopied: dict[Part, str] = {}
    while True:
        known = len(uncopied)
        rewriter = Rewriter(root, uncopied, retrain)
        new = rewriter.run()
        if len(uncopied) == known:
            return rewriter, new


def _compile(rewriter: Rewriter) -> list[str]:
    keeps_moments = all(change.keeps_predictions for change in rewriter.changes)
    notes = []
    for part, new in rewriter.copies.items():
        if part.option("compiled") and new is not part.layer:
            note = model_copy.copy_compilation(part.layer, new, keeps_moments)
            notes += [f"{part.path} {note}"] if note else []
    return notes


def _notes(rewriter: Rewriter, findings: Findings) -> list[str]:
    notes = [
        f"{part.path} cannot be copied ({reason}), so the result holds the "
        "original one, and training either model changes it. Give its class a "
        "complete get_config()."
        for part, reason in rewriter.uncopied.items()
    ]
    notes += [
        f"{entry.path} has use_cudnn=False, and stays as it is."
        for entry in findings.recurrent_layers
        if entry.use_cudnn is False
    ]
    return notes + rewriter.notes + stock_keras.differences(rewriter.root)


def _remaining(findings: Findings, retrain: bool) -> list[Remaining]:
    def with_way_out(path: str, blocker: Blocker, is_off: bool) -> Remaining:
        way = ""
        if path in findings.in_custom_code:
            way = (
                " Make this edit by hand, in the class that creates the layer."
            )
        elif "retrain" in (cudnn.converter_call([blocker.code]) or ""):
            if not (retrain or is_off):
                way = " retrain=True (--retrain) does it."
        return Remaining(path, blocker._replace(fix=blocker.fix + way))

    return [
        with_way_out(entry.path, blocker, entry.use_cudnn is False)
        for entry in findings.recurrent_layers
        for blocker in entry.blockers
        if verdict.stops_every_backend(blocker)
    ] + [Remaining(part.path, part.reason) for part in findings.not_examined]


def _drift(old: Any, new: Any, sample: Any) -> float:
    drift = 0.0
    for before, after in zip(_outputs(old, sample), _outputs(new, sample)):
        is_same = (before == after) | (np.isnan(before) & np.isnan(after))
        gaps = np.abs(before[~is_same] - after[~is_same])
        # Unlike `max`, this keeps a NaN that only one of the models gave.
        drift = float(np.max(gaps, initial=drift))
    return drift


def _outputs(model: Any, sample: Any) -> list[Any]:
    options = {"training": False} if model._call_has_training_arg else {}
    # The first scope keeps the call from advancing a stateful layer.
    with StatelessScope(), cudnn_fallback.cudnn_fallback_scope("allow"):
        outputs = tree.flatten(model(sample, **options))
    arrays = [layer_copy.to_numpy(y) for y in outputs if y is not None]
    return [np.asarray(array, "float64") for array in arrays]
