import jax
from jax import numpy as jnp

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.masking_kernel import MaskingKernel
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor


def is_rocm() -> bool:
    return "rocm" in jax.devices()[0].client.platform_version.lower()


def kernel_platform() -> str:
    """The platform of JAX's default devices, by the name lowering uses."""
    return _platform_of(jax.devices()[0])


def _platform_of(device: jax.Device) -> str:
    if device.platform != "gpu":
        return device.platform
    return "rocm" if is_rocm() else "cuda"


def eager_device_blocker(*arrays: Tensor) -> Blocker | None:
    # JAX's own rules for committed arrays and `default_device` place this sum.
    probe = jnp.add(*(array[(slice(1),) * array.ndim] for array in arrays))
    if isinstance(probe, jax.core.Tracer):
        return None
    device = next(iter(probe.devices()))
    if _platform_of(device) == kernel_platform():
        return None
    return cudnn.device_blocker(device)


def _has_symbolic_shape(inputs: Tensor) -> bool:
    return any(jax.export.is_symbolic_dim(size) for size in inputs.shape)


def _precision_blockers() -> list[Blocker]:
    precision = jax.config.jax_default_matmul_precision
    if precision not in ("default", "bfloat16"):
        return []
    message = (
        f"jax_default_matmul_precision is {precision!r}; cuDNN's is higher."
    )
    fix = "Leave it unset, or use 'tensorfloat32' or 'float32'."
    return [cudnn.environment_blocker("precision", message, fix)]


def _to_miopen_order(weight: Tensor) -> Tensor:
    i, f, candidate, o = jnp.split(weight, 4, axis=-1)
    return jnp.concatenate([i, f, o, candidate], axis=-1)


class JaxCudnnKernel(MaskingKernel):
    input_conditions = ("is on the GPU", "is not under vmap or export")
    starts_from_state = True
    framework = jnp

    def machine_blockers(self) -> list[Blocker]:
        if not self.rnn._is_gpu_available():
            message = f"JAX sees no GPU (devices: {jax.default_backend()})."
            fix = "Install jax[cuda12] on a machine with an NVIDIA GPU."
            return [cudnn.environment_blocker("no_gpu", message, fix)]
        return [cudnn.foreign_gpu_blocker("JAX", True)] if is_rocm() else []

    def layer_blockers(self, cell_type: str, dtype: str) -> list[Blocker]:
        if cell_type == "lstm":
            return (
                cudnn.dtype_blockers(dtype, ("float32",))
                + _precision_blockers()
            )
        message = "JAX has a cuDNN kernel for LSTM, but none for GRU."
        fix = "Use LSTM, or the tensorflow or torch backend."
        return [cudnn.environment_blocker("no_kernel", message, fix)]

    def input_blockers(self, inputs: Tensor, mask: Tensor) -> list[Blocker]:
        blockers = []
        if mask is not None and is_rocm():
            limit, fix = "JAX gives MIOpen none", "Drop the mask."
            blockers.append(cudnn.mask_blocker(mask.shape, limit, fix))
        if _has_symbolic_shape(inputs):
            message = f"JAX is tracing with the symbolic shape {inputs.shape}."
            fix = "Trace with a concrete shape."
            blockers.append(cudnn.input_blocker("tracing", message, fix))
        if format := get_export_format():
            blockers.append(cudnn.export_blocker(format))
        if (
            not isinstance(inputs, jax.core.Tracer)
            and self.rnn._is_gpu_available()
        ):
            blockers += filter(None, [eager_device_blocker(inputs, inputs)])
        return blockers

    def is_exporting(self, inputs: Tensor) -> bool:
        return _has_symbolic_shape(inputs) or super().is_exporting(inputs)

    def runs_despite(self, codes: set[str], inputs: Tensor) -> bool:
        return codes == {"amd_gpu"}

    def run_padded(self, call: RNNCall, lengths: Tensor | None) -> RNNResult:
        if is_rocm():
            call = call._replace(
                kernel=_to_miopen_order(call.kernel),
                recurrent_kernel=_to_miopen_order(call.recurrent_kernel),
                bias=_to_miopen_order(call.bias),
            )
        return call.run(self.rnn, lengths=lengths)

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        table = jnp.concatenate([first[:, None], steps], axis=1)
        return jax.vmap(lambda row, picks: row[picks])(table, index)

    def run_loop(self, call: RNNCall) -> RNNResult | None:
        has_scan = call.cell_type == "gru" and call.reset_after
        drops = call.input_dropout or call.recurrent_dropout
        if has_scan and call.mask is None and not (call.unroll or drops):
            return call.with_tensors().run(self.rnn)
        return None
