"""A call that is like the last one skips steps, but misses no change."""

import copy
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import activations
from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src.backend import config
from keras.src.backend.common import StatelessScope
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.layers.rnn.glue import describe
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("float32")


def make(name, **options):
    layer = getattr(layers, name.removeprefix("Bi"))(2, **options)
    return layers.Bidirectional(layer) if name.startswith("Bi") else layer


def set_attribute(name, value):
    return lambda test, layer: setattr(layer.cell, name, value)


def patch(owner, name, value):
    def change(test, layer):
        target = owner(layer)
        test.enterContext(mock.patch.object(target, name, value(target)))

    return change


def spy_on(name):
    def make_spy(target):
        method = getattr(target, name)
        return lambda *args, **kwargs: method(*args, **kwargs)

    return make_spy


def add_hook(test, layer):
    layer.cell.register_forward_hook(lambda *_: None)


def change_class(test, layer):
    members = {"call": spy_on("call")(type(layer.cell))}
    layer.cell.__class__ = type("Mine", (type(layer.cell),), members)


def disable_cudnn(test, layer):
    test.addCleanup(setattr, torch.backends.cudnn, "enabled", True)
    torch.backends.cudnn.enabled = False


def refuse(name):
    return patch(lambda _: backend.rnn, name, lambda _: lambda *a, **k: False)


def enter_forward_mode(test, layer):
    test.enterContext(torch.autograd.forward_ad.dual_level())


CHANGES = {
    "activation": set_attribute("activation", activations.relu),
    "regularizer": set_attribute("activity_regularizer", ops.sum),
    "unroll": lambda test, layer: setattr(layer, "unroll", True),
    "hook": add_hook,
    "class": change_class,
    "own_method": patch(lambda x: x.cell, "call", spy_on("call")),
    "class_method": patch(lambda x: type(x.cell), "call", spy_on("call")),
    "switch": disable_cudnn,
    "config": refuse("is_config_cudnn_compatible"),
    "machine": refuse("is_cudnn_available"),
    "transform": enter_forward_mode,
}


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class SimulatedRepeatTest(GPUTestCase):
    def setUp(self):
        super().setUp()
        self.x = ops.convert_to_tensor(X)
        spy = mock.patch.object(describe, "make_spec", wraps=describe.make_spec)
        self.make_spec = self.enterContext(spy)

    def called_once(self, layer):
        layer.build(X.shape)
        layer(self.x)
        self.make_spec.reset_mock()
        return layer

    @parameterized.product(
        name=("LSTM", "GRU", "BiLSTM", "BiGRU"),
        return_sequences=(False, True),
        return_state=(False, True),
    )
    def test_any_size_and_state_is_like_the_last_call(self, name, **options):
        layer = self.called_once(make(name, **options))
        twin, x = twin_on_loop(layer, X.shape), self.x[:2, :3]
        count = (1 + ("LSTM" in name)) * (1 + ("Bi" in name))
        states = [x[:, 0, i : i + 2] for i in range(count)]
        for given in ({}, {"initial_state": states}):
            actual = layer(x, **given)
            self.make_spec.assert_not_called()
            self.assertAllSame(actual, twin(x, **given))
            self.make_spec.reset_mock()
        self.assertEqual(self.kernel.forward, 3)

    @parameterized.parameters("LSTM", "BiLSTM")
    def test_modes_may_take_turns(self, name):
        layer = make(name, dropout=0.5 * (name == "LSTM"))
        for turn in range(3):
            self.make_spec.reset_mock()
            for mode in (False, True):
                with torch.set_grad_enabled(mode):
                    y = layer(self.x, training=mode)
                self.assertEqual(y.requires_grad, mode)
        self.make_spec.assert_not_called()

    def test_a_stateful_layer_carries_on(self):
        layer = self.called_once(make("LSTM", stateful=True))
        twin = twin_on_loop(layer, X.shape)
        twin.reset_state()
        expected = [twin(self.x) for _ in range(3)]
        self.assertAllSame([layer(self.x), layer(self.x)], expected[1:])
        self.make_spec.assert_not_called()

    @parameterized.product(name=("LSTM", "BiLSTM"), change=list(CHANGES))
    def test_a_change_is_noticed(self, name, change):
        layer = self.called_once(make(name, use_cudnn=True))
        layer(self.x)
        self.make_spec.assert_not_called()
        CHANGES[change](self, getattr(layer, "backward_layer", layer))
        self.assertRaises(CudnnUnavailableError, layer, self.x)

    @parameterized.parameters("LSTM", "BiLSTM")
    def test_a_blocked_call_is_noticed(self, name):
        layer = self.called_once(make(name, use_cudnn=True))
        self.assertRaises(CudnnUnavailableError, layer, self.x[:0])
        one_row = [ops.ones((1, 2))] * (4 if "Bi" in name else 2)
        with self.assertRaises(CudnnUnavailableError):
            layer(self.x, initial_state=one_row)

    def test_weights_are_read_anew(self):
        layer = self.called_once(make("GRU"))
        zeros = [(w, ops.zeros(w.shape)) for w in layer.weights]
        with StatelessScope(zeros):
            self.assertAllClose(layer(self.x), np.zeros((3, 2)))
        layer.set_weights([value for _, value in zeros])
        self.assertAllClose(layer(self.x), np.zeros((3, 2)))
        self.make_spec.assert_not_called()

    @parameterized.product(name=("GRU", "BiGRU"), on_cell=(False, True))
    def test_an_initial_state_of_the_users_is_used(self, name, on_cell):
        layer = self.called_once(make(name))
        twin = twin_on_loop(layer, X.shape)
        for each in (layer, twin):
            each = getattr(each, "backward_layer", each)
            owner = each.cell if on_cell else each
            owner.get_initial_state = lambda batch_size: [ops.ones((3, 2))]
        for _ in range(2):
            self.assertAllSame(layer(self.x), twin(self.x))

    def test_dropout_is_drawn_as_on_the_loop(self):
        layer = make("LSTM", dropout=0.5, seed=0)
        twin = twin_on_loop(layer, X.shape)
        modes = (False, False, True, True, True)
        expected = [twin(self.x, training=mode) for mode in modes]
        self.assertAllSame([layer(self.x, training=m) for m in modes], expected)
        self.assertEqual(self.make_spec.call_count, 2)

    def test_a_copy_keeps_nothing(self):
        layer = self.called_once(make("LSTM"))
        layer._last_call = copy.deepcopy(layer._last_call)
        layer(self.x)
        self.make_spec.assert_called_once()


@pytest.mark.gpu
class RealRepeatTest(SimulatedRepeatTest):
    simulated = False
