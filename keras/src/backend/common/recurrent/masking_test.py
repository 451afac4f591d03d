from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.utils.sequence_utils import pad_sequences

# Full, right-padded, left-padded, with holes, and empty.
MASK = np.array(
    [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool
)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 4, 3)).astype("float32")
POISONED = np.where(MASK[..., None], X, np.float32("nan"))
STATES = list(RNG.normal(size=(4, 5, 2)).astype("float32"))
NAMES = ("LSTM", "GRU")


class SimulatedMaskingTest(GPUTestCase):
    def make(self, name, **kwargs):
        self.skip_without_kernel(name)
        return getattr(layers, name)(2, use_cudnn=True, **kwargs)

    @parameterized.product(
        name=NAMES,
        direction=("forward", "backward", "both"),
        return_sequences=(False, True),
    )
    def test_every_mask(self, name, direction, return_sequences):
        layer = self.make(
            name,
            go_backwards=direction == "backward",
            return_sequences=return_sequences,
            return_state=True,
        )
        states = STATES[: len(layer.state_size) * (1 + (direction == "both"))]
        layer = layers.Bidirectional(layer) if direction == "both" else layer
        self.assertKernelMatchesLoop(
            layer, POISONED, mask=MASK, initial_state=states
        )

    @parameterized.product(
        name=NAMES, arguments=({"use_bias": False}, {"recurrent_dropout": 0.5})
    )
    def test_arguments_that_do_not_block(self, name, arguments):
        self.assertKernelMatchesLoop(self.make(name, **arguments), X, mask=MASK)

    def test_recurrent_dropout_still_blocks_training(self):
        layer = self.make("LSTM", recurrent_dropout=0.5)
        with self.assertRaisesRegex(ValueError, "recurrent_dropout=0.5"):
            layer(X, training=True)

    @parameterized.product(name=NAMES, padding=("pre", "post"))
    def test_fit_on_padded_text(self, name, padding):
        tokens = pad_sequences([[1, 2, 3], [4], [], [2, 2]], padding=padding)
        layer = self.make(name)
        twin = twin_on_loop(layer, X.shape)
        trained = []
        for each in (twin, layer):
            self.assertEqual(self.kernel.forward, 0)
            embedding = layers.Embedding(
                5, 3, mask_zero=True, weights=[X[:, 0]]
            )
            model = models.Sequential([embedding, each])
            model.compile("sgd", "mse", jit_compile=False)
            model.fit(
                tokens, np.ones((4, 2)), epochs=3, shuffle=False, verbose=0
            )
            trained.append(to_numpy(model.weights))
        self.assertGreater(self.kernel.forward, 0)
        self.assertAllSame(trained[1], trained[0])

    @parameterized.parameters(*NAMES)
    @pytest.mark.skipif(config.backend() != "tensorflow", reason="TF only")
    def test_dynamic_batch_and_time(self, name):
        import tensorflow as tf

        layer = layers.Bidirectional(self.make(name, return_sequences=True))
        twin = twin_on_loop(layer, X.shape)
        graph = tf.function(
            lambda x, m: layer(x, mask=m)
        ).get_concrete_function(
            tf.TensorSpec((None, None, 3)), tf.TensorSpec((None, None), "bool")
        )
        self.assertEqual(graph.outputs[0].shape.as_list(), [None, None, 4])
        self.assertNotIn("Assert", str(graph.graph.as_graph_def()))
        for cut in (np.s_[:, :], np.s_[2:, :1]):
            x, mask = ops.array(POISONED[cut]), ops.array(MASK[cut])
            self.assertAllSame(graph(x, mask), twin(x, mask=mask))
        self.assertGreater(self.kernel.forward, 0)

    @parameterized.parameters(*NAMES)
    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_no_value_is_read_on_the_host(self, name):
        import torch

        layer = self.make(name, return_sequences=True)
        layer.build(X.shape)
        x, mask = ops.array(X), ops.array(MASK)
        names = "__bool__ __int__ __index__ item tolist numpy cpu nonzero"
        reads = dict.fromkeys(names.split(), mock.Mock(side_effect=KeyError))
        with mock.patch.multiple(torch.Tensor, **reads):
            layer(x, mask=mask)
        self.assertEqual(self.kernel.forward, 1)


@pytest.mark.gpu
class RealMaskingTest(SimulatedMaskingTest):
    simulated = False
