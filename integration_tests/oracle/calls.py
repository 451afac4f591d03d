"""Calls a case's layer for inference and training, and records everything."""

import contextlib
import functools
import importlib

import numpy as np

import keras
from benchmarks.cases import make_weights
from integration_tests.oracle import changes
from integration_tests.oracle.cases import SIZES
from integration_tests.oracle.cases import mask_of

BACKEND = keras.backend.backend()
framework = importlib.import_module(BACKEND)


def make_layer(case):
    batch, steps, features, units = SIZES[case.size]
    # The weights are assigned below, and the initializers are slow.
    cell = {
        "units": units,
        "kernel_initializer": "zeros",
        "recurrent_initializer": "zeros",
        "dtype": case.dtype,
    }
    layer = {
        "return_sequences": case.returns in ("all", "sequences"),
        "return_state": case.returns in ("all", "states"),
        "dtype": case.dtype,
    }
    defaults = {"RNN": layer, "Bidirectional": {"dtype": case.dtype}}
    for name in ("LSTM", "GRU", "SimpleRNN"):
        defaults |= {name: cell | layer, f"{name}Cell": cell}
    names = {
        name: functools.partial(getattr(keras.layers, name), **options)
        for name, options in defaults.items()
    }
    made = eval(case.layer, names)
    made.build((batch, steps, features))
    values = make_weights([weight.shape for weight in made.weights], units)
    for weight, value in zip(made.weights, values):
        if weight.trainable:
            weight.assign(value)
    return made


def make_arguments(case, layer):
    """Returns the inputs with any initial states, and the mask."""
    batch, steps, features, _ = SIZES[case.size]
    random = np.random.default_rng(0)
    shapes = [(batch, steps, features)]
    if case.state == "given":
        shapes += [s.shape for s in keras.tree.flatten(_states(layer, batch))]
    arrays = [random.standard_normal(shape, "float32") for shape in shapes]
    mask = mask_of(case.mask, batch, steps)
    if case.change == "nan_in_padding":
        arrays[0][~mask] = np.nan
    if case.change == "huge_inputs":
        arrays[0] *= 1e30
    tensors = [keras.ops.cast(a, layer.compute_dtype) for a in arrays]
    return tensors, None if mask is None else keras.ops.convert_to_tensor(mask)


def call_layer(outcome, case):
    layer = make_layer(case)
    tensors, mask = make_arguments(case, layer)
    with contextlib.ExitStack() as stack:
        if change := getattr(changes, case.change, None):
            layer = change(layer, outcome, stack) or layer
        make_step = globals()[f"_step_on_{BACKEND}"]
        infer = make_step(layer, case, training=False)
        results = {"inference": infer(tensors, mask)}
        outcome.runtimes.add(getattr(layer, "last_runtime", None))
        train = make_step(layer, case, training=True)
        results["training"] = train(tensors, mask)
        outcome.runtimes.add(getattr(layer, "last_runtime", None))
        outcome.values["losses"] = to_array(sum(layer.losses))
        _update_weights_quietly(layer)
        results["after an update"] = infer(tensors, mask)
        results["left behind"] = {
            "variable": [v.value for v in _carried(layer)],
            "argument": tensors,
        }
        # The results are read only now, to catch a later call overwriting one.
        for phase, groups in results.items():
            for group, members in groups.items():
                for index, tensor in enumerate(members):
                    record(outcome, f"{phase}, {group} {index}", tensor)
        if BACKEND == "torch" and not change:
            _try_in_place(outcome, layer, tensors, mask)


def record(outcome, name, tensor):
    if tensor is None:
        outcome.values[name] = None
        return
    dtype = keras.backend.standardize_dtype(tensor.dtype)
    array = to_array(tensor)
    outcome.values[name] = array if "float" in dtype else array.tolist()
    outcome.values[f"{name}, dtype"] = dtype
    if BACKEND == "torch":
        # The stride of an axis of one element has no effect.
        axes = zip(tensor.stride(), tensor.shape)
        outcome.layouts[name] = [stride for stride, size in axes if size > 1]


def to_array(tensor):
    return np.array(keras.ops.convert_to_numpy(tensor), "float64")


def _states(layer, batch):
    if isinstance(layer, keras.layers.Bidirectional):
        directions = layer.forward_layer, layer.backward_layer
        return [state for each in directions for state in _states(each, batch)]
    return layer.get_initial_state(batch)


def _carried(layer):
    """The dropout seeds, and the states, which stock Keras does not list."""
    seeds = [v for v in layer.non_trainable_variables if v.name != "rnn_state"]
    return seeds + keras.tree.flatten(layer.states or [])


def _keywords(layer, tensors, mask, training):
    keywords = {"mask": mask, "training": training}
    if states := list(tensors[1:]):
        nested = keras.tree.pack_sequence_as(_states(layer, 1), states)
        keywords["initial_state"] = nested
    return keywords


def _forward(layer, tensors, mask, training):
    keywords = _keywords(layer, tensors, mask, training)
    return keras.tree.flatten(layer(tensors[0], **keywords))


def _loss(outputs):
    """Gives each element of each output a gradient of its own."""
    outputs = [keras.ops.cast(output, "float32") for output in outputs]
    terms = [keras.ops.sin(3 * x + i) for i, x in enumerate(outputs, 1)]
    return sum(map(keras.ops.sum, terms)) / 16


def _update_weights_quietly(layer):
    for weight in layer.trainable_weights:
        if BACKEND == "torch":
            # Writing through `.data` hides the change from torch's version
            # counter, so a cache that trusted the counter would be caught.
            weight.value.data.mul_(0.75)
        else:
            weight.assign(weight.numpy() * 0.75)


def _step_on_numpy(layer, case, training):
    return lambda *arguments: {"output": _forward(layer, *arguments, training)}


def _step_on_torch(layer, case, training):
    def step(tensors, mask):
        tensors = [t.detach().requires_grad_(training) for t in tensors]
        with framework.set_grad_enabled(training):
            outputs = _forward(layer, tensors, mask, training)
        if not training:
            return {"output": outputs}
        sources = tensors + [weight.value for weight in layer.trainable_weights]
        gradients = framework.autograd.grad(
            _loss(outputs) + sum(layer.losses), sources, allow_unused=True
        )
        return {"output": outputs, "gradient": gradients}

    return step


def _step_on_jax(layer, case, training):
    if case.call == "eager" and not training:
        return _step_on_numpy(layer, case, training)

    def loss(tensors, weights, state, mask):
        keywords = _keywords(layer, tensors, mask, training)
        variables = layer.trainable_variables + _carried(layer)
        with keras.StatelessScope(zip(variables, weights + state)) as scope:
            outputs = keras.tree.flatten(layer(tensors[0], **keywords))
        state = [scope.get_current_value(v) for v in _carried(layer)]
        return _loss(outputs), (outputs, state)

    run = framework.grad(loss, (0, 1), has_aux=True) if training else loss
    run = run if case.call == "eager" else framework.jit(run)

    def step(tensors, mask):
        weights = [variable.value for variable in layer.trainable_variables]
        state = [variable.value for variable in _carried(layer)]
        first, (outputs, state) = run(tensors, weights, state, mask)
        for variable, value in zip(_carried(layer), state):
            variable.assign(value)
        gradients = keras.tree.flatten(first) if training else []
        return {"output": outputs, "gradient": gradients}

    return step


def _step_on_tensorflow(layer, case, training):
    tf = framework

    def step(tensors, mask):
        if not training:
            return {"output": _forward(layer, tensors, mask, training)}
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            outputs = _forward(layer, tensors, mask, training)
            loss = _loss(outputs)
        sources = tensors + [weight.value for weight in layer.trainable_weights]
        return {"output": outputs, "gradient": tape.gradient(loss, sources)}

    if case.call == "eager":
        return step
    function = tf.function(step, jit_compile=case.call == "xla")
    if case.call != "dynamic":
        return function

    def spec(tensor, open_axes):
        shape = [None] * open_axes + tensor.shape[open_axes:]
        return tf.TensorSpec(shape, tensor.dtype)

    return lambda tensors, mask: function.get_concrete_function(
        [spec(tensor, tensor.ndim - 1) for tensor in tensors],
        None if mask is None else spec(mask, 2),
    )(tensors, mask)


def _try_in_place(outcome, layer, tensors, mask):
    """Records which of torch's in-place operations the results allow."""

    def attempt(name, operation):
        with contextlib.suppress(RuntimeError):
            operation()
            outcome.allowed.add(name)

    def forward():
        leaves = [tensor.clone().requires_grad_() for tensor in tensors]
        return _forward(layer, leaves, mask, True)

    with framework.no_grad():
        outputs = forward()
    for i, output in enumerate(outputs):
        before = [other.clone() for other in outputs]
        attempt(f"add_ on output {i}, no_grad", lambda: output.add_(1))
        for j, other in enumerate(outputs):
            if other.equal(before[j]):
                outcome.allowed.add(f"changing output {i} and not {j}")
        attempt(f"detach_ on output {i}, no_grad", output.detach_)
    for i, output in enumerate(forward()):
        attempt(f"detach_ on output {i}", output.detach_)
    for i in range(len(outputs)):
        fresh = forward()
        attempt(
            f"mul_ on output {i}, then backward",
            lambda: _loss([fresh[i].mul_(2), *fresh]).backward(),
        )
