"""Trains on two CPU devices with the simulated kernel, against one on the loop.

Devices are fixed when a framework starts, so this file runs itself as a script.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.backend import config
from keras.src.distribution import distribution_lib
from keras.src.testing import gpu_test_case

TOKENS = np.array([[1, 2, 3], [0, 0, 4], [0, 0, 0], [2, 0, 1]], "int32")
TARGETS = np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4)


def make_model(use_cudnn):
    model = models.Sequential(
        [
            layers.Input((3,), dtype="int32"),
            layers.Embedding(5, 3, mask_zero=True),
            layers.Bidirectional(layers.LSTM(2, use_cudnn=use_cudnn)),
        ]
    )
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=w.shape) for w in model.weights])
    model.compile("sgd", "mse")
    return model


def fit(model):
    model.fit(TOKENS, TARGETS, batch_size=4, epochs=2, shuffle=False, verbose=0)
    return model.get_weights()


def train_jax(path):
    with distribution_lib.DataParallel().scope():
        return fit(make_model("auto"))


def train_tensorflow(path):
    import tensorflow as tf

    two = [tf.config.LogicalDeviceConfiguration()] * 2
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, two)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = make_model("auto")
    return fit(model)


def train_torch(path):
    import torch

    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group(
        "gloo", f"file://{path}/store", rank=rank, world_size=2
    )
    model, rows = make_model("auto"), np.s_[2 * rank : 2 * rank + 2]
    replica = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(replica.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        error = replica(torch.tensor(TOKENS[rows])) - torch.tensor(
            TARGETS[rows]
        )
        error.square().mean().backward()
        optimizer.step()
    # The group's last owner joins gloo's threads, which take the GIL to free
    # their last all-reduce. The replica would hold the GIL meanwhile, and
    # deadlock; the group's own Python object releases it.
    del replica
    torch.distributed.destroy_process_group()
    return model.get_weights()


class MultiDeviceTest(testing.TestCase):
    @pytest.mark.skipif(
        config.backend() not in gpu_test_case.GPU_BACKENDS, reason="No devices"
    )
    def test_two_devices_match_one(self):
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a CPU")
        path = self.get_temp_dir()
        ranks = range(2 if config.backend() == "torch" else 1)
        environment = {
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        }
        workers = [
            subprocess.Popen(
                [sys.executable, "-P", __file__, path],
                env={**environment, "RANK": str(rank)},
            )
            for rank in ranks
        ]
        for worker in workers:
            self.addCleanup(worker.kill)
        expected = fit(make_model(use_cudnn=False))
        for rank, worker in enumerate(workers):
            self.assertEqual(worker.wait(timeout=300), 0)
            with np.load(f"{path}/{rank}.npz") as saved:
                batch_sizes, *weights = saved.values()
            # Each device's kernel saw its own two rows, and no others.
            self.assertEqual(set(batch_sizes), {2})
            for actual, desired in zip(weights, expected, strict=True):
                self.assertAllClose(actual, desired, atol=1e-5)


if __name__ == "__main__":
    with gpu_test_case.simulated_gpu() as kernel:
        weights = globals()[f"train_{config.backend()}"](sys.argv[1])
    np.savez(
        f"{sys.argv[1]}/{os.environ['RANK']}", kernel.batch_sizes, *weights
    )
