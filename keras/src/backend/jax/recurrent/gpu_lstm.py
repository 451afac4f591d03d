"""An LSTM that is the kernel if it is lowered for the GPU, or else a scan."""

import functools
from typing import Any
from typing import NamedTuple

import jax
from jax.experimental.rnn import lstm_ref
from jax.experimental.rnn import unpack_lstm_weights
from jax.sharding import PartitionSpec

from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.jax import lstm_kernel
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import shortcut

_VMAP = cudnn.input_blocker(
    "transform",
    "The call is under jax.vmap, for which cuDNN has no rule.",
    "Fold the mapped axis into the batch.",
)


class GpuLSTM(NamedTuple):
    """Takes `[x, h, c, weights]` and the lengths. Gives `[y, h, c]`."""

    outcome: Outcome
    runtime: Runtime
    output_count: int = 3

    def run(self, operands: list[Tensor], lengths: Tensor) -> list[Tensor]:
        """The kernel has no sharding rule: each device would get every row."""
        from keras.src.distribution.distribution_lib import distribution

        run, strategy = functools.partial(shortcut.run, self), distribution()
        if (
            strategy
            and hasattr(jax, "shard_map")
            and not devices.in_shard_map()
        ):
            mesh = strategy.device_mesh.backend_mesh
            axis = strategy.batch_dim_name
            if axis in mesh.shape and len(lengths) % mesh.shape[axis] == 0:
                rows, states = PartitionSpec(axis), PartitionSpec(None, axis)
                run = jax.shard_map(
                    run,
                    mesh=mesh,
                    in_specs=([rows, states, states, PartitionSpec()], rows),
                    out_specs=[rows, states, states],
                    check_vma=False,
                )
        return run(operands, lengths)

    def applies(self, site: shortcut.Site, is_forward: bool) -> bool:
        blocker = self._blocker(site)
        if is_forward and blocker:
            self.outcome.fall_back(blocker)
        elif is_forward:
            self.outcome.ran(self.runtime)
        return blocker is None

    def _blocker(self, site: shortcut.Site) -> cudnn.Blocker | None:
        if site.is_mapped:
            return _VMAP
        if list(site.platforms) != [devices.kernel_platform()]:
            return cudnn.device_blocker(", ".join(site.platforms))
        # `jax.export` refuses the kernel, unless its caller turns that off.
        if site.is_exported and not self.outcome.required:
            return cudnn.export_blocker("jax.export")
        return None

    def reference(self, operands: Any, fixed: Tensor) -> list[Tensor]:
        x, h, c, flat = operands
        sizes, is_bidirectional = (x.shape[-1], h.shape[-1], 1), len(h) == 2
        weights = unpack_lstm_weights(flat, *sizes, is_bidirectional)
        options = (*sizes, 0.0, is_bidirectional)
        return list(lstm_ref(x, h, c, *weights, fixed, *options))

    def forward(self, operands: Any, fixed: Any, saves: bool) -> list[Tensor]:
        outputs, saved = lstm_kernel.forward(*operands, fixed)
        return outputs + saved * saves

    def backward(
        self, operands: Any, fixed: Any, results: Any, cotangents: Any
    ) -> list[Tensor]:
        return lstm_kernel.backward([*operands, fixed], results[3:], cotangents)
