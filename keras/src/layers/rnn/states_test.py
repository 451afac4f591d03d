from unittest import mock

import numpy as np

from keras.src import layers
from keras.src import ops
from keras.src import testing


class FixedCostTest(testing.TestCase):
    def test_only_masks_that_were_drawn_are_reset(self):
        layer, x = layers.GRU(2, dropout=0.5), np.ones((2, 3, 4), "float32")
        layer(x)
        cell = type(layer.cell)
        spy = mock.create_autospec(
            cell.__setattr__, side_effect=cell.__setattr__
        )
        with mock.patch.object(cell, "__setattr__", spy):
            layer(x, training=True)
        names = [call.args[1] for call in spy.call_args_list]
        self.assertNotIn("_recurrent_dropout_mask", names)
        self.assertIsNone(layer.cell._dropout_mask)

    def test_flat_and_nested_states(self):
        from keras.src.layers.rnn.states import map_states

        one = ops.ones(())
        self.assertEqual(map_states(float, [one, one]), [1.0, 1.0])
        self.assertEqual(map_states(float, [one, (one,)]), [1.0, (1.0,)])
