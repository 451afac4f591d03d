"""torch's RNN ops on packed input, which needs the lengths on the host."""

from torch.nn.utils import rnn as packing

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent.cpu import CpuKernel
from keras.src.backend.torch.recurrent.cudnn import Cudnn
from keras.src.backend.torch.recurrent.cudnn import OtherGpuKernel
from keras.src.backend.torch.recurrent.cudnn import in_one_buffer

_NO_MASK = cudnn.input_blocker("mask", "There is no padding to skip.", "")


class _Packed(native.Native):
    """Only autotuning picks these."""

    @property
    def tuning_key(self) -> str:
        return "packed"

    def unsupported(self, spec: Spec) -> list[Blocker]:
        return super().unsupported(spec) if spec.masked else [_NO_MASK]

    def is_worthwhile(self, spec: Spec) -> bool:
        return False

    def run_padded(
        self, call: RNNCall, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        packed = packing.pack_padded_sequence(
            call.inputs, lengths.cpu(), batch_first=True, enforce_sorted=False
        )
        data, *states = native.call_op(
            call,
            [packed.data, packed.batch_sizes],
            [state[None, packed.sorted_indices] for state in call.states],
            in_one_buffer(native.weights_of(call)),
        )
        outputs, _ = packing.pad_packed_sequence(
            packed._replace(data=data), batch_first=True
        )
        return outputs, [state[0, packed.unsorted_indices] for state in states]


class PackedCudnn(_Packed, Cudnn):
    name = "packed_cudnn"


class PackedOtherGpuKernel(_Packed, OtherGpuKernel):
    name = "packed_other_gpu_kernel"


class PackedCpuKernel(_Packed, CpuKernel):
    name = "packed_cpu_kernel"
