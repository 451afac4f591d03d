"""Runs a GPU kernel on packed input, so that it skips the padding.

Packing waits for the lengths to reach the host. Whether it pays depends on the
GPU, so only autotuning picks it.
"""

from torch.nn.utils import rnn as packing

from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import cudnn
from keras.src.backend.torch.recurrent import flat_weights
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent import second_order


class Packed(Implementation):
    """Takes the masked calls that `kernel` takes."""

    tuning_key = "packed"
    errors = native.ERRORS

    def __init__(self, kernel: Implementation) -> None:
        self.kernel, self.name = kernel, f"packed_{kernel.name}"
        self.description, self.runtime = kernel.description, kernel.runtime

    def accepts(self, spec: Spec) -> bool:
        return spec.masked and self.kernel.accepts(spec)

    def is_worthwhile(self, spec: Spec) -> bool:
        return False

    def run(self, call: RNNCall) -> RNNResult:
        return chunks.run(_run_whole, call, cudnn.chunk_steps)


def _run_whole(call: RNNCall) -> RNNResult:
    result = run_masked(native.MASK_OPS, call, _run_padded)
    return second_order.attach([call], [result])[0]


def _run_padded(call: RNNCall, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    packed = packing.pack_padded_sequence(
        call.inputs, lengths.cpu(), batch_first=True, enforce_sorted=False
    )
    data, *states = native.call_op(
        call,
        [packed.data, packed.batch_sizes],
        [state[None, packed.sorted_indices] for state in call.states],
        flat_weights.for_cudnn([call]),
    )
    outputs, _ = packing.pad_packed_sequence(
        packed._replace(data=data), batch_first=True
    )
    return outputs, [state[0, packed.unsorted_indices] for state in states]
