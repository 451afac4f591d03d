"""Compiles JAX models for an NVIDIA GPU, and reads the compiled programs.

Nothing runs, so no GPU is needed. `shell/gpu_compile.sh jax` installs the
compiler and runs these tests.
"""

import importlib.util
import re

import numpy as np
import pytest

if not any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
    pytest.skip("Run by shell/gpu_compile.sh", allow_module_level=True)

import jax
from jax.experimental import rnn as jax_rnn
from jax.experimental import topologies
from jax.sharding import Mesh
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec
from jaxlib import gpu_rnn

import keras
from keras import layers
from keras.src.backend.jax.recurrent import internals
from keras.src.testing.gpu_test_case import pretended_gpu

BATCH, STEPS, FEATURES = 16, 20, 8
VERSION = "" if internals.has_old_lowering() else "_v2"
COLLECTIVES = r" (all-gather|all-to-all|collective-permute)(-start)?\("
# The limits of compute capability 8.0.
TARGET = """
gpu_device_info {
  cuda_compute_capability { major: 8 minor: 0 }
  threads_per_block_limit: 1024
  threads_per_warp: 32
  threads_per_core_limit: 2048
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 166912
  shared_memory_per_core: 167936
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  core_count: 108
  fpus_per_core: 64
  clock_rate_ghz: 1.4
  memory_bandwidth: 2000000000000
  l2_cache_size: 41943040
  device_memory_size: 80000000000
}
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 8 }
"""


@pytest.fixture(scope="module")
def gpus():
    description = topologies.get_topology_desc(
        platform="cuda", target_config=TARGET, topology="1x1x2"
    )
    return description.devices


class Program:
    """A model's function of `(weights, x, mask)`, compiled for some GPUs."""

    def __init__(self, *stack, masked=False):
        self.stack, self.masked = stack, masked
        x = keras.Input((STEPS, FEATURES))
        for layer in stack:
            x = layer(x)

    def forward(self, weights, x, mask):
        for layer, own in zip(self.stack, weights, strict=True):
            others = [v.numpy() for v in layer.non_trainable_variables]
            is_last = self.masked and layer is self.stack[-1]
            options = {"mask": mask, "training": True} if is_last else {}
            x = layer.stateless_call(own, others, x, **options)[0]
        return x

    def gradients(self, weights, x, mask):
        def loss(weights):
            return (self.forward(weights, x, mask) ** 2).sum()

        return jax.grad(loss)(weights)

    def compile(self, function, devices):
        mesh = Mesh(np.array(devices), ("batch",))

        def describe(shape, dtype, *axes):
            sharding = NamedSharding(mesh, PartitionSpec(*axes))
            return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

        weights = [
            [describe(v.shape, v.dtype) for v in layer.trainable_variables]
            for layer in self.stack
        ]
        x = describe((BATCH, STEPS, FEATURES), "float32", "batch")
        mask = describe((BATCH, STEPS), "bool", "batch")
        with pretended_gpu():
            return jax.jit(function).lower(weights, x, mask).compile().as_text()


def kernel_calls(text):
    """The forward and the backward custom calls, as lines."""
    return [
        re.findall(f'.*custom_call_target="{target}{VERSION}".*', text)
        for target in ("cudnn_rnn_ffi", "cudnn_rnn_bwd_ffi")
    ]


def operands_of(call):
    return re.findall(r"%[\w.-]+", re.search(r"custom-call\((.*?)\)", call)[1])


def buffers_of(call, text):
    """The shape and layout that each operand and result really has."""
    types = [call.split(" custom-call(")[0]]
    for name in operands_of(call):
        types.append(re.search(rf"{re.escape(name)} = (\S+)", text)[1])
    return re.findall(r"\[([\d,]+)\]\{([\d,]+)", " ".join(types))


def transposed_buffers(text):
    found = []
    for call in sum(kernel_calls(text), []):
        buffers = buffers_of(call, text)
        assert len(buffers) >= 9
        for shape, layout in buffers:
            order = [int(axis) for axis in layout.split(",")]
            if order != sorted(order, reverse=True):
                found.append((shape, layout))
    return found


def lstm():
    return layers.LSTM(12, return_sequences=True)


def gru():
    return layers.GRU(FEATURES, return_sequences=True)


def conv():
    return layers.Conv1D(FEATURES, 3, padding="same")


@pytest.mark.skipif(VERSION != "", reason="This JAX states the layouts")
def test_jaxs_own_call_gets_a_transposed_operand(gpus):
    """Shows that the check of the layouts can fail."""
    program = Program(gru())
    count = jax_rnn.get_num_params_in_lstm(FEATURES, 12, 1, False)
    state = np.zeros((1, BATCH, 12), "float32")
    rest = (np.ones(count, "float32"), np.full(BATCH, STEPS, "int32"))

    def run(*arguments):
        x = program.forward(*arguments)
        sizes = (FEATURES, 12, 1, 0.0, False)
        return jax_rnn.lstm(x, state, state, *rest, *sizes)

    assert transposed_buffers(program.compile(run, gpus[:1]))


@pytest.mark.parametrize(
    ("make", "masked", "count"),
    [
        (lambda: [conv(), lstm(), conv()], False, 1),
        (lambda: [gru(), lstm(), gru()], False, 1),
        (lambda: [gru(), layers.Bidirectional(lstm())], False, 1),
        (lambda: [gru(), layers.Bidirectional(lstm())], True, 2),
    ],
    ids=["conv", "gru", "bidirectional", "masked"],
)
def test_every_buffer_is_row_major(gpus, make, masked, count):
    program = Program(*make(), masked=masked)
    for function, counts in (
        (program.forward, [count, 0]),
        (program.gradients, [count, count]),
    ):
        text = program.compile(function, gpus[:1])
        assert [len(calls) for calls in kernel_calls(text)] == counts
        assert not transposed_buffers(text)


def copies_of_reserve(text):
    reserve = re.findall(r"f32\[\d+\]", kernel_calls(text)[0][0])
    size = max(reserve, key=lambda shape: int(shape[4:-1]))
    return re.findall(rf"= {re.escape(size)}\S* copy\(", text)


def test_each_backward_pass_has_a_reserve_of_its_own(gpus):
    program = Program(lstm())

    def twice(weights, x, mask):
        y, pullback = jax.vjp(lambda w: program.forward(w, x, mask), weights)
        return pullback(y), pullback(y + 1)

    text = program.compile(twice, gpus[:1])
    forward, backward = kernel_calls(text)
    assert (len(forward), len(backward)) == (1, 2)
    assert len({operands_of(call)[8] for call in backward}) == 2
    assert copies_of_reserve(text)


def test_one_backward_pass_does_not_copy_the_reserve(gpus):
    program = Program(lstm())
    assert not copies_of_reserve(program.compile(program.gradients, gpus[:1]))


def test_the_stand_in_adds_no_name_to_the_plug_in():
    before = set(dir(gpu_rnn)), gpu_rnn.cudnn_rnn_lowering
    with pretended_gpu():
        assert (set(dir(gpu_rnn)), gpu_rnn.cudnn_rnn_lowering) == before
    has_descriptor = hasattr(gpu_rnn._cuda_rnn, "build_rnn_descriptor")
    assert has_descriptor == internals.has_old_lowering()


def test_each_call_has_a_handler_in_the_plug_in():
    targets = {f"cudnn_{name}_ffi{VERSION}" for name in ("rnn", "rnn_bwd")}
    assert targets <= set(gpu_rnn._cuda_rnn.registrations())


def assert_each_gpu_has_its_rows(text):
    forward, backward = kernel_calls(text)
    assert (len(forward), len(backward)) == (1, 1)
    assert buffers_of(forward[0], text)[0][0] == f"{BATCH // 2},{STEPS},12"
    assert not transposed_buffers(text)
    assert not re.search(COLLECTIVES, text)
    assert "all-reduce" in text


@pytest.mark.parametrize("masked", [False, True])
def test_data_parallel_does_not_gather_the_batch(gpus, masked):
    program = Program(gru(), lstm(), masked=masked)
    mesh = keras.distribution.DeviceMesh((2,), ["batch"], gpus)
    strategy = keras.distribution.DataParallel(mesh)
    with strategy.scope():
        text = program.compile(program.gradients, gpus)
    assert_each_gpu_has_its_rows(text)


def test_inside_a_users_shard_map(gpus):
    program = Program(conv(), lstm(), masked=True)
    rows = PartitionSpec("batch")
    program.forward = jax.shard_map(
        program.forward,
        mesh=Mesh(np.array(gpus), ("batch",)),
        in_specs=(PartitionSpec(), rows, rows),
        out_specs=rows,
    )
    assert_each_gpu_has_its_rows(program.compile(program.gradients, gpus))


def test_a_padded_gru_does_not_wait_for_the_host(gpus):
    layer = layers.GRU(256, return_sequences=True)
    program = Program(layer, masked=True)
    text = program.compile(program.gradients, gpus)
    loops = re.findall(r".* while\(.*", text)
    assert loops
    assert all("known_trip_count" in loop for loop in loops)
    assert not re.search(COLLECTIVES, text)
