from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import dataflow
from keras.src.utils.cudnn_report import saved_architecture


class DataflowTest(testing.TestCase):
    @parameterized.parameters(False, True)
    def test_calls_in_order_without_the_ops_of_masks(self, is_saved):
        x = L.Input((3, 2))
        twice = L.Dense(2)
        gru = L.GRU(2, return_sequences=True)
        y = gru(twice(twice(x)), mask=ops.any(x != 0, axis=-1))
        model = models.Model(x, y[:, -1, :1])
        root = architecture.from_layer(model)
        if is_saved:
            root = saved_architecture.from_file(model.to_json())
        graph = dataflow.graph_of(root)
        self.assertEqual(
            [(call.part.kind, call.is_given_mask) for call in graph.calls],
            [
                ("Dense", False),
                ("Dense", False),
                ("GRU", True),
                ("ops.GetItem", False),
            ],
        )
        made = [(call.key, 0) for call in graph.calls]
        taken = [tensor for call in graph.calls for tensor in call.inputs]
        self.assertEqual(graph.inputs + made, taken + graph.outputs)
        self.assertEqual(graph.calls[-1].subscript, (dataflow.ALL, -1, None))
