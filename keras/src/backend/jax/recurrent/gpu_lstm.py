"""An LSTM that is the kernel if it is compiled for the GPU, and else a scan."""

import functools
from typing import Any
from typing import NamedTuple

import jax
from jax import numpy as jnp
from jax.sharding import PartitionSpec

from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import loop
from keras.src.backend.jax.recurrent import lstm_kernel
from keras.src.backend.jax.recurrent import shortcut

_VMAP = cudnn.Blocker(
    "input",
    "transform",
    "The call is under jax.vmap, for which cuDNN has no rule.",
    "Fold the mapped axis into the batch.",
)


class GpuLSTM(NamedTuple):
    """Takes `[x, h, c, weights]` and the rows' lengths. Gives `[y, h, c]`.

    `h` and `c` have one entry for each direction.
    """

    spec: Spec
    runtime: Runtime
    output_count: int = 3

    @classmethod
    def for_call(cls, call: Spec, runtime: Runtime) -> "GpuLSTM":
        """The kernel computes the same for any call, but tells its layers."""
        spec = Spec(
            "lstm",
            "float32",
            activation=jnp.tanh,
            recurrent_activation=jax.nn.sigmoid,
            return_sequences=True,
            zero_output_for_mask=True,
            label=call.label,
            requires_cudnn=call.requires_cudnn,
            records=call.records,
        )
        return cls(spec, runtime)

    def pack(self, calls: list[RNNCall]) -> Tensor:
        """The weights of all directions in the one buffer that it reads."""
        parts = [w for c in calls for w in (c.kernel, c.recurrent_kernel)]
        # The kernel adds two biases, and Keras has one.
        parts += [b for c in calls for b in (c.bias, jnp.zeros_like(c.bias))]
        return jnp.concatenate([self._swap_gates(w).T.ravel() for w in parts])

    def _swap_gates(self, weight: Tensor) -> Tensor:
        """Turns Keras's order of the gates into the kernel's, or back."""
        if self.runtime == "cudnn":
            return weight
        write, keep, new, show = jnp.split(weight, 4, -1)
        return jnp.concatenate([write, keep, show, new], -1)

    def run(self, operands: list[Tensor], lengths: Tensor) -> list[Tensor]:
        """Splits the rows between devices, which JAX cannot do for a kernel."""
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
            self.spec.fall_back(blocker)
        elif is_forward:
            self.spec.ran(self.runtime)
        return blocker is None

    def _blocker(self, site: shortcut.Site) -> cudnn.Blocker | None:
        if site.is_mapped:
            return _VMAP
        if list(site.platforms) != [devices.kernel_platform()]:
            return limits.device_blocker(", ".join(site.platforms))
        # `jax.export` refuses the kernel, unless its caller turns that off.
        if site.is_exported and not self.spec.requires_cudnn:
            return limits.export_blocker("jax.export")
        return None

    def reference(self, operands: Any, fixed: Tensor) -> list[Tensor]:
        x, h, c, flat = operands
        directions, units = len(h), h.shape[-1]
        rows = flat.reshape(-1, 4 * units)
        heights = [x.shape[-1], units] * directions + [1, 1] * directions
        weights = []
        for height in heights:
            block, rows = rows[:height], rows[height:]
            weights.append(self._swap_gates(block.reshape(-1, height).T))
        mask = jnp.arange(x.shape[1]) < fixed[:, None]
        outputs, states = [], []
        for d in range(directions):
            bias = weights[2 * (directions + d)][0]
            tensors = [x, *weights[2 * d : 2 * d + 2], bias, h[d], c[d]]
            call = RNNCall(self.spec._replace(go_backwards=d == 1))
            _, y, final = loop.scan(call.with_operands(mask, tensors))
            outputs.append(jnp.flip(y, 1) if d == 1 else y)
            states.append(final)
        return [jnp.concatenate(outputs, 2), *map(jnp.stack, zip(*states))]

    def forward(self, operands: Any, fixed: Any, saves: bool) -> list[Tensor]:
        outputs, saved = lstm_kernel.forward(*operands, fixed)
        return outputs + saved * saves

    def backward(
        self, operands: Any, fixed: Any, results: Any, cotangents: Any
    ) -> list[Tensor]:
        return lstm_kernel.backward([*operands, fixed], results[3:], cotangents)
