import torch

from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_cell_math import CellMath


def run_loop(call: RNNCall) -> RNNResult:
    """Runs any LSTM or GRU call step by step, without calling its cell."""
    call = call.with_tensors()
    cell = CellMath(call, torch.chunk, torch.cat)
    inputs, states, valid = call.inputs.transpose(0, 1), call.states, None
    if call.mask is not None:
        valid = call.mask.transpose(0, 1)[..., None]
        inputs = torch.where(valid, inputs, 0)
    if call.go_backwards:
        inputs = inputs.flip(0)
        valid = None if valid is None else valid.flip(0)

    outputs = []
    # Indexing each step instead would make the backward pass quadratic.
    for t, projected in enumerate(cell.project(inputs).unbind(0)):
        new_states = cell.step(projected, states)
        if valid is not None:
            is_valid, pairs = valid[t], zip(new_states, states)
            new_states = [torch.where(is_valid, new, old) for new, old in pairs]
        states = new_states
        if call.return_sequences:
            outputs.append(states[0])

    last = states[0]
    sequence = torch.stack(outputs) if outputs else None
    if valid is not None:
        shown = valid if call.zero_output_for_mask else valid.cumsum(0) > 0
        last = torch.where(shown[-1], last, 0)
        if sequence is not None:
            sequence = torch.where(shown, sequence, 0)
    if sequence is None:
        return last, last[:, None], states
    return last, sequence.transpose(0, 1), states
