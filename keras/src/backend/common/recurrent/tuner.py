from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from keras.src.backend.common.recurrent.rnn_call import RNNCall

Run = Callable[[RNNCall], Any]


class Tuner:
    """What autotuning needs from a backend."""

    # What a failing implementation raises.
    errors: tuple[type[Exception], ...] = (RuntimeError, TypeError, ValueError)
    # The loop that everything is checked against.
    reference = "loop"

    def may_tune(self, call: RNNCall) -> bool:
        """False in deterministic mode, and where a timing would not apply."""
        raise NotImplementedError

    def device(self, call: RNNCall) -> str:
        """Where the call runs, by a name that `keras.device` takes."""
        raise NotImplementedError

    def isolated(self, function: Callable[[], Any]) -> Any:
        """Calls `function` outside the caller's traces, tapes and scopes."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    def prepare(
        self, run: Run, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        """Returns a function that runs `call` to its end.

        That gives the outputs and states, and in training their gradients.
        """
        raise NotImplementedError
