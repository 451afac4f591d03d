import functools
import os

import numpy as np
from absl.testing import parameterized

from keras.src import activations
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend.common import cudnn_rules
from keras.src.backend.common.cudnn_rules import is_config_cudnn_compatible

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
DEFAULTS = {
    "activation": activations.tanh,
    "recurrent_activation": activations.sigmoid,
    "unroll": False,
}
# For each rule, arguments that break only that one.
BREAKS = {
    "activation": {"activation": activations.relu},
    "recurrent_activation": {"recurrent_activation": activations.tanh},
    "recurrent_dropout": {"recurrent_dropout": 0.5},
    "implementation": {"implementation": 1, "dropout": 0.5},
    "unroll": {"unroll": True},
    "reset_after": {"reset_after": False},
}
each_rule = parameterized.named_parameters(
    [(rule.argument, rule) for rule in cudnn_rules.RULES]
)


class RulesTest(testing.TestCase):
    @each_rule
    def test_blocks_until_it_is_met(self, rule):
        arguments = DEFAULTS | BREAKS[rule.argument]
        self.assertEqual(cudnn_rules.broken_rules(arguments), [rule])
        self.assertIs(is_config_cudnn_compatible(**arguments), False)
        arguments[rule.argument] = rule.required
        self.assertIs(is_config_cudnn_compatible(**arguments), True)

    @each_rule
    def test_cost_is_what_the_fix_does(self, rule):
        broken = BREAKS[rule.argument]
        before, after = (
            models.Sequential(
                [layers.Input((3, 4)), layers.GRU(3, seed=0, **x)]
            )
            for x in (broken, broken | {rule.argument: rule.required})
        )
        self.assertEqual(rule.cost.level, self.observed_cost(before, after))

    def observed_cost(self, before, after):
        path = os.path.join(self.get_temp_dir(), "m.weights.h5")
        before.save_weights(path)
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
        (activations.tanh, activations.sigmoid),
        (ops.tanh, ops.sigmoid),
        ("tanh", "sigmoid"),
    )
    def test_any_form_of_the_right_activations(self, tanh, sigmoid):
        self.assertTrue(is_config_cudnn_compatible(tanh, sigmoid, False))

    def test_a_namesake_is_not_tanh(self):
        def tanh(x):
            return x

        for other in (tanh, functools.wraps(ops.tanh)(lambda x: x), None):
            self.assertFalse(
                is_config_cudnn_compatible(other, "sigmoid", False)
            )

    def test_a_misspelled_argument_is_refused(self):
        with self.assertRaisesRegex(TypeError, "recurent_dropout"):
            is_config_cudnn_compatible(**DEFAULTS, recurent_dropout=0.5)

    @parameterized.parameters(
        {"use_bias": False},
        {"implementation": 1},
        {"cell_type": "lstm", "reset_after": False},
        {"cell_type": "gru", "dtype": "float16"},
        {
            "cell_type": "simple",
            "activation": "relu",
            "recurrent_activation": None,
        },
    )
    def test_harmless_arguments(self, **arguments):
        self.assertTrue(is_config_cudnn_compatible(**DEFAULTS | arguments))

    def test_an_activation_layer_counts_as_its_function(self):
        for name in ("tanh", "relu"):
            layer = layers.Activation(name)
            self.assertEqual(cudnn_rules.activation_name(layer), name)
