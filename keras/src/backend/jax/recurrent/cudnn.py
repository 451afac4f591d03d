"""The LSTM kernels of `jax.experimental.rnn`: cuDNN's, and MIOpen's."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
from jax import numpy as jnp

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.masking import MaskOps
from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.rnn_call import BothResults
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import internals
from keras.src.backend.jax.recurrent import shortcut
from keras.src.backend.jax.recurrent.gpu_lstm import GpuLSTM


def version_blockers() -> list[Blocker]:
    """Why this version of JAX cannot run its kernel. Ask only with a GPU."""
    internals.kernel()
    if not internals.api.blockers and devices.kernel_platform() != "cpu":
        _try_kernel()
    return internals.api.blockers


@functools.cache
def _try_kernel() -> None:
    # Another thread is outside the caller's traces and settings.
    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(_lower_both_passes)
        internals.api.works("its LSTM kernel", trial.result)


def _lower_both_passes() -> None:
    """Goes through every private name, short of compiling anything."""
    lstm = GpuLSTM.for_call(Spec("lstm", "float32"), "cudnn")

    def loss(operands: list[Tensor], lengths: Tensor) -> Tensor:
        return shortcut.run(lstm, operands, lengths)[0].sum()

    shapes = [(1, 1, 1), (1, 1, 1), (1, 1, 1), (16,)]
    operands = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    lengths = jax.ShapeDtypeStruct((1,), "int32")
    traced = jax.jit(jax.grad(loss)).trace(operands, lengths)
    traced.lower(lowering_platforms=(devices.kernel_platform(),))


def precision_blockers() -> list[Blocker]:
    precision = jax.config.jax_default_matmul_precision
    if precision not in ("default", "bfloat16", "F64_F64_F64"):
        return []
    message = (
        f"jax_default_matmul_precision is {precision!r}, and cuDNN multiplies "
        "only in float32 or TF32."
    )
    fix = "Leave it unset, or use 'tensorfloat32' or 'float32'."
    return [Blocker("environment", "precision", message, fix)]


def _read_steps(first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
    table = jnp.concatenate([first[:, None], steps], axis=1)
    return jax.vmap(lambda row, picks: row[picks])(table, index)


_MASK_OPS = MaskOps(jnp, _read_steps, starts_from_state=True)


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (RuntimeError, TypeError, ValueError)
    is_bidirectional = True

    def accepts(self, spec: Spec) -> bool:
        return not spec.blockers

    def is_worthwhile(self, spec: Spec) -> bool:
        return limits.pays_on_jax(spec)

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_bias().with_tensors()
        if call.mask is not None:
            return run_masked(_MASK_OPS, call, self._run_padded)
        if call.spec.go_backwards:
            call = call._replace(inputs=jnp.flip(call.inputs, 1))
        y, states = self._run_directions([call])
        last, keeps = states[0], call.spec.return_sequences
        return last, y if keeps else last[:, None], states

    def run_both(self, forward: RNNCall, backward: RNNCall) -> BothResults:
        calls = [x.with_bias().with_tensors() for x in (forward, backward)]
        y, states = self._run_directions(calls)
        if not forward.spec.return_sequences:
            y = jnp.concatenate(states[::2], 1)
        return y, states

    def _run_padded(
        self, call: RNNCall, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        return self._run_directions([call], lengths)

    def _run_directions(
        self, calls: list[RNNCall], lengths: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the whole sequence, and each direction's two states."""
        x, spec = calls[0].inputs, calls[0].spec
        if lengths is None:
            lengths = jnp.full(len(x), x.shape[1], "int32")
        lstm = GpuLSTM.for_call(spec, self.runtime)
        flat = lstm.pack(calls)
        states = map(jnp.stack, zip(*(call.states for call in calls)))
        is_open = isinstance(flat, jax.core.Tracer) and not spec.requires_cudnn
        if is_open and self.runtime == "cudnn":
            # Which of the two runs is only known when the trace is compiled.
            spec.ran("cudnn_or_loop")
        y, h, c = lstm.run([x, *states, flat], lengths)
        return y, [state[d] for d in range(len(calls)) for state in (h, c)]


class Miopen(Cudnn):
    name, description, runtime = "miopen", "MIOpen", "fused"
    is_bidirectional = False

    def accepts(self, spec: Spec) -> bool:
        return [blocker.code for blocker in spec.blockers] == ["amd_gpu"]
