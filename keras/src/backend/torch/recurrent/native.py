"""torch's own RNN ops, behind which are cuDNN, MIOpen, oneDNN and C++ loops."""

from collections.abc import Sequence

import torch

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.masking import Masking
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.torch.recurrent.loop import activation_name
from keras.src.backend.torch.recurrent.pieces import InPieces

_DROPOUT = Blocker(
    "config", "recurrent_dropout", "The op has no dropout inside.", "Use none."
)


def equation_blockers(spec: Spec) -> list[Blocker]:
    """Where the cell is not the one that the ops compute."""
    blockers = cudnn.config_blockers(
        "tanh" if _is_relu_rnn(spec) else spec.activation,
        spec.recurrent_activation or "sigmoid",
        spec.unroll,
        reset_after=spec.reset_after,
    )
    return [*blockers, _DROPOUT] if spec.drops_inside else blockers


def call_blockers(spec: Spec) -> list[Blocker]:
    blockers = limits.of_torch(spec)
    if spec.masked and _is_relu_rnn(spec):
        shape, limit = (spec.batch, spec.steps), "relu may overflow on padding"
        blockers.append(cudnn.mask_blocker(shape, limit))
    return blockers


def _is_relu_rnn(x: Spec | RNNCall) -> bool:
    return x.cell_type == "simple" and activation_name(x.activation) == "relu"


def weights_of(call: RNNCall) -> list[Tensor]:
    """Two matrices and two biases, transposed and with torch's gate order."""
    weights = call.with_bias().operands()[1:4]
    if call.cell_type == "gru":
        gates = [weight.chunk(3, -1) for weight in weights]
        weights = [torch.cat([r, z, n], -1) for z, r, n in gates]
        return [weights[0].T, weights[1].T, *weights[2]]
    matrices = [_transposed(weight) for weight in weights[:2]]
    return [*matrices, weights[2], torch.zeros_like(weights[2])]


def _transposed(weight: Tensor) -> Tensor:
    if weight.requires_grad and torch.is_grad_enabled():
        # Free, and makes the gradient contiguous, as the weight is.
        weight = weight.flatten().view_as(weight)
    return weight.T


def call_op(
    call: RNNCall,
    inputs: Sequence[Tensor],
    states: Sequence[Tensor],
    weights: list[Tensor],
) -> list[Tensor]:
    """Takes time-major steps, or packed data and its sizes."""
    name: str = call.cell_type
    if name == "simple":
        name = "rnn_relu" if _is_relu_rnn(call) else "rnn_tanh"
    # Biases, one layer, no dropout, training mode, directions, time-major.
    flags = [True, 1, 0.0, torch.is_grad_enabled(), len(weights) > 4, False]
    flags = flags[: 7 - len(inputs)]
    states = [state.contiguous() for state in states]
    hidden = states if name == "lstm" else states[0]
    return list(getattr(torch._VF, name)(*inputs, hidden, weights, *flags))


class _Masking(Masking):
    framework = torch

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        # Time-major in memory, as the kernels read and write it.
        table = torch.cat([first[None], steps.transpose(0, 1)]).flatten(0, 1)
        rows = torch.arange(len(index), device=index.device)
        flat_index = (index.T * len(index) + rows).flatten()
        picked = table.index_select(0, flat_index)
        return picked.unflatten(0, (-1, len(index))).transpose(0, 1)


class Native(InPieces):
    runtime: Runtime = "fused"
    errors = (RuntimeError, TypeError, ValueError)

    @property
    def tuning_key(self) -> str:
        return "dense"

    def run_dense(self, call: RNNCall, steps: Tensor) -> list[Tensor]:
        """Time-major outputs, and then states with an axis for directions."""
        raise NotImplementedError

    def run_whole(self, call: RNNCall) -> RNNResult:
        if call.mask is not None:
            return _Masking().run(call, self.run_padded)
        steps = call.inputs.transpose(0, 1)
        steps = steps.flip(0) if call.go_backwards else steps
        outputs, *states = self.run_dense(call, steps)
        return result_of(call, outputs, [state[0] for state in states])

    def run_padded(
        self, call: RNNCall, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        outputs = self.run_dense(call, call.inputs.transpose(0, 1))[0]
        rows = torch.arange(len(lengths), device=lengths.device)
        states = [outputs[lengths - 1, rows]]
        if call.cell_type == "lstm" and call.reads_states:
            states.append(_carry_after(call, outputs, lengths))
        return outputs.transpose(0, 1), states


def result_of(
    call: RNNCall, outputs: Tensor, states: list[Tensor]
) -> RNNResult:
    # Copies, because a caller may detach or change these in place.
    states = [state.clone() for state in states]
    if not call.return_sequences:
        return states[0], states[0][:, None], states
    outputs = outputs.clone() if outputs.requires_grad else outputs
    return states[0], outputs.transpose(0, 1), states


def _carry_after(call: RNNCall, outputs: Tensor, lengths: Tensor) -> Tensor:
    """Each row's carry at its last step, which the op only gives at the end.

    The outputs fix every gate, and the carry is then a weighted sum of what
    each step wrote. Packed input would need the lengths on the host.
    """
    (h, c), width = call.states, 3 * outputs.shape[2]
    before = torch.cat([h[None], outputs[:-1]])
    gates = call.inputs.transpose(0, 1) @ call.kernel[:, :width]
    gates = gates + before @ call.recurrent_kernel[:, :width]
    if call.bias is not None:
        gates = gates + call.bias[:width]
    wide = torch.promote_types(gates.dtype, torch.float32)
    write, keep, new = gates.to(wide).chunk(3, 2)
    steps = torch.arange(len(outputs), device=outputs.device)
    valid = (steps[:, None] < lengths)[..., None]
    written = torch.where(valid, write.sigmoid() * new.tanh(), 0)
    log_kept = torch.where(valid, torch.nn.functional.logsigmoid(keep), 0)
    # What is left at the end of whatever the carry held before each step.
    left = log_kept.flip(0).cumsum(0).flip(0).exp()
    total = c * left[0] + (written[:-1] * left[1:]).sum(0) + written[-1]
    return total.to(outputs.dtype)
