import json
import os

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.saving import saving_api

X, Y = np.ones((2, 1), "float32"), np.zeros((2, 1), "float32")


def entry(class_name, **config):
    return {"class_name": class_name, "config": config}


class Keras2CompileTest(testing.TestCase):
    def load(self, outputs=1, **saved):
        """Loads a model that predicts 2, with these compile settings."""
        x = layers.Input((1,), name="x")
        ys = [layers.Dense(1, name=f"y{i}")(x) for i in range(outputs)]
        model = models.Model(x, ys if outputs > 1 else ys[0])
        model.set_weights([np.ones((1, 1)), np.ones(1)] * outputs)
        path = os.path.join(self.get_temp_dir(), "old.h5")
        model.save(path)
        usual = {"optimizer_config": entry("SGD"), "loss": "mse"}
        with h5py.File(path, "a") as file:
            config = json.loads(file.attrs["model_config"])
            for dense in config["config"]["layers"][1:]:
                dense["inbound_nodes"] = [[["x", 0, 0, {}]]]
            file.attrs["model_config"] = json.dumps(config)
            file.attrs["keras_version"] = "2.2.4"
            file.attrs["training_config"] = json.dumps({**usual, **saved})
            state = file.create_group("optimizer_weights")
            state.attrs["weight_names"] = ["iterations"]
            state["iterations"] = 10
        return saving_api.load_model(path)

    @parameterized.parameters(
        [entry("Adam", lr=0.5, decay=0.0, amsgrad=False)],
        [entry("Nadam", lr=0.5, schedule_decay=0.004)],
        [entry("Custom>RMSprop", learning_rate=0.5, jit_compile=False)],
    )
    def test_optimizer(self, saved):
        optimizer = self.load(optimizer_config=saved).optimizer
        self.assertAllClose(optimizer.learning_rate, 0.5)
        self.assertAllClose(optimizer.iterations, 0)
        self.assertTrue(optimizer.built)

    def test_schedule_goes_on(self):
        halving = {"decay_steps": 10, "decay_rate": 0.5}
        rate = entry("ExponentialDecay", initial_learning_rate=1.0, **halving)
        model = self.load(optimizer_config=entry("SGD", learning_rate=rate))
        self.assertAllClose(model.optimizer.learning_rate, 0.5)

    def test_loss_and_metrics(self):
        wrapped = [
            entry("MeanMetricWrapper", name="mae", fn="mean_absolute_error"),
            entry("MeanMetricWrapper", name="acc", fn="binary_accuracy"),
        ]
        loss = entry("MeanSquaredError", reduction="auto", name="mse")
        model = self.load(loss=loss, metrics=[wrapped])
        logs = model.test_on_batch(X, Y, return_dict=True)
        self.assertEqual(logs, {"loss": 4, "mae": 2, "acc": 0})

    def test_metrics_apply_to_every_output(self):
        model = self.load(outputs=2, metrics=["mean_absolute_error"])
        logs = model.test_on_batch(X, [Y, Y + 1], return_dict=True)
        self.assertEqual(logs["y0_mean_absolute_error"], 2)
        self.assertEqual(logs["y1_mean_absolute_error"], 1)

    @parameterized.parameters(
        {"loss": "mine"},
        {"metrics": ["mine"]},
        {"optimizer_config": entry("mine")},
    )
    def test_unknown_object_leaves_the_model_uncompiled(self, **saved):
        with self.assertWarnsRegex(UserWarning, "(?s)not compiled.*mine"):
            model = self.load(**saved)
        self.assertFalse(model.compiled)
        self.assertAllClose(model(X), 2 * X)
