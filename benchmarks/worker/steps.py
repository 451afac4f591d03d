"""The kinds of contender: each is made ready, then called again and again."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from collections.abc import Iterator
from typing import Any
from typing import NamedTuple

import keras
from benchmarks.cases import Case
from benchmarks.cases import make_data
from benchmarks.cases import make_weights
from benchmarks.corpus import Corpus
from benchmarks.worker.classifier import fit_classifier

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
    layer = getattr(keras.layers, case.cell)(
        case.shape.units, return_sequences=True
    )
    data = make_data(case)
    layer.build(data.inputs.shape)
    layer.set_weights(make_weights([w.shape for w in layer.weights]))
    tensors = [
        None if array is None else keras.ops.convert_to_tensor(array)
        for array in data
    ]
    return Step(framework.layer_call(layer, case.training, *tensors), layer)


def tuned_step(case: Case) -> Step:
    _patched("autotune").clear_cache()
    return layer_step(case)._replace(scope=_autotuning)


def forced_step(case: Case, choice: str) -> Step:
    scope = functools.partial(_patched("autotune").forced, choice)
    return layer_step(case)._replace(scope=scope)


def bare_step(case: Case, packed: bool) -> Step:
    return Step(framework.bare_call(case, packed))


def classifier_step(corpus: Corpus, epochs: int) -> Step:
    return Step(lambda: fit_classifier(corpus, epochs), needs_warm_up=False)


def smallest_call_step() -> Step:
    layer, inputs = _smallest_layer()
    return Step(lambda: layer(inputs), layer)


def decision_step() -> Step:
    rules = _patched("cudnn_rules")
    layer, inputs = _smallest_layer()
    states = layer.get_initial_state(1)

    def decide() -> None:
        rules.find_blockers(layer, inputs, None, False)
        rules.shape_blockers(layer, inputs, states, None)

    return Step(decide, is_on_device=False)


def report_step(layers: int) -> Step:
    model = keras.Sequential(
        [keras.layers.LSTM(1, return_sequences=True) for _ in range(layers)]
    )
    return Step(
        lambda: str(keras.utils.explain_cudnn(model)), is_on_device=False
    )


def _smallest_layer() -> tuple[Any, Any]:
    layer, inputs = keras.layers.LSTM(1), keras.ops.ones((1, 1, 1))
    layer.build(inputs.shape)
    return layer, inputs


def _patched(module: str) -> Any:
    """Imports late, because stock Keras has no such module."""
    return importlib.import_module(f"keras.src.layers.rnn.{module}")


@contextlib.contextmanager
def _autotuning() -> Iterator[None]:
    keras.config.enable_rnn_autotune()
    try:
        yield
    finally:
        keras.config.disable_rnn_autotune()


KINDS: dict[str, Callable[..., Step]] = {
    "layer": layer_step,
    "tuned": tuned_step,
    "forced": forced_step,
    "dense": functools.partial(bare_step, packed=False),
    "packed": functools.partial(bare_step, packed=True),
    "classifier": classifier_step,
    "smallest_call": smallest_call_step,
    "decision": decision_step,
    "report": report_step,
}
