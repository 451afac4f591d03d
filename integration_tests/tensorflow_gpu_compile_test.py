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
from tensorflow.python.framework import config as tf_config
from tensorflow.python.framework import kernels
from tensorflow.python.grappler import cluster
from tensorflow.python.grappler import tf_optimizer

import keras
from keras import layers
from keras.src.backend.common.recurrent.export_scope import export_scope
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


def trace_training_step(layer, masked, shape=(None, None)):
    layer.build((None, None, 4))

    def step(x, mask):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, mask=mask, training=True)
        gradients = tape.gradient(y, [x, *layer.trainable_weights])
        return [y, *map(tf.convert_to_tensor, gradients)]

    with pretended_gpu():
        return tf.function(step, autograph=False).get_concrete_function(
            tf.TensorSpec((*shape, 4)),
            tf.TensorSpec(shape, "bool") if masked else None,
        )


def optimize(function, device):
    """The graph that runs, if the placer puts all of it on `device`."""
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
    return tf_optimizer.OptimizeGraph(config, graph, cluster=machine)


def nodes_of(graph):
    """The graph's own nodes, and those of each function that it names."""
    bodies = {f.signature.name: f.node_def for f in graph.library.function}
    nodes = list(graph.node)
    for node in nodes:
        for value in node.attr.values():
            for function in (value.func, *value.list.func):
                nodes += bodies.pop(function.name, [])
    return nodes


def gpu_kernel(node):
    found = [
        kernel
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
        if kernel.device_type in ("GPU", "DEFAULT")
        and all(
            node.attr[limit.name].type in limit.allowed_values.list.type
            or node.attr[limit.name].s in limit.allowed_values.list.s
            for limit in kernel.constraint
        )
    ]
    return max(found, key=lambda k: k.device_type == "GPU", default=None)


def on_host(op, arguments):
    """For each tensor in these arguments of `op`, whether the host holds it."""
    kernel, flags = gpu_kernel(op.node_def), []
    for argument in arguments:
        count = 1
        if argument.number_attr:
            count = op.get_attr(argument.number_attr)
        elif argument.type_list_attr:
            count = len(op.get_attr(argument.type_list_attr))
        flags += [not kernel or argument.name in kernel.host_memory_arg] * count
    return flags


def waits(graph):
    """The tensors for which the host waits: those it reads from the GPU."""
    if isinstance(graph, tf.compat.v1.GraphDef):
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(graph)
        graph = imported
    return {
        tensor.name
        for op in graph.get_operations()
        for tensor, is_read in zip(op.inputs, on_host(op, op.op_def.input_arg))
        if is_read
        and tensor.dtype != tf.resource
        and not on_host(tensor.op, tensor.op.op_def.output_arg)[
            tensor.value_index
        ]
    }


def assert_all_on_the_gpu(nodes):
    ops = {node.op for node in nodes}
    assert CUDNN <= ops
    assert not LOOPS & ops
    assert [(n.op, n.name) for n in nodes if not gpu_kernel(n)] == []


@pytest.mark.parametrize("shape", [(None, None), (32, 20)])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_gpu_gets_cudnn_for_both_passes(name, masked, shape):
    function = trace_training_step(LAYERS[name](), masked, shape)
    graph = optimize(function, "GPU")
    assert_all_on_the_gpu(nodes_of(graph))
    assert not {"Case", "If", "DeepCopy"} & {n.op for n in nodes_of(graph)}
    # Each direction reads the rows' lengths. Stock Keras waits for those, and
    # for its check of the mask.
    directions = 2 if name == "bidirectional" else 1
    assert masked <= len(waits(graph)) <= masked * directions


def test_an_export_loses_its_branches_too():
    with export_scope("tf_saved_model"):
        function = trace_training_step(LAYERS["lstm"](), masked=False)
    graph = optimize(function, "GPU")
    assert_all_on_the_gpu(nodes_of(graph))
    assert not {"Case", "Range"} & {node.op for node in nodes_of(graph)}
    assert not waits(graph)


def test_op_determinism_adds_no_wait():
    tf_config.enable_op_determinism()
    try:
        function = trace_training_step(LAYERS["lstm"](), masked=True)
    finally:
        tf_config.disable_op_determinism()
    graph = optimize(function, "GPU")
    assert_all_on_the_gpu(nodes_of(graph))
    # In this mode, its GPU kernel does the work on the CPU.
    assert "ScatterNd" not in {node.op for node in nodes_of(graph)}
    assert len(waits(graph)) == 1


@pytest.mark.parametrize("masked", [False, True])
def test_gpu_gets_cudnn_without_grappler(masked):
    graph = trace_training_step(LAYERS["lstm"](), masked).graph
    cases = [op for op in graph.get_operations() if op.type == "Case"]
    branches = []
    for case in cases:
        assert case.inputs[0].op.get_attr("device_names") == [b"GPU"]
        assert tf.int32 not in case.get_attr("Tin") + case.get_attr("Tout")
        name = case.get_attr("branches")[0].name
        branches.append(graph._get_function(name).graph)
    ops = [op for each in (graph, *branches) for op in each.get_operations()]
    assert_all_on_the_gpu([op.node_def for op in ops])
    # Each pass reads the rows' lengths. Stock Keras waits four times here.
    assert sum(len(waits(each)) for each in (graph, *branches)) == 2 * masked


def test_gradient_of_a_function_copies_the_reserve_without_waiting():
    layer = LAYERS["lstm"]()
    layer.call = tf.function(layer.call, autograph=False)
    graph = optimize(trace_training_step(layer, masked=False), "GPU")
    nodes = nodes_of(graph)
    assert_all_on_the_gpu(nodes)
    assert not waits(graph)
    assert "DeepCopy" in {node.op for node in nodes}
    (case,) = (node for node in nodes if node.op == "Case")
    assert tf.int32.as_datatype_enum not in case.attr["Tin"].list.type


@pytest.mark.parametrize(
    "dtype", ["mixed_float16", "mixed_bfloat16", "float64"]
)
@pytest.mark.parametrize("name", ["lstm", "gru-backwards"])
def test_every_dtype_stays_on_the_gpu(name, dtype):
    function = trace_training_step(LAYERS[name](dtype=dtype), masked=True)
    nodes = nodes_of(optimize(function, "GPU"))
    assert_all_on_the_gpu(nodes)
    dtypes = {tf.as_dtype(n.attr["T"].type) for n in nodes if n.op in CUDNN}
    assert tf.bfloat16 not in dtypes


def test_cpu_gets_the_loop():
    graph = optimize(trace_training_step(LAYERS["lstm"](), True), "CPU")
    ops = {node.op for node in nodes_of(graph)}
    assert LOOPS & ops
    assert not CUDNN & ops


def test_the_registry_can_say_no():
    with tf.Graph().as_default():
        reversals = [tf.reverse(tf.zeros(2, t), [0]) for t in ("bool", "int64")]
    assert [bool(gpu_kernel(x.op.node_def)) for x in reversals] == [True, False]
