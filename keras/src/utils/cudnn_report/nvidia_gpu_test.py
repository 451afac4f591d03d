from keras.src import layers as L
from keras.src import testing
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu


def codes(layer, backend, training=True):
    answer = NvidiaGpu(backend).answer(architecture.from_layer(layer), training)
    return answer and [blocker.code for blocker in answer.blockers]


class NvidiaGpuTest(testing.TestCase):
    def test_every_cell_of_a_stack_is_judged(self):
        cells = [L.LSTMCell(2, recurrent_dropout=0.1), L.GRUCell(2, "relu")]
        layer = L.RNN(cells)
        self.assertEqual(codes(layer, "torch", False), ["activation"])
        self.assertEqual(
            codes(layer, "torch"), ["recurrent_dropout", "activation"]
        )

    def test_a_stack_with_a_cell_that_is_no_layer_has_no_kernel(self):
        class Cell:
            state_size, call = 2, None

        layer = L.RNN([L.LSTMCell(2), L.LSTMCell(2), Cell()])
        self.assertIsNone(codes(layer, "torch"))
