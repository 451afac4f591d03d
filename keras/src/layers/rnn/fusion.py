"""Runs both directions of a `Bidirectional` in one kernel call."""

from typing import Any

from keras.src import backend
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.rnn_call import Tensor
from keras.src.layers.rnn import autotune
from keras.src.layers.rnn import cudnn_rules
from keras.src.layers.rnn import dispatch
from keras.src.layers.rnn import fallback_policy
from keras.src.layers.rnn.cudnn_rules import Layer
from keras.src.layers.rnn.gru import GRU
from keras.src.layers.rnn.lstm import LSTM

# The fused call goes around these methods of the two layers.
_BYPASSED = ("__call__", "call", "inner_loop", "get_initial_state")


def fuse(
    owner: Layer, fused_call: Any, inputs: Tensor, states: Any, training: bool
) -> Any:
    """Returns the output, or `None` if the directions must run one by one."""
    layers = (owner.forward_layer, owner.backward_layer)
    if layers[0].go_backwards or not all(_is_plain(owner, x) for x in layers):
        return None
    dtype = owner.compute_dtype
    if dtype != canonicalize_dtype(dtype):
        # Keras's ops would compute in 32 bits, and the fused call in 64.
        return None
    inputs = backend.ops.convert_to_tensor(inputs, dtype)
    if states is not None:
        states = [backend.ops.convert_to_tensor(s, dtype) for s in states]

    blockers = cudnn_rules.shape_blockers(layers[0], inputs, states or [], None)
    for layer in layers:
        blockers += cudnn_rules.find_blockers(layer, inputs, None, False)
    if any(blocker.kind != "environment" for blocker in blockers):
        # Each direction reports these for itself.
        return None
    codes = {blocker.code for blocker in blockers}
    if codes and not cudnn_rules.get_kernel().runs_despite(codes, inputs):
        return None
    if autotune.is_active():
        call = dispatch.make_call(layers[0], inputs, [], None, training)
        choice = autotune.choose(layers[0], call, codes, True, training)
        if choice and not choice.is_kernel:
            return None
    try:
        with dispatch.kernel_call(owner, layers, is_cudnn=not blockers):
            return fused_call(inputs, states)
    except NotImplementedError as error:
        if error.__cause__:
            fallback_policy.warn_of_failure(owner, error.__cause__)
    return None


def _is_plain(owner: Layer, layer: Layer) -> bool:
    """Whether calling `layer` would do no more than the fused call does."""
    base = LSTM if isinstance(layer, LSTM) else GRU
    return (
        layer.activity_regularizer is None
        and layer.compute_dtype == owner.compute_dtype
        and not cudnn_rules.overridden(layer, base, _BYPASSED)
        and not cudnn_rules.overridden(
            layer.cell, layer._cell_class, ["get_initial_state"]
        )
    )
