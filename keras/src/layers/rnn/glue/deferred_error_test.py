import importlib

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent.cudnn_fallback import (
    cudnn_fallback_scope,
)

X = np.ones((2, 3, 4), "float32")


class Traced(layers.Layer):
    def __init__(self, layer):
        super().__init__()
        framework = importlib.import_module(config.backend())
        trace = getattr(framework, "jit", None) or framework.function
        self.layer, self.traced = layer, trace(lambda x: layer(x))

    def build(self, shape):
        self.layer.build(shape)

    def call(self, x):
        return self.traced(x)


@pytest.mark.skipif(
    config.backend() not in ("jax", "tensorflow"), reason="Needs a tracer"
)
class DeferredErrorTest(testing.TestCase):
    @parameterized.product(use_cudnn=(True, "auto"), wrap=(False, True))
    def test_builds_and_raises_when_the_trace_runs(self, use_cudnn, wrap):
        layer = layers.LSTM(2, "relu", use_cudnn=use_cudnn)
        layer = layers.Bidirectional(layer) if wrap else layer
        with cudnn_fallback_scope("error"):
            inputs = layers.Input(batch_shape=X.shape)
            model = models.Model(inputs, Traced(layer)(inputs))
            self.assertEqual(model.output.shape, (2, 4 if wrap else 2))
            with self.assertRaisesRegex(Exception, "activation='relu'"):
                ops.convert_to_numpy(model(X))
