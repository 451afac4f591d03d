from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor

Implementation = Callable[[RNNCall], RNNResult]


class Tuner:
    """What autotuning needs from a backend."""

    # What a failing implementation raises.
    errors: tuple[type[Exception], ...] = (RuntimeError, TypeError, ValueError)

    def kernels(self, masked: bool) -> dict[str, Implementation]:
        """The ways to run the native kernel, the usual one first."""
        raise NotImplementedError

    def loops(self) -> dict[str, Implementation]:
        """The ways to loop. Everything is checked against the first."""
        raise NotImplementedError

    def may_tune(self, call: RNNCall) -> bool:
        """False in deterministic mode, and where a timing would not apply."""
        raise NotImplementedError

    def device(self, inputs: Tensor) -> str:
        """Where the call runs, by a name that `keras.device` takes."""
        raise NotImplementedError

    def isolated(self, function: Callable[[], Any]) -> Any:
        """Calls `function` outside the caller's traces, tapes and scopes."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    def prepare(
        self, implementation: Implementation, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        """Returns a function that runs `call` to its end.

        That gives the outputs and states, and in training their gradients.
        """
        raise NotImplementedError
