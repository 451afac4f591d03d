import os

import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.backend.common import fix_costs
from keras.src.layers.rnn.glue import dispatch

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


def model_of(**arguments):
    layer = layers.GRU(3, seed=0, **arguments)
    return models.Sequential([layers.Input((3, 4)), layer])


class FixCostsTest(testing.TestCase):
    def observed_cost(self, before):
        path = os.path.join(self.get_temp_dir(), "m.weights.h5")
        before.save_weights(path)
        after = model_of()
        try:
            after.load_weights(path)
        except ValueError:
            return "weights"
        for training, cost in ((False, "retraining"), (True, "numerics")):
            a, b = (model(X, training=training) for model in (before, after))
            if ops.max(ops.abs(a - b)) > 1e-3:
                return cost
        return "nothing"

    @parameterized.parameters(
        ("activation", "relu"),
        ("recurrent_activation", "hard_sigmoid"),
        ("recurrent_dropout", 0.5),
        ("reset_after", False),
        ("unroll", True),
    )
    def test_cost_is_what_the_fix_does(self, name, value):
        model = model_of(**{name: value})
        blockers = dispatch.decide(model.layers[0], training=True).blockers
        (blocker,) = [b for b in blockers if b.code == name]
        self.assertEqual(fix_costs.cost_of(blocker), self.observed_cost(model))

    def test_wording(self):
        arguments = {"unroll": False, "recurrent_dropout": 0.5}
        (blocker,) = cudnn.config_blockers("tanh", "sigmoid", **arguments)
        expected = "Cost: predictions stay, but training is regularized less."
        self.assertEndsWith(fix_costs.advice(blocker), expected)
        # Nobody can say what moving to another backend costs.
        blocker = cudnn.no_kernel_blocker("jax")
        self.assertNotIn("Cost", fix_costs.advice(blocker))

    def test_error_states_the_cost(self):
        with self.assertRaises(NotImplementedError) as caught:
            layers.GRU(2, "relu", reset_after=False, use_cudnn=True)(X)
        text = str(caught.exception)
        self.assertRegex(text, "activation='tanh'. Cost: .*needs retraining")
        self.assertRegex(text, "reset_after=True. Cost: .*no longer load")
