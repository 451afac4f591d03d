from typing import Any

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.config import backend


def environment_blockers(rnn_module: Any) -> list[Blocker]:
    """Says why a backend has no cuDNN, even if it gives no reason itself."""
    explain = getattr(rnn_module, "cudnn_environment_blockers", None)
    return (explain and explain()) or [cudnn.no_kernel_blocker(backend())]


class CudnnKernel:
    """Lets a backend from outside Keras state its kernel's limits, and run it.

    Such a backend may set `rnn.cudnn_kernel` to an instance of a subclass. The
    base class needs only `cudnn_ok`, `lstm` and `gru` in `rnn_module`.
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
        return environment_blockers(self.rnn)

    def layer_blockers(self, cell_type: str, dtype: str) -> list[Blocker]:
        return []

    def input_blockers(self, inputs: Tensor, mask: Tensor) -> list[Blocker]:
        runs_backend = type(self).run is CudnnKernel.run
        # The kernel in a backend's table takes any mask.
        if runs_backend and hasattr(self.rnn, "table"):
            return []
        return cudnn.mask_blockers(mask)

    def is_exporting(self, inputs: Tensor) -> bool:
        return get_export_format() is not None

    def warn_once(self, record: Any, message: str) -> None:
        record.warn_once(message)

    def runs_despite(self, codes: set[str], inputs: Tensor) -> bool:
        """Whether to call `run` although these codes keep cuDNN from it."""
        return True

    def run(self, call: RNNCall) -> RNNResult:
        """Runs the call, or raises `NotImplementedError` to decline it.

        If the kernel failed, raise that error `from` the kernel's own.
        """
        return call.run(self.rnn)

    def run_loop(self, call: RNNCall) -> RNNResult | None:
        """Runs a faster loop than the generic one, if there is one."""
        return None
