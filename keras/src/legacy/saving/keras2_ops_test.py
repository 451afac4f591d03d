import json

import numpy as np
from absl.testing import parameterized

from keras.src import testing
from keras.src.backend.common import global_state
from keras.src.legacy.saving import keras2_op_names
from keras.src.legacy.saving import keras2_ops
from keras.src.models.model import model_from_json

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
ALL = {"start": None, "stop": None, "step": None}


def load(function, node):
    """The input has the name that the first new `Add` op would get."""
    global_state.clear_session(free_memory=False)
    start = {"name": "add", "batch_input_shape": [None, 3, 4]}
    call = {"name": "op", "function": function}
    entries = [
        {"class_name": "InputLayer", "config": start, "inbound_nodes": []},
        {"class_name": "TFOpLambda", "config": call, "inbound_nodes": [node]},
    ]
    config = {
        "layers": [{**e, "name": e["config"]["name"]} for e in entries],
        "input_layers": [["add", 0, 0]],
        "output_layers": [["op", 0, 0]],
    }
    saved = {"class_name": "Functional", "config": config}
    return model_from_json(json.dumps({**saved, "keras_version": "2.9.0"}))


class Keras2OpsTest(testing.TestCase):
    @parameterized.parameters(
        ("__operators__.getitem", {"slice_spec": [ALL, -1]}, X[:, -1]),
        ("__operators__.add", {"y": ["add", 0, 0], "name": "sum"}, X + X),
        ("math.reduce_mean", {"axis": [1]}, X.mean(axis=1)),
        ("compat.v1.transpose", {"perm": [0, 2, 1]}, X.swapaxes(1, 2)),
        ("math.greater", {"y": 0}, X > 0),
        ("math.not_equal", {"y": ["add", 0, 0]}, X != X),
        ("reshape", {"shape": [-1, 12]}, X.reshape(-1, 12)),
        (
            "linalg.matmul",
            {"b": ["add", 0, 0], "transpose_b": True},
            X @ X.swapaxes(1, 2),
        ),
    )
    def test_function(self, function, kwargs, expected):
        model = load(function, ["add", 0, 0, kwargs])
        self.assertAllClose(model(X), expected, atol=1e-5)

    def test_each_name_has_a_function(self):
        self.assertEqual(keras2_op_names.NAMES, set(keras2_ops._FUNCTIONS))

    def test_constant_first(self):
        node = ["_CONSTANT_VALUE", -1, 1.0, {"y": ["add", 0, 0]}]
        self.assertAllClose(load("math.subtract", node)(X), 1 - X)

    def test_other_function(self):
        with self.assertRaisesRegex(ValueError, "'op' calls `tf.strings.add`"):
            load("strings.add", ["add", 0, 0, {}])
