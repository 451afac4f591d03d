"""Every name that the fast paths use and that JAX is free to change."""

import functools
import types

import jax

from keras.src.backend.common.recurrent.private_api import PrivateApi

api = PrivateApi(f"JAX {jax.__version__}", "Install a JAX from 0.5 to 0.12.")

Primitive = api.find("jax.extend.core.Primitive")
ShapedArray = api.find("jax.core.ShapedArray")
Zero = api.find("jax.interpreters.ad.Zero")
instantiate_zeros = api.find("jax.interpreters.ad.instantiate_zeros")
is_undefined_primal = api.find("jax.interpreters.ad.is_undefined_primal")
lower_fun = api.find("jax.interpreters.mlir.lower_fun")
primitive_batchers = api.find("jax.interpreters.batching.primitive_batchers")
primitive_jvps = api.find("jax.interpreters.ad.primitive_jvps")
primitive_transposes = api.find("jax.interpreters.ad.primitive_transposes")
register_lowering = api.find("jax.interpreters.mlir.register_lowering")
# `jax.typeof` is the public name, which older versions lack.
typeof = getattr(jax, "typeof", None) or api.find("jax.core.get_aval")


def has_old_lowering() -> bool:
    """Whether JAX leaves the layout of the kernel's buffers up to XLA."""
    from jaxlib import version

    return version.__version_info__ < (0, 12, 1)


@functools.cache
def kernel() -> types.SimpleNamespace:
    """The names of the GPU kernel. They cannot block a machine with no GPU."""
    if has_old_lowering():
        paths = [
            "jax.experimental.rnn.rnn_abstract_eval",
            "jax.experimental.rnn.rnn_bwd_abstract_eval",
            "jax.interpreters.mlir.ir",
            "jax.interpreters.xla.apply_primitive",
            "jaxlib.gpu_rnn",
        ]
    else:
        paths = [
            "jax.experimental.rnn.rnn_bwd_p",
            "jax.experimental.rnn.rnn_fwd_p",
        ]
    found = {path.rpartition(".")[2]: api.find(path) for path in paths}
    return types.SimpleNamespace(**found)
