"""The JAX backend's implementations, and what it knows of a call."""

import jax

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.select import Table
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

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        has_gpu = backend.rnn._is_gpu_available()
        machine = Context(
            "gpu" if has_gpu else jax.default_backend(),
            has_gpu,
            compute_capability=devices.compute_capability(),
            # `fit` and `predict` compile their steps.
            is_staged=True,
        )
        if inputs is None:
            return machine
        device = machine.device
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
        return machine._replace(
            device=device,
            tracing=is_symbolic,
            export=export,
            is_staged=is_staged,
            has_values=not (is_staged or is_traced),
        )

    def private_api_blockers(self) -> list[Blocker]:
        if backend.rnn._is_gpu_available():
            return version_blockers()
        return internals.api.blockers
