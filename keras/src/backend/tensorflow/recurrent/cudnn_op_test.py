import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src.backend import config
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.tensorflow_transforms import two_backward_passes

if config.backend() == "tensorflow":
    import tensorflow as tf

    from keras.src.backend.tensorflow.recurrent.cudnn_op import CudnnOp

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TF only")
class SimulatedCudnnOpTest(GPUTestCase):
    @parameterized.parameters("LSTM", "GRU")
    def test_both_passes_match_the_loop(self, name):
        layer = getattr(layers, name)(2, bias_initializer="random_normal")
        layer.build(X.shape)
        x, lengths = tf.constant(X), tf.constant([4, 1, 2])
        states = [x[:, i : i + 1] for i in range(len(layer.state_size))]
        spec = Spec(name.lower(), "float32", 2, tf.tanh, tf.sigmoid)
        call = RNNCall(spec, x, *layer.trainable_weights, states).with_tensors()
        op = CudnnOp(call)
        operands = [x, op.pack(call), *states]
        expected = op.loop(lengths, operands)
        outputs = op.forward(lengths, operands)
        self.assertAllSame(outputs[: len(expected)], expected)

        dx, _, *d_states = op.backward(lengths, operands, expected, outputs)
        on_loop = op.loop_backward(lengths, operands, expected)
        self.assertAllSame([dx, *d_states], [on_loop[0], *on_loop[2:]])
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

        actual, expected = (
            two_backward_passes(
                lambda x: run(lengths, [x, *operands[1:]])[0], x
            )
            for run in (op, op.loop)
        )
        self.assertAllSame(actual, expected)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (3, 3))


@pytest.mark.gpu
class RealCudnnOpTest(SimulatedCudnnOpTest):
    simulated = False
