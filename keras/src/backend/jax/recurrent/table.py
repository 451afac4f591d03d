"""The JAX backend's implementations, and what it knows of a call."""

import jax

from keras.src import backend
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.spec import static_size
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import internals
from keras.src.backend.jax.recurrent.cudnn import Cudnn
from keras.src.backend.jax.recurrent.cudnn import Miopen
from keras.src.backend.jax.recurrent.cudnn import version_blockers
from keras.src.backend.jax.recurrent.loop import HoistedScan
from keras.src.backend.jax.recurrent.loop import Scan
from keras.src.backend.jax.recurrent.loop import UnrolledScan
from keras.src.backend.jax.recurrent.skip_padding import SkipPadding
from keras.src.backend.jax.recurrent.tuner import JaxTuner


class JaxTable(Table):
    implementations = (
        Cudnn(),
        Miopen(),
        SkipPadding(),
        HoistedScan(),
        Scan(),
        UnrolledScan(),
    )
    tuner = JaxTuner()

    def locate(self, spec: Spec, inputs: Tensor, mask: Tensor) -> Spec:
        has_gpu = backend.rnn._is_gpu_available()
        device: str | None = "gpu" if has_gpu else jax.default_backend()
        if inputs is None:
            # `fit` and `predict` compile their steps.
            return spec._replace(device=device, has_gpu=has_gpu, is_staged=True)
        if has_gpu and isinstance(inputs, jax.core.Tracer):
            device = None
        elif has_gpu:
            platform = devices.platform_of(inputs)
            device = (
                "gpu" if platform == devices.kernel_platform() else platform
            )
        is_symbolic = None in map(static_size, inputs.shape)
        # Symbols for sizes mean an export, or else shape inference.
        export = get_export_format() or ("jax.export" if is_symbolic else None)
        is_staged = devices.is_staged(inputs)
        is_traced = any(isinstance(x, jax.core.Tracer) for x in (inputs, mask))
        return spec._replace(
            device=device,
            has_gpu=has_gpu,
            tracing=is_symbolic,
            export=export,
            is_staged=is_staged,
            has_values=not (is_staged or is_traced),
        )

    def input_blockers(self, spec: Spec) -> list[Blocker]:
        blockers = limits.of_jax(spec)
        # JAX gives MIOpen no lengths.
        has_no_lengths = spec.masked and devices.is_rocm()
        return [*blockers, cudnn.MASK] if has_no_lengths else blockers

    def private_api_blockers(self) -> list[Blocker]:
        if backend.rnn._is_gpu_available():
            return version_blockers()
        return internals.api.blockers
