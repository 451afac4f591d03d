"""Outside tools, each used on a model as its users would."""

import contextlib
import multiprocessing

import numpy as np

import keras
from integration_tests.oracle.calls import framework
from integration_tests.oracle.calls import to_array


def use(outcome, tool, beside_gpu):
    with contextlib.ExitStack() as stack:
        if beside_gpu:
            from keras.src.testing.gpu_test_case import pretended_gpu

            stack.enter_context(pretended_gpu())
        outcome.values.update(globals()[tool](stack))


def _model(shape, units, masked=False):
    """Returns the model and a batch for it."""
    random = np.random.default_rng(0)
    x = random.standard_normal(shape, "float32")
    if masked:
        x[1:, shape[1] // 2 :] = 0
    stack = [keras.layers.Masking()] * masked + [keras.layers.LSTM(units)]
    model = keras.Sequential([keras.Input(batch_shape=shape), *stack])
    model.set_weights([random.normal(0, 0.1, w.shape) for w in model.weights])
    return model, x


def _run_onnx(proto, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def tf2onnx(stack):
    from tf2onnx import convert

    model, x = _model((1, 32, 3), 4)
    model.output_names = ["output"]
    signature = [framework.TensorSpec(x.shape, name="x")]
    proto = convert.from_keras(model, signature)[0]
    kinds = [node.op_type for node in proto.graph.node]
    return {"output": _run_onnx(proto, x), "LSTM ops": kinds.count("LSTM")}


def jax2onnx(stack):
    from jax2onnx import to_onnx

    model, x = _model((32, 20, 64), 64, masked=True)
    return {"output": _run_onnx(to_onnx(lambda x: model(x), [x.shape]), x)}


def vectorized_map(stack):
    tf = framework
    model, x = _model((1, 32, 3), 4)

    def gradient(row):
        with tf.GradientTape() as tape:
            y = model(row[None])
        return tape.gradient(y, model.trainable_weights)[0]

    rows = np.concatenate([x, -x])
    run = tf.function(lambda x: tf.vectorized_map(gradient, x), autograph=False)
    return {"gradients": to_array(run(rows))}


def _fit(model, x):
    model.compile("sgd", "mse", jit_compile=keras.backend.backend() == "jax")
    model.fit(x, np.ones(model.output_shape), len(x), shuffle=False, verbose=0)
    return {"kernel": to_array(model.weights[0].value)}


def check_numerics(stack):
    debugging = framework.debugging
    stack.callback(debugging.disable_check_numerics)
    debugging.enable_check_numerics()
    model, x = _model((16, 40, 4), 8)
    values = _fit(model, x)
    model(x)
    # Nothing that was cached meanwhile may go on checking.
    debugging.disable_check_numerics()
    return values | {"afterwards": to_array(model(x * np.nan))}


def debug_nans(stack):
    stack.enter_context(framework.debug_nans())
    model, x = _model((32, 16, 32), 96, masked=True)
    values = _fit(model, x)
    try:
        model.predict_on_batch(x * np.nan)
    except FloatingPointError:
        values["finds a NaN"] = True
    return values


def strict_modes(stack):
    jax = framework
    model, x = _model((32, 16, 32), 96, masked=True)
    weights = [v.value for v in model.trainable_variables]
    others = [v.value for v in model.non_trainable_variables]
    x = jax.device_put(x)
    stack.enter_context(jax.numpy_dtype_promotion("strict"))
    stack.enter_context(jax.checking_leaks())

    def loss(weights, x):
        return model.stateless_call(weights, others, x)[0].sum()

    gradient = jax.jit(jax.grad(loss))(weights, x)[0]
    return {"gradient": to_array(gradient), "eager": to_array(model(x))}


def forked_child(stack):
    model, x = _model((1, 20, 3), 16)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(to_array(model(x))))
    child.start()
    stack.callback(child.kill)
    if not ours.poll(60):
        raise TimeoutError("The child hangs.")
    return {"output": ours.recv()}
