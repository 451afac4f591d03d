import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec

if config.backend() == "torch":
    import torch

    from keras.src.backend.torch.recurrent.packing import Packing

MASK = np.array([[0, 1, 0], [1, 1, 1], [0, 0, 0], [1, 0, 1]], bool)
BLANK = RNNCall(Spec("lstm", "float32", return_sequences=True))


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class PackingTest(testing.TestCase):
    @parameterized.parameters(
        (False, [4, 10, 2, 5, 12, 6], [[0, 2, 2], [10, 10, 12]]),
        (True, [6, 12, 2, 5, 10, 4], [[0, 2, 2], [12, 12, 10]]),
    )
    def test_there_and_back(self, go_backwards, slots, rows):
        x = torch.arange(1.0, 13).view(4, 3, 1)
        call = BLANK._replace(inputs=x, mask=torch.tensor(MASK))
        call = call.with_spec(go_backwards=go_backwards)
        packing = Packing(call)
        ((_, packed),) = packing.blocks(x)
        self.assertEqual(packing.sizes, [3, 2, 1])
        self.assertAllEqual(packed[:, 0], slots)

        self.assertAllEqual(packing.scatter(packed), x * MASK[..., None])

        # The history of a cell whose state is its last input.
        history = torch.cat([-torch.ones(4, 1), packed, torch.zeros(1, 1)])
        _, outputs, (state,) = packing.unpack(call, [history])
        self.assertAllEqual(outputs[[0, 3], :, 0], rows)
        self.assertAllEqual(state[[0, 2], 0], [2, -1])
        self.assertAllEqual(packing.before(history)[3:5, 0], slots[:2])
