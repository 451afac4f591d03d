from typing import Any
from typing import NamedTuple

from keras.src import backend
from keras.src.backend.common.recurrent.spec import STATE_COUNTS
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor

# `(last_output, outputs, states)`, as returned by `backend.rnn.rnn`.
RNNResult = tuple[Tensor, Tensor, list[Tensor]]
# The outputs of two directions side by side, at every step or only the last
# that each ran. Then the forward states, and the backward ones.
BothResults = tuple[Tensor, list[Tensor]]


def standardize_mask(mask: Any) -> Tensor | None:
    """Returns the mask as booleans of shape `(batch, steps)`."""
    if mask is None:
        return None
    mask = backend.ops.convert_to_tensor(mask, "bool")
    return mask[..., 0] if len(mask.shape) == 3 and mask.shape[2] == 1 else mask


class RNNCall(NamedTuple):
    """The tensors that an implementation needs to run one cell over time."""

    spec: Spec
    inputs: Tensor = None
    kernel: Tensor = None
    recurrent_kernel: Tensor = None
    bias: Tensor | None = None
    # None at all stands for zeros, which `with_tensors` makes.
    states: Any = ()
    mask: Tensor | None = None
    # One dropout mask for each gate. Only a loop can apply these.
    input_dropout: list[Tensor] | None = None
    recurrent_dropout: list[Tensor] | None = None

    @property
    def weights(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self.kernel, self.recurrent_kernel, self.bias

    def with_spec(self, **changes: Any) -> "RNNCall":
        return self._replace(spec=self.spec._replace(**changes))

    def with_tensors(self) -> "RNNCall":
        """Reads the variables, and gives all operands the compute dtype."""
        convert, dtype = backend.ops.convert_to_tensor, self.spec.dtype
        return self._replace(
            states=[convert(x, dtype) for x in self.states] or self._zeros(),
            kernel=convert(self.kernel, dtype),
            recurrent_kernel=convert(self.recurrent_kernel, dtype),
            bias=None if self.bias is None else convert(self.bias, dtype),
        )

    def _zeros(self) -> list[Tensor]:
        shape = (backend.ops.shape(self.inputs)[0], self.spec.units)
        zeros = backend.ops.numpy.zeros(shape, self.spec.dtype)
        return [zeros] * STATE_COUNTS[self.spec.cell_type]

    def with_bias(self) -> "RNNCall":
        """Supplies zeros for a missing bias, which every kernel wants."""
        if self.bias is not None:
            return self
        spec, width = self.spec, self.kernel.shape[1]
        has_two = spec.cell_type == "gru" and spec.reset_after
        shape = (2, width) if has_two else (width,)
        return self._replace(bias=backend.ops.numpy.zeros(shape, spec.dtype))

    def operands(self) -> list[Tensor]:
        """The tensors that have gradients."""
        return [self.inputs, *self.weights, *self.states]

    def with_operands(self, mask: Tensor, operands: Any) -> "RNNCall":
        inputs, kernel, recurrent_kernel, bias, *states = operands
        weights = (kernel, recurrent_kernel, bias)
        dropout = (self.input_dropout, self.recurrent_dropout)
        return RNNCall(self.spec, inputs, *weights, states, mask, *dropout)

    def settings(self) -> Any:
        """Returns the call without its tensors, for use as a cache key."""
        return RNNCall(self.spec.computation())
