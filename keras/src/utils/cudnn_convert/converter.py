"""Converts a model in memory, by editing a copy of it."""

from typing import Any

import numpy as np

from keras.src import activations
from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src.api_export import keras_export
from keras.src.backend.common import stock_arguments
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.layers.rnn.glue.use_cudnn import set_use_cudnn
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.utils.cudnn_convert import comparison
from keras.src.utils.cudnn_convert.object_copy import ObjectCopier
from keras.src.utils.cudnn_convert.plan import LAYER_OF
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_convert.result import Conversion
from keras.src.utils.cudnn_convert.stock_keras import StockKeras
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import machines
from keras.src.utils.cudnn_report.architecture import Part


@keras_export("keras.utils.convert_to_cudnn")
def convert_to_cudnn(
    model: Any, retrain: bool = False, sample: Any = None
) -> Conversion:
    """Returns a copy of a model whose recurrent layers can use cuDNN.

    The copy has all that `model` has: weights, states, seeds, attributes,
    hooks and compile settings. It shares none of that with `model`, which is
    left as it is. No GPU is needed, and the copy saves as a file that
    unpatched Keras opens.

    By default, only changes that keep the predictions are made: `unroll`,
    `recurrent_dropout` and `implementation` are reset, an activation such as
    `Activation("tanh")` gets its plain name, and an `RNN` of built-in
    cells becomes `LSTM` or `GRU` layers if its inputs and outputs can keep
    their form. A layer with `use_cudnn=False` is not changed. Neither are the
    layers inside a class of your own, which the result lists for you to edit.
    Both models are then called, to check that their outputs agree.

    Args:
        model: A Keras model or layer.
        retrain: Whether to also change `activation`, `recurrent_activation`
            and `reset_after`, and the dropout of a layer that is called with
            `training=True`. That changes the predictions: the weights are
            carried over as a starting point, and the model needs fine-tuning.
        sample: A batch of inputs on which to compare the two models. By
            default they are compared on made-up input.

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
        - `differs_on_stock`: whether unpatched Keras may predict otherwise,
            because the model passes masks through its recurrent layers.

    Example:

    >>> lstm = keras.layers.LSTM(8, recurrent_dropout=0.2)
    >>> model = keras.Sequential([keras.Input((5, 3)), lstm])
    >>> result = keras.utils.convert_to_cudnn(model)
    >>> result.model.layers[0].recurrent_dropout
    0.0
    """
    if not isinstance(model, layers.Layer):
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
    result = edited_copy(model, retrain)
    comparison.measure(result, model, result.model, sample)
    return result


def edited_copy(
    model: Any, retrain: bool, is_new_to_stock: bool = False
) -> Conversion:
    """Returns the conversion, before its outputs have been compared."""
    plan = Plan(architecture.from_layer(model), retrain)
    stock, copier = StockKeras(plan, is_new_to_stock), ObjectCopier(model)
    for part, arguments in plan.arguments.items():
        if "reset_after" in arguments:
            _add_recurrent_bias(part.layer, copier)
    made = {
        part: _chain_for(part, copier)
        for part in plan.new_layers
        if part.children != part.cells()
    }
    new = copier.copy(model)
    for part in made:
        _take_place(part.layer, copier.copy(part.layer), copier)
    _edit_layers(stock, copier, made)
    _scale_gates(plan, copier)
    notes = _renew_compilation(plan, copier)

    # Which backend is assumed makes no difference to the blockers that remain.
    machine = machines.OtherMachine("torch")
    result = Conversion.of(stock, architecture.from_layer(new), machine)
    result.model = new
    result.notes += notes + [
        f"'{layer.name}' holds a {type(value).__name__} that cannot be copied. "
        "Both models use it, so training either may change the other."
        for layer, value in copier.shared
    ]
    return result


def _edit_layers(
    stock: StockKeras, copier: ObjectCopier, made: dict[Part, list[Any]]
) -> None:
    plan = stock.plan
    for part in plan.layers:
        new = copier.copy(part.layer)
        own = made.get(part, [new])
        use_cudnn = getattr(new, "use_cudnn", "auto")
        if part in plan.new_layers:
            for layer in own:
                _become_layer(layer)
        # Setting it anew makes a layer decide again whether XLA may take it.
        gated = [x for x in own if isinstance(x, (layers.LSTM, layers.GRU))]
        for layer in gated:
            set_use_cudnn(layer, False)
        for owner in part.walk():
            for name, value in plan.arguments.get(owner, {}).items():
                _set(copier.copy(owner.layer), name, value)
        for layer in gated:
            set_use_cudnn(layer, use_cudnn)
        for layer in own:
            stock_arguments.remember(layer, stock.arguments.get(part, {}))


def _set(layer: Any, name: str, value: Any) -> None:
    """Leaves a layer or a cell as if it had been created with this value."""
    if isinstance(old := getattr(layer, name, None), layers.Layer):
        layer._tracker.untrack(old)
        delattr(layer, name)
    if name.endswith("activation"):
        value = activations.get(value)
    setattr(layer, name, value)
    # Recurrent dropout makes a cell draw one dropout mask for each gate.
    is_dropout = name in ("recurrent_dropout", "implementation")
    if is_dropout and vars(layer).pop("dropout_mask_count", None):
        layer.implementation = 2


def _scale_gates(plan: Plan, copier: ObjectCopier) -> None:
    # Cells may share a variable, which must be scaled only once.
    scaled = {}
    for part, factors in plan.gate_factors.items():
        cell = copier.copy(part.layer)
        for name in ("kernel", "recurrent_kernel", "bias"):
            if (variable := getattr(cell, name, None)) is not None:
                scaled[id(variable)] = variable, np.repeat(factors, cell.units)
    for variable, columns in scaled.values():
        variable.assign(variable.numpy() * columns)


def _add_recurrent_bias(cell: Any, copier: ObjectCopier) -> None:
    """With `reset_after=True` a GRU has a second bias, which starts at zero."""
    if (old := getattr(cell, "bias", None)) is not None:
        value = backend.ops.convert_to_numpy(old.value)
        both = backend.Variable(
            np.stack([value, np.zeros_like(value)]),
            dtype=old.dtype,
            trainable=old.trainable,
            name=old.name,
        )
        copier.replace(old._value, both._value)
        new = copier.copy(old)
        new._shape, new._ndim = both._shape, both._ndim


def _become_layer(rnn: Any) -> None:
    """Turns an `RNN` of one cell into the subclass that makes such a cell."""
    cls = getattr(layers, LAYER_OF[type(rnn.cell).__name__])
    object.__setattr__(rnn, "__class__", cls)
    rnn.input_spec = rnn.input_spec or layers.InputSpec(ndim=3)


def _chain_for(stack: Part, copier: ObjectCopier) -> list[Any]:
    """Puts a `Sequential` in the place of a stack. Returns its layers."""
    old, cells = stack.layer, [copier.copy(c.layer) for c in stack.cells()]
    chain = models.Sequential(name=old.name)
    chain.dtype_policy = old.dtype_policy
    for index, cell in enumerate(cells):
        is_last = cell is cells[-1]
        regularizer = old.activity_regularizer if is_last else None
        with mask_propagation.scope(old.propagates_masks):
            layer = layers.RNN(
                cell,
                return_sequences=old.return_sequences or not is_last,
                zero_output_for_mask=old.zero_output_for_mask,
                activity_regularizer=regularizer,
                autocast=old.autocast,
                trainable=old.trainable,
                dtype=old.dtype_policy,
                name=f"{old.name}_{index}",
            )
        if not is_last:
            # A mask that a caller passes must still reach every cell.
            layer.supports_masking = True
        chain.add(layer, rebuild=False)
    chain._trainable = old.trainable
    if old.built:
        chain.build((None, None, cells[0].kernel.shape[0]))
    return copier.replace(old, chain).layers


def _take_place(stack: Any, chain: Any, copier: ObjectCopier) -> None:
    """Gives `chain` the stack's calls, and what the user has set on it."""
    own = vars(stack).keys() - vars(chain.layers[-1]).keys()
    for name in {"_inbound_nodes", "_outbound_nodes", *own}:
        vars(chain)[name] = copier.copy(vars(stack)[name])


def _renew_compilation(plan: Plan, copier: ObjectCopier) -> list[str]:
    notes = []
    for part in plan.root.walk():
        if not isinstance(part.layer, models.Model):
            continue
        new = copier.copy(part.layer)
        # What this machine makes of "auto" could keep the copy off cuDNN.
        new._jit_compile = None
        if not new.compiled:
            continue
        asked = new._compile_config.config["jit_compile"] = (
            new._requested_jit_compile
        )
        if asked != "auto" or new.run_eagerly:
            new.jit_compile = asked and not new.run_eagerly
        for layer in new._flatten_layers():
            new._compiled_trainable_state.setdefault(layer, layer.trainable)
        optimizer = new.optimizer
        if not plan.keeps_predictions and getattr(optimizer, "built", False):
            _start_over(optimizer)
            optimizer.build(new.trainable_variables)
            notes.append(
                f"{part.path} has a new optimizer with the old one's settings, "
                "which starts at step 0."
            )
    return notes


def _start_over(optimizer: Any) -> None:
    """Takes back `build`, since the moments belong to another function."""
    kept = (optimizer._iterations, optimizer._learning_rate)
    for variable in list(optimizer._variables):
        if not any(variable is each for each in kept):
            optimizer._tracker.untrack(variable)
    optimizer._iterations.assign(0)
    optimizer._tracker.unlock()
    optimizer.built = False
    for value in vars(optimizer).values():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, BaseOptimizer):
                _start_over(inner)
