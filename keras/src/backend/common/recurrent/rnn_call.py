from collections.abc import Callable
from typing import Any
from typing import NamedTuple

from keras.src import backend
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.problem import CellType
from keras.src.backend.common.recurrent.problem import Tensor

# `(last_output, outputs, states)`, as returned by `backend.rnn.rnn`.
RNNResult = tuple[Tensor, Tensor, list[Tensor]]


def standardize_mask(mask: Any) -> Tensor | None:
    """Returns the mask as booleans of shape `(batch, steps)`."""
    if mask is None:
        return None
    mask = backend.ops.convert_to_tensor(mask, "bool")
    return mask[..., 0] if len(mask.shape) == 3 and mask.shape[2] == 1 else mask


class RNNCall(NamedTuple):
    """Everything that an implementation needs to run one cell over time."""

    cell_type: CellType
    inputs: Tensor
    states: list[Tensor]
    mask: Tensor | None
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None
    activation: Callable[[Tensor], Tensor]
    recurrent_activation: Callable[[Tensor], Tensor]
    reset_after: bool
    return_sequences: bool
    go_backwards: bool
    unroll: bool
    zero_output_for_mask: bool
    dtype: str
    # One dropout mask for each gate. Only a loop can apply these.
    input_dropout: list[Tensor] | None = None
    recurrent_dropout: list[Tensor] | None = None
    # If false, the result may leave out every final state but the first.
    reads_states: bool = True
    outcome: Outcome = Outcome()
    # As in `Spec`.
    stock_calls_backend: bool = True

    def with_tensors(self) -> "RNNCall":
        """Reads the variables, and gives all operands the compute dtype."""

        def convert(value: Any) -> Tensor:
            return backend.ops.convert_to_tensor(value, self.dtype)

        return self._replace(
            states=[convert(state) for state in self.states],
            kernel=convert(self.kernel),
            recurrent_kernel=convert(self.recurrent_kernel),
            bias=None if self.bias is None else convert(self.bias),
        )

    def with_bias(self) -> "RNNCall":
        """Supplies zeros for a missing bias, which every kernel wants."""
        if self.bias is not None:
            return self
        width = self.kernel.shape[1]
        has_two = self.cell_type == "gru" and self.reset_after
        shape = (2, width) if has_two else (width,)
        return self._replace(bias=backend.ops.numpy.zeros(shape, self.dtype))

    def operands(self) -> list[Tensor]:
        """The tensors that have gradients."""
        weights = [self.kernel, self.recurrent_kernel, self.bias]
        return [self.inputs, *weights, *self.states]

    def with_operands(self, mask: Tensor, operands: Any) -> "RNNCall":
        inputs, kernel, recurrent_kernel, bias, *states = operands
        return self._replace(
            inputs=inputs,
            states=states,
            mask=mask,
            kernel=kernel,
            recurrent_kernel=recurrent_kernel,
            bias=bias,
        )

    def settings(self) -> Any:
        """Returns the call without its tensors, for use as a cache key."""
        nothing: Any = None
        return self.with_operands(None, [None] * 4)._replace(
            states=nothing,
            input_dropout=None,
            recurrent_dropout=None,
            outcome=Outcome(),
        )

    def run(self, rnn_module: Any, **options: Any) -> RNNResult:
        """Passes this call to the `lstm` or `gru` of a backend's module."""
        if self.cell_type == "gru":
            options["reset_after"] = self.reset_after
        for name in ("kernel", "recurrent_kernel", "bias", "activation"):
            options[name] = getattr(self, name)
        return getattr(rnn_module, self.cell_type)(
            self.inputs,
            *self.states,
            self.mask,
            recurrent_activation=self.recurrent_activation,
            return_sequences=self.return_sequences,
            go_backwards=self.go_backwards,
            unroll=self.unroll,
            **options,
        )
