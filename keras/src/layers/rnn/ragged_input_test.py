import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.utils.module_utils import tensorflow as tf

ROWS = [[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0]]]


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class RaggedInputTest(testing.TestCase):
    @parameterized.product(is_wrapped=(False, True), ragged_rank=(1, 2))
    def test_error_says_to_pad_and_mask(self, is_wrapped, ragged_rank):
        layer = layers.LSTM(2)
        layer = layers.Bidirectional(layer) if is_wrapped else layer
        x = tf.ragged.constant(ROWS, ragged_rank=ragged_rank)
        with self.assertRaisesRegex(ValueError, "ragged tensor.*Pad.*mask"):
            layer(x)
        y = layer(x.to_tensor(), mask=tf.sequence_mask(x.row_lengths()))
        self.assertAllClose(y[1:], layer(tf.constant(ROWS[1:])), atol=1e-5)

    def test_subclass_that_pads(self):
        class Padding(layers.LSTM):
            def call(self, sequences, initial_state=None):
                mask = tf.sequence_mask(sequences.row_lengths())
                return super().call(sequences.to_tensor(), mask=mask)

        Padding.call.__module__ = "user_code"
        y = Padding(2)(tf.ragged.constant(ROWS, ragged_rank=1))
        self.assertEqual(y.shape, (2, 2))

    def test_bidirectional_subclass_that_pads(self):
        class Padding(layers.Bidirectional):
            def call(self, sequences, initial_state=None):
                return super().call(sequences.to_tensor())

        y = Padding(layers.LSTM(2))(tf.ragged.constant(ROWS, ragged_rank=1))
        self.assertEqual(y.shape, (2, 4))
