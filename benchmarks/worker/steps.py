"""Builds each kind of contender as a `Step`, whose call is then timed."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from collections.abc import Iterator
from typing import Any
from typing import NamedTuple

import numpy as np

import keras
from benchmarks.cases import Case
from benchmarks.cases import Data
from benchmarks.cases import make_data
from benchmarks.corpus import Corpus
from benchmarks.worker.classifier import fit_classifier
from benchmarks.worker.jobs import make_forecaster
from benchmarks.worker.jobs import make_windows
from benchmarks.worker.layers import make_layer

framework = importlib.import_module(
    f"benchmarks.worker.on_{keras.backend.backend()}"
)


class Step(NamedTuple):
    call: Callable[[], Any]
    layer: Any = None
    scope: Callable[[], contextlib.AbstractContextManager] = (
        contextlib.nullcontext
    )
    needs_warm_up: bool = True
    is_on_device: bool = True


def layer_step(case: Case) -> Step:
    """Its call returns the outputs and, in training, all the gradients."""
    layer = make_layer(case)
    step = framework.layer_step(layer, case)
    tensors = _tensors(make_data(case), layer)
    return Step(lambda: step(*tensors), layer)


def loop_step(case: Case) -> Step:
    step = layer_step(case)
    for layer in step.layer._flatten_layers():
        if isinstance(layer, keras.layers.RNN):
            layer.use_cudnn = False
    return step


def changing_step(case: Case, calls: int) -> Step:
    """Calls the layer many times, on random shapes up to the case's."""
    layer = make_layer(case)
    step = framework.layer_step(layer, case)
    random = np.random.default_rng(0)

    def call(count: int) -> None:
        for _ in range(count):
            shape = case.shape._replace(
                batch=random.integers(1, case.shape.batch + 1),
                steps=random.integers(8, case.shape.steps + 1),
            )
            data = make_data(case._replace(shape=shape))
            framework.wait(step(*_tensors(data, layer)))

    call(1 + calls // 50)
    return Step(lambda: call(calls), layer, needs_warm_up=False)


def model_step(case: Case, batches: int) -> Step:
    """Its call is one `fit` or `predict` over that many batches."""
    _, batch, steps, features, _ = case.shape
    keras.utils.set_random_seed(0)
    if case.cell == "forecaster":
        model = make_forecaster(steps)
        inputs, targets = make_windows(batch * batches, steps)
    else:
        layers = keras.layers.Masking(), make_layer(case), keras.layers.Dense(1)
        model = keras.Sequential([keras.Input((steps, features)), *layers])
        values, _, mask = make_data(case)
        padded = values if mask is None else values * mask[..., None]
        inputs = np.concatenate([padded] * batches)
        targets = inputs[..., :1]
    model.compile("adam", "mse")

    def call() -> list[np.ndarray]:
        if not case.training:
            return [model.predict(inputs, batch, verbose=0)]
        fitted = model.fit(inputs, targets, batch, shuffle=False, verbose=0)
        return [np.array(fitted.history["loss"])]

    return Step(call, model, is_on_device=False)


def tuned_model_step(case: Case, batches: int) -> Step:
    # Stock Keras, which also imports this module, has no autotuning.
    from keras.src.layers.rnn.glue import autotune

    autotune.clear_cache()
    return model_step(case, batches)._replace(scope=_autotuning)


def bare_step(case: Case, packed: bool) -> Step:
    return Step(framework.bare_call(case, packed))


def classifier_step(corpus: Corpus, epochs: int) -> Step:
    return Step(lambda: fit_classifier(corpus, epochs), needs_warm_up=False)


def _tensors(data: Data, layer: Any) -> list[Any]:
    dtypes = (layer.compute_dtype, layer.compute_dtype, "bool")
    return [
        None if array is None else keras.ops.cast(array, dtype)
        for array, dtype in zip(data, dtypes)
    ]


@contextlib.contextmanager
def _autotuning() -> Iterator[None]:
    keras.config.enable_rnn_autotune()
    try:
        yield
    finally:
        keras.config.disable_rnn_autotune()


KINDS: dict[str, Callable[..., Step]] = {
    "layer": layer_step,
    "loop": loop_step,
    "changing": changing_step,
    "model": model_step,
    "tuned_model": tuned_model_step,
    "dense": functools.partial(bare_step, packed=False),
    "packed": functools.partial(bare_step, packed=True),
    "classifier": classifier_step,
}
