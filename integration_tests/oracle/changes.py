"""What users and their tools do to a built layer.

Each takes the layer, the outcome and an exit stack, and may return another
layer to call instead.
"""

import copy
import pickle
from unittest import mock

import numpy as np

import keras

if keras.backend.backend() == "torch":
    import torch


def _cell(layer):
    cell = getattr(layer, "backward_layer", layer).cell
    return cell.cells[-1] if hasattr(cell, "cells") else cell


def _halved(results):
    return keras.tree.map_structure(lambda tensor: tensor / 2, results)


def _count(outcome):
    outcome.values["calls"] = outcome.values.get("calls", 0) + 1


def forward_hook(layer, outcome, stack):
    def hook(cell, arguments, results):
        _count(outcome)
        return _halved(results)

    _cell(layer).register_forward_hook(hook)


def forward_pre_hook(layer, outcome, stack):
    _cell(layer).register_forward_pre_hook(lambda _, inputs: _halved(inputs))


def backward_hook(layer, outcome, stack):
    _cell(layer).register_full_backward_hook(lambda *_: _count(outcome))


def global_hook(layer, outcome, stack):
    register = torch.nn.modules.module.register_module_forward_hook
    stack.enter_context(register(lambda *_: _count(outcome)))


def gradient_hook(layer, outcome, stack):
    def hook(gradient):
        _count(outcome)
        return gradient.clamp(-0.1, 0.1)

    _cell(layer).recurrent_kernel.value.register_hook(hook)


def activity_regularizer(layer, outcome, stack):
    _cell(layer).activity_regularizer = keras.regularizers.L2(0.1)


def patched_class(layer, outcome, stack):
    kind = type(_cell(layer))
    original = kind.call

    def call(self, inputs, states, training=False):
        return _halved(original(self, inputs, states, training))

    stack.enter_context(mock.patch.object(kind, "call", call))


def patched_instance(layer, outcome, stack):
    original = _cell(layer).call
    _cell(layer).call = lambda *a, **k: _halved(original(*a, **k))


def subclassed(layer, outcome, stack):
    class Halving(type(_cell(layer))):
        def call(self, inputs, states, training=False):
            return _halved(super().call(inputs, states, training))

    _cell(layer).__class__ = Halving


def other_activation(layer, outcome, stack):
    _cell(layer).activation = lambda x: keras.ops.tanh(x) / 2


def parametrised(layer, outcome, stack):
    """Swaps the class for one with a property, as torch's parametrize does."""
    cell = _cell(layer)
    raw = cell.recurrent_kernel
    members = {"recurrent_kernel": property(lambda _: keras.ops.sin(3 * raw))}
    cell.__class__ = type("Parametrised", (type(cell),), members)


def pruned(layer, outcome, stack):
    """Sets the weight anew before each call, as torch's prune does."""
    raw = _cell(layer).recurrent_kernel.value

    def prune(cell, _):
        vars(cell)["recurrent_kernel"] = raw * (raw.abs() > raw.abs().median())

    _cell(layer).register_forward_pre_hook(prune)


def quantised(layer, outcome, stack):
    """A tensor subclass that supplies its own product, as torchao's do."""

    class Quantised(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                if function is torch.matmul:
                    args = args[0], (args[1] * 16).round() / 16
                return function(*args, **(kwargs or {}))

    weight = _cell(layer).kernel.value.detach()
    vars(_cell(layer))["kernel"] = weight.as_subclass(Quantised)


def frozen(layer, outcome, stack):
    _cell(layer).recurrent_kernel.trainable = False


def _after_a_call(layer):
    """Calls the layer, so that anything it caches is there to be copied."""
    batch, steps, features = layer.get_build_config()["input_shape"]
    layer(np.ones((batch, steps, features), "float32"))
    return layer


def pickled(layer, outcome, stack):
    return pickle.loads(pickle.dumps(_after_a_call(layer)))


def deep_copied(layer, outcome, stack):
    return copy.deepcopy(_after_a_call(layer))


def _set_gate_bias(layer, gate, value):
    cell = _cell(layer)
    bias = cell.bias.numpy().copy()
    bias[..., gate * cell.units : (gate + 1) * cell.units] = value
    cell.bias.assign(bias)


def first_gate_open(layer, outcome, stack):
    """An LSTM's input gate."""
    _set_gate_bias(layer, 0, 1e38)


def first_gate_shut(layer, outcome, stack):
    """A GRU's update gate."""
    _set_gate_bias(layer, 0, -1e38)


def second_gate_shut(layer, outcome, stack):
    """An LSTM's forget gate."""
    _set_gate_bias(layer, 1, -1e38)
