"""A loop of ordinary torch ops, which any tracer or transform can follow."""

from typing import Any

import torch

from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.torch.recurrent.pieces import InPieces

_NATIVE = {"tanh": torch.tanh, "sigmoid": torch.sigmoid, "relu": torch.relu}


def activation_name(activation: Any) -> str:
    """Its name if it is one of `keras.activations`, and `""` if not."""
    module = getattr(activation, "__module__", None)
    is_keras = module == "keras.src.activations.activations"
    return getattr(activation, "__name__", "") if is_keras else ""


def _native(activation: Any) -> Any:
    """torch's own function, which spares each step Keras's checks."""
    return _NATIVE.get(activation_name(activation), activation)


class Loop(InPieces):
    name, description = "loop", "a loop that makes no layer call"

    def run_whole(self, call: RNNCall) -> RNNResult:
        call = call._replace(
            activation=_native(call.activation),
            recurrent_activation=_native(call.recurrent_activation),
        )
        cell = CellMath(call, torch.chunk, torch.cat)
        inputs, states, valid = call.inputs.transpose(0, 1), call.states, None
        if call.mask is not None:
            # Its layout becomes that of the inputs' gradient.
            valid = call.mask.T.contiguous()[..., None]
            inputs = torch.where(valid, inputs, 0)
        if call.go_backwards:
            inputs = inputs.flip(0)
            valid = None if valid is None else valid.flip(0)

        outputs = []
        # Indexing each step instead would make the backward pass quadratic.
        for t, projected in enumerate(cell.project(inputs).unbind(0)):
            new = cell.step(projected, states)
            if valid is not None:
                is_valid, pairs = valid[t], zip(new, states)
                new = [torch.where(is_valid, *pair) for pair in pairs]
            states = new
            if call.return_sequences:
                outputs.append(states[0])

        last = states[0]
        sequence = torch.stack(outputs) if outputs else None
        if valid is not None:
            shown = valid
            if not call.zero_output_for_mask:
                # ONNX cannot sum booleans.
                shown = valid.to(torch.int64).cumsum(0) > 0
            last = torch.where(shown[-1], last, 0)
            if sequence is not None:
                sequence = torch.where(shown, sequence, 0)
        if sequence is None:
            return last, last[:, None], states
        return last, sequence.transpose(0, 1), states
