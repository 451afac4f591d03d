"""The LSTM kernels of `jax.experimental.rnn`: cuDNN's, and MIOpen's."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
from jax import numpy as jnp

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.masking import MaskOps
from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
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
    lstm = GpuLSTM(Outcome(), "cudnn")

    def loss(operands: list[Tensor], lengths: Tensor) -> Tensor:
        return shortcut.run(lstm, operands, lengths)[0].sum()

    shapes = [(1, 1, 1), (1, 1, 1), (1, 1, 1), (16,)]
    operands = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    lengths = jax.ShapeDtypeStruct((1,), "int32")
    traced = jax.jit(jax.grad(loss)).trace(operands, lengths)
    traced.lower(lowering_platforms=(devices.kernel_platform(),))


def _precision_blockers() -> list[Blocker]:
    precision = jax.config.jax_default_matmul_precision
    if precision not in ("default", "bfloat16", "F64_F64_F64"):
        return []
    message = (
        f"jax_default_matmul_precision is {precision!r}, and cuDNN multiplies "
        "only in float32 or TF32."
    )
    fix = "Leave it unset, or use 'tensorfloat32' or 'float32'."
    return [cudnn.environment_blocker("precision", message, fix)]


def _kernel_blockers(spec: Spec) -> list[Blocker]:
    blockers = limits.of_jax(spec)
    if spec.cell_type == "lstm":
        blockers += _precision_blockers()
    if spec.masked and devices.is_rocm():
        shape, limit = (spec.batch, spec.steps), "JAX gives MIOpen none"
        blockers.append(cudnn.mask_blocker(shape, limit))
    return blockers


def _read_steps(first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
    table = jnp.concatenate([first[:, None], steps], axis=1)
    return jax.vmap(lambda row, picks: row[picks])(table, index)


_MASK_OPS = MaskOps(jnp, _read_steps, starts_from_state=True)


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (RuntimeError, TypeError, ValueError)
    is_bidirectional = True

    def unsupported(self, spec: Spec) -> list[Blocker]:
        return [*spec.vetoes, *_kernel_blockers(spec)]

    def is_worthwhile(self, spec: Spec) -> bool:
        return limits.pays_on_jax(spec)

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_bias().with_tensors()
        if call.mask is not None:
            return run_masked(_MASK_OPS, call, self._run_padded)
        if call.go_backwards:
            call = call._replace(inputs=jnp.flip(call.inputs, 1))
        return self._run_directions([call])[0]

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> Sequence[RNNResult]:
        calls = [x.with_bias().with_tensors() for x in (forward, backward)]
        return self._run_directions(calls)

    def _run_padded(
        self, call: RNNCall, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        return self._run_directions([call], lengths)[0][1:]

    def _run_directions(
        self, calls: list[RNNCall], lengths: Tensor | None = None
    ) -> list[RNNResult]:
        x, outcome = calls[0].inputs, calls[0].outcome
        if lengths is None:
            lengths = jnp.full(len(x), x.shape[1], "int32")
        lstm = GpuLSTM(outcome, self.runtime)
        flat = lstm.pack(calls)
        states = map(jnp.stack, zip(*(call.states for call in calls)))
        is_open = isinstance(flat, jax.core.Tracer) and not outcome.required
        if is_open and self.runtime == "cudnn":
            # Which of the two runs is only known when the trace is compiled.
            outcome.ran("cudnn_or_loop")
        y, h, c = lstm.run([x, *states, flat], lengths)
        keeps = calls[0].return_sequences
        return [
            (h[d], outputs if keeps else h[d][:, None], [h[d], c[d]])
            for d, outputs in enumerate(jnp.split(y, len(calls), 2))
        ]


class Miopen(Cudnn):
    name, description, runtime = "miopen", "MIOpen", "fused"
    is_bidirectional = False

    def accepts(self, spec: Spec) -> bool:
        is_ruled_out = any(b.kind == "config" for b in spec.vetoes)
        return devices.is_rocm() and not (
            is_ruled_out or _kernel_blockers(spec)
        )
