from typing import Any

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.config import backend


class CudnnKernel:
    """The limits of a backend's RNN kernel, and the way to run it.

    A backend with no `rnn.table` may expose a subclass as `rnn.cudnn_kernel`.
    This class needs only `cudnn_ok`, `lstm` and `gru` in `rnn_module`.
    """

    # What `input_blockers` asks of a call, in words, for reports.
    input_conditions: tuple[str, ...] = ("has no mask",)

    def __init__(self, rnn_module: Any) -> None:
        self.rnn = rnn_module

    def machine_blockers(self) -> list[Blocker]:
        from keras.src import activations as act

        cudnn_ok = getattr(self.rnn, "cudnn_ok", None)
        if cudnn_ok and cudnn_ok(act.tanh, act.sigmoid, False, True):
            return []
        reasons: Any = getattr(self.rnn, "cudnn_environment_blockers", list)
        return reasons() or [cudnn.no_kernel_blocker(backend())]

    def layer_blockers(self, cell_type: str, dtype: str) -> list[Blocker]:
        return []

    def input_blockers(self, inputs: Tensor, mask: Tensor) -> list[Blocker]:
        is_own = type(self).run is CudnnKernel.run
        if mask is None or (is_own and hasattr(self.rnn, "table")):
            return []
        return [cudnn.mask_blocker(mask.shape)]

    def is_exporting(self, inputs: Tensor) -> bool:
        return get_export_format() is not None

    def warn_once(self, record: Any, message: str) -> None:
        record.warn_once(message)

    def runs_despite(self, codes: set[str], inputs: Tensor) -> bool:
        """Whether `run` has another native kernel for a call so blocked."""
        return True

    def run(self, call: RNNCall) -> RNNResult:
        """Raises `NotImplementedError`, with a cause if the kernel failed."""
        return call.run(self.rnn)

    def run_loop(self, call: RNNCall) -> RNNResult | None:
        """Runs a faster loop than the generic one, if there is one."""
        return None
