"""Has Grappler optimize TensorFlow graphs for a virtual GPU, and reads them.

Nothing runs, so no GPU is needed. `shell/gpu_compile.sh tensorflow` installs
the CUDA build, whose registry lists the GPU kernels, and runs these tests.
"""

import importlib.metadata

import pytest

if not any(importlib.metadata.distributions(name="tensorflow")):
    pytest.skip("Run by shell/gpu_compile.sh", allow_module_level=True)

import tensorflow as tf
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.framework import kernels
from tensorflow.python.grappler import cluster
from tensorflow.python.grappler import tf_optimizer

import keras
from keras import layers
from keras.src.testing.gpu_test_case import pretended_gpu

if keras.backend.backend() != "tensorflow" or not tf.test.is_built_with_cuda():
    pytest.skip("Run by shell/gpu_compile.sh", allow_module_level=True)

CUDNN = {"CudnnRNNV3", "CudnnRNNBackpropV3"}
LOOPS = {"While", "StatelessWhile", "LoopCond"}
LAYERS = {
    "lstm": lambda **k: layers.LSTM(8, return_sequences=True, **k),
    "gru-backwards": lambda **k: layers.GRU(8, go_backwards=True, **k),
    "relu": lambda **k: layers.SimpleRNN(8, "relu", **k),
    "bidirectional": lambda **k: layers.Bidirectional(
        layers.GRU(8, return_sequences=True, **k), **k
    ),
}


def full_name(device):
    return f"/job:localhost/replica:0/task:0/device:{device}:0"


def trace_training_step(layer, masked):
    layer.build((None, None, 4))

    def step(x, mask):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, mask=mask, training=True)
        gradients = tape.gradient(y, [x, *layer.trainable_weights])
        return [y, *map(tf.convert_to_tensor, gradients)]

    with pretended_gpu():
        return tf.function(step, autograph=False).get_concrete_function(
            tf.TensorSpec((None, None, 4)),
            tf.TensorSpec((None, None), "bool") if masked else None,
        )


def optimize(function, device):
    """The nodes that run, if the placer puts the whole graph on `device`."""
    graph = tf.compat.v1.train.export_meta_graph(
        graph=function.graph, graph_def=function.graph.as_graph_def()
    )
    for node in graph.graph_def.node:
        node.device = full_name(device)
    fetches = graph.collection_def["train_op"].node_list.value
    fetches.extend(output.name for output in function.outputs)
    devices = []
    for kind in ("CPU", "GPU"):
        devices.append(device_properties_pb2.NamedDevice(name=full_name(kind)))
        devices[-1].properties.type = kind
    devices[-1].properties.environment["architecture"] = "8.0"
    machine = cluster.Cluster(devices=devices)
    config = tf.compat.v1.ConfigProto()
    result = tf_optimizer.OptimizeGraph(config, graph, cluster=machine)
    bodies = {f.signature.name: f.node_def for f in result.library.function}
    nodes = list(result.node)
    for node in nodes:
        for value in node.attr.values():
            nodes += bodies.pop(value.func.name, [])
    return nodes


def has_gpu_kernel(node):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            node.attr[limit.name].type in limit.allowed_values.list.type
            for limit in kernel.constraint
        )
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def assert_all_on_the_gpu(nodes):
    ops = {node.op for node in nodes}
    assert CUDNN <= ops
    assert not LOOPS & ops
    assert [(n.op, n.name) for n in nodes if not has_gpu_kernel(n)] == []


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_gpu_gets_cudnn_for_both_passes(name, masked):
    function = trace_training_step(LAYERS[name](), masked)
    assert_all_on_the_gpu(optimize(function, "GPU"))


@pytest.mark.parametrize(
    "dtype", ["mixed_float16", "mixed_bfloat16", "float64"]
)
@pytest.mark.parametrize("name", ["lstm", "gru-backwards"])
def test_every_dtype_stays_on_the_gpu(name, dtype):
    function = trace_training_step(LAYERS[name](dtype=dtype), masked=True)
    nodes = optimize(function, "GPU")
    assert_all_on_the_gpu(nodes)
    dtypes = {tf.as_dtype(n.attr["T"].type) for n in nodes if n.op in CUDNN}
    assert tf.bfloat16 not in dtypes


def test_backward_pass_gets_a_copy_of_the_reserve():
    nodes = optimize(trace_training_step(LAYERS["lstm"](), False), "GPU")
    (backward,) = (n for n in nodes if n.op == "CudnnRNNBackpropV3")
    ops = {node.name: node.op for node in nodes}
    assert ops[backward.input[11].split(":")[0]] == "DeepCopy"


def test_cpu_gets_the_loop():
    nodes = optimize(trace_training_step(LAYERS["lstm"](), True), "CPU")
    ops = {node.op for node in nodes}
    assert LOOPS & ops
    assert not CUDNN & ops


def test_the_registry_can_say_no():
    with tf.Graph().as_default():
        reversals = [tf.reverse(tf.zeros(2, t), [0]) for t in ("bool", "int64")]
    assert [has_gpu_kernel(x.op.node_def) for x in reversals] == [True, False]
