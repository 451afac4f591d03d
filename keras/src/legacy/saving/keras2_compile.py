"""Compiles a model with the settings that Keras 2 or `tf.keras` saved."""

import warnings
from typing import Any

from keras.src import losses
from keras.src import metrics
from keras.src import tree
from keras.src.legacy.saving import saving_utils
from keras.src.optimizers.schedules.learning_rate_schedule import (
    LearningRateSchedule,
)

_RENAMED = {
    "kullback_leibler_divergence": "kl_divergence",
    "logcosh": "log_cosh",
    "huber_loss": "huber",
    "cosine_proximity": "cosine_similarity",
}


def is_needed_for(file: Any) -> bool:
    version = file.attrs.get("keras_version", "")
    return version[:2] in ("2.", b"2.")


def restore(model: Any, config: Any, objects: Any, file: Any) -> None:
    """Compiles the model with a fresh optimizer, whose schedule goes on."""
    from keras.src.legacy.saving import legacy_h5_format

    if compile_or_warn(model, config, objects) and "optimizer_weights" in file:
        model.optimizer.build(model.trainable_variables)
        state = legacy_h5_format.load_optimizer_weights_from_hdf5_group(file)
        if state and not state[0].shape:
            resume_schedule(model.optimizer, state[0][()])


def resume_schedule(optimizer: Any, step: Any) -> None:
    # Otherwise the count stays 0, which makes up for Adam's empty moments.
    if isinstance(
        getattr(optimizer, "_learning_rate", 0), LearningRateSchedule
    ):
        optimizer._iterations.assign(step)


def compile_or_warn(model: Any, config: dict[str, Any], objects: Any) -> bool:
    """A model is of use without its loss, so a failure here is a warning."""
    try:
        arguments = saving_utils.compile_args_from_training_config(
            _respell(config, len(getattr(model, "outputs", ()))), objects
        )
        # An unknown name would otherwise fail only in `fit()`.
        for loss in filter(None, tree.flatten(arguments["loss"])):
            losses.get(loss)
        for metric in tree.flatten(arguments["metrics"]):
            if metric not in ("acc", "accuracy", "ce", "crossentropy"):
                metrics.get(metric)
        model.compile(**arguments)
    except (KeyError, TypeError, ValueError) as error:
        warnings.warn(
            "The model is loaded but not compiled, because Keras 3 cannot "
            "restore its optimizer, loss or metrics. Call `compile()` before "
            f"you train it, or pass `custom_objects`. The cause: {error}",
            stacklevel=5,
        )
        return False
    return True


def _respell(config: dict[str, Any], outputs: int) -> dict[str, Any]:
    optimizer = config.get("optimizer_config") or config["optimizer"]
    config = {key: _respell_nested(value) for key, value in config.items()}
    for key in ("metrics", "weighted_metrics"):
        listed = config.get(key)
        if listed and isinstance(listed, list) and outputs > 1:
            if not any(isinstance(each, list) for each in listed):
                # Keras 2 applied a flat list to every output.
                config[key] = [listed] * outputs
    if isinstance(optimizer, str):
        optimizer = {"class_name": optimizer, "config": {}}
    if isinstance(optimizer, dict):
        arguments = dict(optimizer["config"])
        if "lr" in arguments:
            arguments["learning_rate"] = arguments.pop("lr")
        if isinstance(rate := arguments.get("learning_rate"), dict):
            module = {"module": "keras.optimizers.schedules"}
            arguments["learning_rate"] = {**module, **rate}
        arguments.pop("schedule_decay", None)
        for key in ("decay", "adaptive_epsilon"):
            if not arguments.get(key):
                arguments.pop(key, None)
        optimizer = {"class_name": optimizer["class_name"], "config": arguments}
    return {"loss_weights": None, **config, "optimizer_config": optimizer}


def _respell_nested(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        # `tf.keras` lists the metrics of each output, even if there is one.
        if len(value) == 1 and isinstance(value[0], list):
            return _respell_nested(value[0])
        return [_respell_nested(each) for each in value]
    if not isinstance(value, dict):
        return _RENAMED.get(value, value)
    if value.get("class_name") == "MeanMetricWrapper":
        name = _respell_nested(value["config"]["fn"])
        function = {"module": "builtins", "class_name": "function"}
        config = {**value["config"], "fn": {**function, "config": name}}
        return {"class_name": "MeanMetricWrapper", "config": config}
    if value.get("class_name") == "function":
        return _respell_nested(value["config"])
    if value.get("reduction") == "auto":
        value = {**value, "reduction": "sum_over_batch_size"}
    if "reduction" in value:
        # A built-in loss may name the function that its class stands for.
        value = {key: each for key, each in value.items() if key != "fn"}
    return {key: _respell_nested(each) for key, each in value.items()}
