"""The JAX backend's implementations, and what it knows of a call."""

import jax
import numpy as np

from keras.src import backend
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent.cudnn import Cudnn
from keras.src.backend.jax.recurrent.cudnn import Miopen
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
        if inputs is None:
            return Context("gpu" if has_gpu else jax.default_backend(), has_gpu)
        device: str | None = None
        if not has_gpu:
            device = jax.default_backend()
        elif not isinstance(inputs, jax.core.Tracer):
            platform = devices.platform_of(inputs)
            device = (
                "gpu" if platform == devices.kernel_platform() else platform
            )
        is_symbolic = None in map(static_size, inputs.shape)
        # Symbols for sizes mean an export, or else shape inference.
        export = get_export_format() or ("jax.export" if is_symbolic else None)
        share = _share(inputs, mask) if device == "cpu" else None
        return Context(
            device, has_gpu, is_symbolic, export=export, valid_share=share
        )


def _share(inputs: Tensor, mask: Tensor | None) -> float | None:
    if isinstance(inputs, jax.core.Tracer) or isinstance(mask, jax.core.Tracer):
        return None
    if mask is None:
        return 1.0
    if not mask.is_fully_addressable:
        return None
    return np.count_nonzero(mask) / max(1, mask.size)
