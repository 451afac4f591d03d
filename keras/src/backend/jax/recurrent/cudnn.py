"""The LSTM kernels of `jax.experimental.rnn`: cuDNN's, and MIOpen's."""

import functools
import importlib
from collections.abc import Sequence

import jax
from jax import numpy as jnp

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.masking import Masking
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.jax.recurrent import devices


@functools.cache
def version_blockers() -> list[Blocker]:
    """The kernel is called through names that JAX is free to change."""
    try:
        importlib.import_module("keras.src.backend.jax.recurrent.gpu_lstm")
    except (AttributeError, ImportError) as error:
        message = f"JAX {jax.__version__} lacks what the kernel needs: {error}."
        fix = "Install JAX 0.10."
        return [cudnn.environment_blocker("no_kernel", message, fix)]
    return []


def _precision_blockers() -> list[Blocker]:
    precision = jax.config.jax_default_matmul_precision
    if precision not in ("default", "bfloat16"):
        return []
    message = (
        f"jax_default_matmul_precision is {precision!r}; cuDNN's is higher."
    )
    fix = "Leave it unset, or use 'tensorfloat32' or 'float32'."
    return [cudnn.environment_blocker("precision", message, fix)]


def _kernel_blockers(spec: Spec) -> list[Blocker]:
    blockers = limits.of_jax(spec)
    if spec.cell_type == "lstm":
        blockers += _precision_blockers()
    if spec.masked and devices.is_rocm():
        shape, limit = (spec.batch, spec.steps), "JAX gives MIOpen none"
        blockers.append(cudnn.mask_blocker(shape, limit, "Drop the mask."))
    return blockers


class JaxMasking(Masking):
    framework = jnp
    starts_from_state = True

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        table = jnp.concatenate([first[:, None], steps], axis=1)
        return jax.vmap(lambda row, picks: row[picks])(table, index)


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (RuntimeError, TypeError, ValueError)
    is_bidirectional = True

    def unsupported(self, spec: Spec) -> list[Blocker]:
        return [*spec.vetoes, *_kernel_blockers(spec)]

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_bias().with_tensors()
        if call.mask is not None:
            return JaxMasking().run(call, self._run_padded)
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
        from keras.src.backend.jax.recurrent.gpu_lstm import GpuLSTM

        x, outcome = calls[0].inputs, calls[0].outcome
        if lengths is None:
            lengths = jnp.full(len(x), x.shape[1], "int32")
        parts = [w for c in calls for w in (c.kernel, c.recurrent_kernel)]
        parts += [b for c in calls for b in (c.bias, jnp.zeros_like(c.bias))]
        flat = jnp.concatenate([self._reorder(w).T.ravel() for w in parts])
        states = map(jnp.stack, zip(*(call.states for call in calls)))
        is_open = isinstance(flat, jax.core.Tracer) and not outcome.required
        if is_open and self.runtime == "cudnn":
            # The choice is reported when the trace is lowered.
            outcome.ran("cudnn_or_loop")
        lstm = GpuLSTM(outcome, self.runtime)
        y, h, c = lstm.run([x, *states, flat], lengths)
        keeps = calls[0].return_sequences
        return [
            (h[d], outputs if keeps else h[d][:, None], [h[d], c[d]])
            for d, outputs in enumerate(jnp.split(y, len(calls), 2))
        ]

    def _reorder(self, weight: Tensor) -> Tensor:
        return weight


class Miopen(Cudnn):
    name, description, runtime = "miopen", "MIOpen", "fused"
    is_bidirectional = False

    def unsupported(self, spec: Spec) -> list[Blocker]:
        if not devices.is_rocm():
            return [cudnn.no_gpu_blocker("ROCm")]
        return [
            *version_blockers(),
            *_kernel_blockers(spec),
            *[b for b in spec.vetoes if b.kind == "config"],
        ]

    def _reorder(self, weight: Tensor) -> Tensor:
        write, keep, new, show = jnp.split(weight, 4, -1)
        return jnp.concatenate([write, keep, show, new], -1)
