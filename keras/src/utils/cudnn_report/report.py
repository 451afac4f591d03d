"""The report that users hold: it prints itself, and serves as a gate."""

import warnings
from collections.abc import Callable
from typing import Any

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.utils.cudnn_convert import advice as converter_advice
from keras.src.utils.cudnn_report import outline
from keras.src.utils.cudnn_report import verdict
from keras.src.utils.cudnn_report import views
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu
from keras.src.utils.cudnn_report.outline import join
from keras.src.utils.cudnn_report.verdict import Findings
from keras.src.utils.cudnn_report.verdict import LayerReport
from keras.src.utils.cudnn_report.views import printable


class CudnnReport(Findings):
    """The result of `keras.utils.explain_cudnn()`."""

    def __init__(self, root: Part, machine: NvidiaGpu) -> None:
        super().__init__(root, machine)
        if any(
            _argument_blockers(entry) or entry.layer_type.startswith("CuDNN")
            for entry in self.recurrent_layers
        ):
            self.how_to_convert = converter_advice.next_step(root)

    def raise_if_incompatible(self, strict: bool = False) -> None:
        """Raises if the arguments of any `LSTM` or `GRU` rule out cuDNN.

        An `RNN` of their cells counts too. The verdict is the same on every
        machine. A layer with `use_cudnn=False` has opted out, and passes. If
        some part could not be examined, this warns, or raises if it has found
        no recurrent layer at all. A `Lambda` layer only gets a warning, and
        only with `strict`.

        Args:
            strict: Whether to raise unless every part was examined, and every
                recurrent layer would reach cuDNN on an NVIDIA GPU with the
                report's backend, in both `fit` and `predict`. A layer that
                passes over cuDNN for something faster does not fail.
        """
        name = printable(self.name)
        if strict:
            subject = (
                f"'{name}' may not run wholly on cuDNN with {self.backend}"
            )
            advice = "Without strict, only LSTM and GRU arguments are checked."
            found = [
                (entry.path, blocker)
                for entry in self.recurrent_layers
                for blocker in _strict_blockers(entry)
            ]
        else:
            subject = f"'{name}' has layers that cannot use cuDNN"
            advice = (
                "To exempt a layer from this check, make it an LSTM or GRU "
                "with use_cudnn=False."
            )
            found = [
                (entry.path, blocker)
                for entry in self.layers + self.cell_layers
                for blocker in _argument_blockers(entry)
            ]
        if strict or not self.recurrent_layers:
            found += [(entry.path, entry.reason) for entry in self.not_examined]
        if not self.recurrent_layers:
            subject = f"'{name}' could not be examined"
            advice = "It may hold recurrent layers, so the check fails."
        if found:
            blockers = [_at(path, blocker) for path, blocker in found]
            raise cudnn.blocked_error(subject, blockers, advice)
        if self.not_examined:
            names = join(self.short_name(e.path) for e in self.not_examined)
            message = f"Not examined, and may hold recurrent layers: {names}."
            warnings.warn(printable(message), stacklevel=2)
        if strict and self.lambdas:
            names = join(map(self.short_name, self.lambdas))
            message = (
                f"The function of a Lambda was not examined: {names}. If it "
                "calls a recurrent layer, check that layer by itself."
            )
            warnings.warn(printable(message), stacklevel=2)

    def summary(
        self,
        line_length: int | None = None,
        print_fn: Callable[[str], Any] | None = None,
    ) -> None:
        """Prints the report, to where `model.summary()` would print."""
        # This module must stay importable without the rest of Keras.
        from keras.src.utils import io_utils

        if print_fn or not io_utils.is_interactive_logging_enabled():
            text = views.to_text(outline.of(self), line_length)
            (print_fn or io_utils.print_msg)(text)
        else:
            views.show(outline.of(self), line_length)

    def __rich__(self) -> Any:
        return views.render(outline.of(self))

    def __repr__(self) -> str:
        return views.to_text(outline.of(self))

    def _repr_html_(self) -> str:
        return views.to_html(outline.of(self))


def _argument_blockers(entry: LayerReport) -> list[Blocker]:
    # An `RNN` has no `use_cudnn`. Giving it a custom cell is how it opts out.
    has_own_cell = entry.use_cudnn is None and "cell" in entry.costs
    if entry.use_cudnn is False or has_own_cell:
        return []
    found = filter(verdict.stops_every_backend, entry.blockers)
    return [blocker for blocker in found if blocker.code != "layer_type"]


def _strict_blockers(entry: LayerReport) -> list[Blocker]:
    opted_out = [verdict.OPTED_OUT] if entry.use_cudnn is False else []
    return opted_out + list(filter(verdict.stops_any_gpu, entry.blockers))


def _at(path: str, blocker: Blocker) -> Blocker:
    message = printable(f"{path}: {blocker.message}")
    return blocker._replace(message=message)
