"""The ways out of Keras. Each returns a function that runs what it made."""

import tempfile
from pathlib import Path

import numpy as np

import keras
from integration_tests.oracle.calls import BACKEND
from integration_tests.oracle.calls import framework
from integration_tests.oracle.calls import make_layer
from integration_tests.oracle.calls import to_array
from integration_tests.oracle.cases import SIZES
from integration_tests.oracle.cases import mask_of


def export_and_run(outcome, route, case, open_axes):
    """Leaves the first `open_axes` axes of the input unknown."""
    shape = SIZES[case.size][:3]
    model = keras.Sequential()
    model.add(keras.Input(batch_shape=(None,) * open_axes + shape[open_axes:]))
    if case.mask != "unmasked":
        model.add(keras.layers.Masking())
    model.add(make_layer(case))
    sample = _inputs(shape, "right")
    # A second batch, with other padding and sizes, catches an export that has
    # frozen something about the first.
    other_shape = [n + 1 for n in shape[:open_axes]] + [*shape[open_axes:]]
    batches = sample, _inputs(other_shape, "holes")
    expected = [model.predict_on_batch(batch) for batch in batches]
    with tempfile.TemporaryDirectory() as directory:
        exported = globals()[route](model, Path(directory), sample)
        actual = [to_array(exported(batch)) for batch in batches]
    outcome.values.update(actual=actual, expected=expected)


def _inputs(shape, mask):
    values = np.random.default_rng(0).standard_normal(shape, "float32")
    return values * mask_of(mask, *shape[:2])[..., None]


def _export(model, path, format, **options):
    model.export(str(path), format=format, verbose=False, **options)
    return str(path)


def onnx(model, directory, sample):
    import onnxruntime

    path = _export(model, directory / "model.onnx", "onnx")
    session = onnxruntime.InferenceSession(path)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def openvino(model, directory, sample):
    from openvino import Core

    options = {}
    if BACKEND == "torch":
        options["input_signature"] = [framework.from_numpy(sample)]
    path = _export(model, directory / "model.xml", "openvino", **options)
    precision = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = Core().compile_model(path, "CPU", precision)
    return lambda x: compiled(x)[0]


def saved_model(model, directory, sample):
    import tensorflow as tf

    loaded = tf.saved_model.load(_export(model, directory, "tf_saved_model"))
    return lambda x: loaded.serve(x).numpy()


def litert(model, directory, sample):
    path = _export(model, directory / "model.tflite", "litert")
    return _interpreted(Path(path).read_bytes())


def litert_converter(model, directory, sample):
    converter = framework.lite.TFLiteConverter.from_keras_model(model)
    return _interpreted(converter.convert())


def _interpreted(content):
    def run(x):
        interpreter = framework.lite.Interpreter(model_content=content)
        index = interpreter.get_input_details()[0]["index"]
        interpreter.resize_tensor_input(index, x.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, x)
        interpreter.invoke()
        index = interpreter.get_output_details()[0]["index"]
        return interpreter.get_tensor(index)

    return run


def jax_export(model, directory, sample):
    from jax import export

    sizes = [str(n or name) for n, name in zip(model.input_shape, "btf")]
    shape = export.symbolic_shape(",".join(sizes))
    spec = framework.ShapeDtypeStruct(shape, "float32")
    exported = export.export(framework.jit(lambda x: model(x)))(spec)
    return exported.call


def torch_export(model, directory, sample):
    axes = [i for i, size in enumerate(model.input_shape) if size is None]
    path = _export(
        model,
        directory / "model.pt2",
        "torch",
        input_signature=[keras.InputSpec("float32", sample.shape)],
        dynamic_shapes=[dict.fromkeys(axes, framework.export.Dim.DYNAMIC)],
    )
    return _on_tensors(framework.export.load(path).module())


def jit_trace(model, directory, sample):
    return _on_tensors(framework.jit.trace(model, framework.from_numpy(sample)))


def torch_compile(model, directory, sample, backend="aot_eager"):
    framework.compiler.reset()
    return _on_tensors(framework.compile(model, backend=backend))


def inductor(model, directory, sample):
    return torch_compile(model, directory, sample, "inductor")


def _on_tensors(module):
    return lambda x: module(framework.from_numpy(x))
