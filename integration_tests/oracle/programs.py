"""Whole programs, as users write them."""

import concurrent.futures
import copy
import pickle

import numpy as np

import keras
from integration_tests.oracle.calls import framework
from integration_tests.oracle.calls import make_arguments
from integration_tests.oracle.calls import make_layer
from integration_tests.oracle.calls import record
from integration_tests.oracle.calls import to_array
from integration_tests.oracle.cases import Case
from integration_tests.oracle.cases import mask_of
from keras import layers


def _prepared(case):
    layer = make_layer(case)
    (inputs,), mask = make_arguments(case, layer)
    return layer, inputs, mask


def _weights(layer):
    return [weight.value for weight in layer.trainable_weights]


def fit_a_text_model(outcome):
    random = np.random.default_rng(0)
    words = random.integers(1, 20, (64, 30)) * mask_of("left", 64, 30)
    labels = words[:, -1] % 2
    recurrent = layers.GRU(32, return_sequences=True, dropout=0.2)
    model = keras.Sequential(
        [
            keras.Input((30,), dtype="int32"),
            layers.Embedding(20, 8, mask_zero=True),
            recurrent,
            layers.LSTM(32, kernel_regularizer="l2"),
            layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy")
    history = model.fit(words, labels, epochs=2, shuffle=False, verbose=0)
    outcome.values["loss"] = np.array(history.history["loss"])
    for index, weight in enumerate(model.weights):
        record(outcome, f"weight {index}", weight.value)
    copies = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for index, each in enumerate(copies):
        outcome.values[f"copy {index}"] = each.predict(words, verbose=0)


def truncated_backpropagation(outcome, case):
    layer, inputs, mask = _prepared(case)
    optimizer = framework.optim.SGD(_weights(layer), 0.1)
    states = None
    for _ in range(3):
        output, *states = layer(inputs, initial_state=states, mask=mask)
        output.square().mean().backward()
        optimizer.step()
        for state in states:
            state.detach_()
    record(outcome, "state", states[-1])


def fused_adam(outcome, case):
    """The fused step reads a gradient's memory in the weight's order."""
    layer, inputs, mask = _prepared(case)
    weights = _weights(layer)
    optimizer = framework.optim.Adam(weights, 0.02, fused=True)
    losses = []
    for _ in range(20):
        loss = (layer(inputs, mask=mask) - inputs[:, -1, :1].tanh() / 2) ** 2
        gradients = framework.autograd.grad(loss.mean(), weights)
        for weight, gradient in zip(weights, gradients):
            weight.grad = gradient
        optimizer.step()
        losses.append(loss.mean().item())
    outcome.values["losses"] = np.array(losses)


def gradients_as_a_vector(outcome, case):
    layer, inputs, mask = _prepared(case)
    loss = layer(inputs, mask=mask).sum()
    gradients = framework.autograd.grad(loss, _weights(layer))
    vector = framework.nn.utils.parameters_to_vector(gradients)
    record(outcome, "vector", vector)


def second_order(outcome, case):
    """The gradient of a gradient penalty."""
    layer, inputs, mask = _prepared(case)
    weights = _weights(layer)
    if keras.backend.backend() == "torch":
        grad = framework.autograd.grad
        loss = layer(inputs.requires_grad_(), mask=mask).square().sum()
        (first,) = grad(loss, inputs, create_graph=True)
        second = grad(first.square().sum(), weights)
    elif keras.backend.backend() == "jax":

        def loss(inputs, weights):
            state = layer.non_trainable_variables
            output, _ = layer.stateless_call(weights, state, inputs, mask=mask)
            return (output**2).sum()

        def penalty(weights):
            return (framework.grad(loss)(inputs, weights) ** 2).sum()

        second = framework.jit(framework.grad(penalty))(weights)
    else:

        @framework.function
        def differentiate(inputs, mask):
            with framework.GradientTape() as outer:
                with framework.GradientTape() as inner:
                    inner.watch(inputs)
                    loss = layer(inputs, mask=mask) ** 2
                penalty = inner.gradient(loss, inputs) ** 2
            return outer.gradient(penalty, weights)

        second = differentiate(inputs, mask)
    for index, gradient in enumerate(second):
        record(outcome, f"gradient {index}", gradient)


def transforms(outcome, case):
    """Forward mode and vmap, which most kernels lack."""
    layer, inputs, mask = _prepared(case)
    library = getattr(framework, "func", framework)

    def function(inputs):
        return layer(inputs, mask=mask)

    _, tangent = library.jvp(function, (inputs,), (inputs / 2,))
    outcome.values["jvp"] = to_array(tangent)
    both = keras.ops.stack([inputs, -inputs])
    outcome.values["vmap"] = to_array(library.vmap(function)(both))


def backward_twice(outcome, case):
    layer, inputs, mask = _prepared(case)
    loss = layer(inputs, mask=mask).square().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    for index, weight in enumerate(_weights(layer)):
        record(outcome, f"gradient {index}", weight.grad)


def torch_modes(outcome, case):
    layer, inputs, mask = _prepared(case)
    with framework.inference_mode():
        record(outcome, "inference_mode", layer(inputs, mask=mask))
    output = framework.utils.checkpoint.checkpoint(
        layer, inputs.requires_grad_(), mask=mask, use_reentrant=False
    )
    output.square().sum().backward()
    record(outcome, "checkpoint", inputs.grad)


def cpu_autocast(outcome, case):
    layer, inputs, mask = _prepared(case)
    with framework.autocast("cpu", framework.bfloat16):
        output = layer(inputs, mask=mask)
    output.square().sum().backward()
    record(outcome, "output", output)
    record(outcome, "gradient", layer.trainable_weights[0].value.grad)


def threads(outcome, case):
    """One layer serves requests of several sizes at once."""
    layer, inputs, mask = _prepared(case)

    def serve(rows):
        return to_array(layer(inputs[:rows], mask=mask[:rows]))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(serve, [16, 1, 8] * 3))
    outcome.values["outputs"] = np.concatenate(results)


def subclass_with_its_own_last_runtime(outcome):
    class Timed(layers.LSTM):
        def __init__(self):
            super().__init__(4)
            self.last_runtime = 0.0

        def call(self, sequences):
            outputs = super().call(sequences)
            self.last_runtime += 1.5
            return outputs

    layer = Timed()
    layer.build((2, 3, 4))
    for _ in range(2):
        record(outcome, "output", layer(np.ones((2, 3, 4), "float32")))
    outcome.values["last_runtime"] = layer.last_runtime


def evaluate(outcome, expression):
    """For one-line programs. `x` has 3 rows, 5 steps and 3 features."""
    x = _prepared(Case("LSTM()", size="tiny"))[1]
    names = vars(layers) | {"x": x, "ops": keras.ops, "framework": framework}
    result = eval(expression, names)
    if keras.ops.is_tensor(result):
        record(outcome, "result", result)
    else:
        outcome.values["result"] = result
