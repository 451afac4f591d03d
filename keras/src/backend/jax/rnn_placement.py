from typing import Any

import jax
from jax.experimental import rnn as jax_rnn
from jax.sharding import PartitionSpec

from keras.src.backend.common.placement import BY_DEVICE
from keras.src.backend.common.placement import current_placement
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.jax import rnn_primitives
from keras.src.distribution.distribution_lib import distribution


def lstm(*operands: Tensor, **sizes: Any) -> Any:
    """`jax.experimental.rnn.lstm`, for any device, transform or sharding."""
    placement = current_placement()
    if placement is None:
        return jax_rnn.lstm(*operands, **sizes)
    if not placement.required:
        # The primitive reports its choice when it is run or lowered.
        placement.ran(BY_DEVICE)
    precision = jax.config.jax_default_matmul_precision
    options = rnn_primitives.Options(placement, precision)

    def run(*operands: Tensor) -> Any:
        operands = _varying_alike(operands)
        return tuple(
            rnn_primitives.forward_p.bind(*operands, options=options)[:3]
        )

    return _for_each_shard(run, operands[0].shape[0])(*operands)


def _varying_alike(operands: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """In a `shard_map`, this is what sums a shared weight's gradients."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return operands
    axes = [
        jax.typeof(operand).manual_axis_type.varying for operand in operands
    ]
    every = frozenset().union(*axes)
    return tuple(
        jax.lax.pcast(operand, tuple(sorted(every - own)), to="varying")
        for operand, own in zip(operands, axes)
    )


def _for_each_shard(run: Any, batch_size: int) -> Any:
    """The kernel has no sharding rule, so each device would get every row."""
    strategy = distribution()
    if strategy is None or jax.sharding.get_abstract_mesh().manual_axes:
        return run
    mesh, axis = strategy.device_mesh.backend_mesh, strategy.batch_dim_name
    if axis not in mesh.shape or batch_size % mesh.shape[axis]:
        return run
    rows, states = PartitionSpec(axis), PartitionSpec(None, axis)
    return jax.shard_map(
        run,
        mesh=mesh,
        in_specs=(rows, states, states, PartitionSpec(), rows),
        out_specs=(rows, states, states),
        check_vma=False,
    )
