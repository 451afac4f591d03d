"""Where JAX runs a call. Platforms have the names that lowering uses."""

import functools
from typing import Any

import jax

from keras.src.backend.common.recurrent.spec import Tensor


@functools.cache
def is_rocm() -> bool:
    return "rocm" in jax.devices()[0].client.platform_version.lower()


def kernel_platform() -> str:
    """The platform of the default devices, which are the GPUs if any."""
    return _name(jax.default_backend())


def platform_of(*arrays: Tensor) -> str:
    """Where an eager op on these arrays runs."""
    for array in arrays:
        if getattr(array, "committed", False):
            return _name(next(iter(array.devices())))
    return _name(jax.config.jax_default_device or jax.default_backend())


def _name(device: Any) -> str:
    platform = getattr(device, "platform", device)
    if platform != "gpu":
        return platform
    return "rocm" if is_rocm() else "cuda"


def in_shard_map() -> bool:
    get_mesh = getattr(jax.sharding, "get_abstract_mesh", lambda: None)
    return bool(getattr(get_mesh(), "manual_axes", ()))


def is_staged(inputs: Tensor) -> bool:
    """Whether JAX is recording a program, as under `jit`, not running ops."""
    if isinstance(inputs, jax.core.Tracer):
        # An eager `grad` traces too, but its tracers have values.
        if getattr(inputs, "to_concrete_value", lambda: None)() is None:
            return True
    # Under `jit`, inputs can be constants, but a new array cannot.
    return isinstance(jax.lax.iota("int32", 0), jax.core.Tracer)
