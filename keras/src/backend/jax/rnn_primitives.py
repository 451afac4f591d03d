"""An LSTM that is cuDNN where it is lowered for the GPU, and a scan elsewhere.

JAX's own primitives have a CUDA lowering and a first-order reverse gradient,
and nothing else. These three wrap them, and take every other rule from the
scan:

- `forward_p`: `operands` -> `y, h, c, reserve`
- `tangent_p`: `operands, y, reserve, 4 tangents` -> 3 tangents
- `backward_p`, its transpose: `operands, y, reserve, 3 cotangents` -> 4

The operands are `x, h, c, weights, lengths`.
"""

from collections.abc import Callable
from typing import Any
from typing import NamedTuple

import jax
from jax import numpy as jnp
from jax.experimental import rnn as jax_rnn
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.interpreters import batching
from jax.interpreters import mlir

from keras.src.backend.common import cudnn
from keras.src.backend.common.placement import Placement
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.jax import cudnn_kernel

Implementation = Callable[..., Any]
_VMAP = cudnn.input_blocker(
    "transform",
    "The call is under jax.vmap, for which cuDNN has no rule.",
    "Fold the mapped axis into the batch.",
)


class Options(NamedTuple):
    placement: Placement
    # As it was set when the layer was traced, which is before it is lowered.
    precision: Any


def _sizes(x: Tensor, h: Tensor) -> tuple[int, int, int, float, bool]:
    """Features, units, layers, dropout and whether there are two directions."""
    return x.shape[-1], h.shape[-1], 1, 0.0, h.shape[0] == 2


def _kernel_forward(*operands: Tensor) -> list[Tensor]:
    outputs, saved = jax_rnn.lstm_fwd(*operands, *_sizes(*operands[:2]), None)
    return [*outputs, saved[-1]]


def _kernel_backward(*arguments: Tensor) -> list[Tensor]:
    sizes, saved, cotangents = (
        _sizes(*arguments[:2]),
        arguments[:7],
        arguments[7:],
    )
    return list(jax_rnn.lstm_bwd(*sizes, None, saved, cotangents)[:4])


def _scan(lengths: Tensor) -> Implementation:
    def run(x: Tensor, h: Tensor, c: Tensor, flat: Tensor) -> list[Tensor]:
        sizes = _sizes(x, h)
        weights = jax_rnn.unpack_lstm_weights(flat, *sizes[:3], sizes[4])
        return list(jax_rnn.lstm_ref(x, h, c, *weights, lengths, *sizes))

    return run


def _scan_forward(*operands: Tensor) -> list[Tensor]:
    reserve = jax.eval_shape(_kernel_forward, *operands)[-1]
    return [*_scan(operands[4])(*operands[:4]), jnp.zeros_like(reserve)]


def _scan_tangent(*arguments: Tensor) -> list[Tensor]:
    return jax.jvp(_scan(arguments[4]), arguments[:4], arguments[7:])[1]


def _scan_backward(*arguments: Tensor) -> list[Tensor]:
    _, pullback = jax.vjp(_scan(arguments[4]), *arguments[:4])
    return list(pullback(list(arguments[7:])))


def _define(
    name: str, kernel: Implementation | None, scan: Implementation
) -> Primitive:
    primitive = Primitive(f"keras_lstm_{name}")
    primitive.multiple_results = True

    def choose(
        options: Options, blocker: cudnn.Blocker | None
    ) -> Implementation:
        # The forward pass tells the layer. The others follow it.
        if kernel is _kernel_forward:
            if blocker:
                options.placement.fall_back(blocker)
            else:
                options.placement.ran("cudnn")
        return _with_precision(options, scan if blocker else kernel or scan)

    def evaluate(*arrays: Tensor, options: Options) -> Any:
        blocker = cudnn_kernel.eager_device_blocker(arrays[0], arrays[3])
        return choose(options, blocker)(*arrays)

    def evaluate_shapes(*avals: Any, options: Options) -> Any:
        specs = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals]
        results = jax.eval_shape(
            _with_precision(options, kernel or scan), *specs
        )
        varying, mesh = {}, avals[0].sharding.mesh
        if mesh.manual_axes:
            # Inside a `shard_map`, the results vary across devices as `x` does.
            varying["manual_axis_type"] = avals[0].manual_axis_type
            varying["sharding"] = jax.NamedSharding(mesh, jax.P())
        return [
            jax.core.ShapedArray(r.shape, r.dtype, **varying) for r in results
        ]

    def lower(context: Any, *values: Any, options: Options) -> Any:
        function = choose(options, _lowering_blocker(context, options))
        return mlir.lower_fun(function, multiple_results=True)(context, *values)

    def batch(arrays: Any, axes: Any, *, options: Options) -> Any:
        results = jax.vmap(choose(options, _VMAP), tuple(axes))(*arrays)
        return results, [0] * len(results)

    def differentiate(primals: Any, tangents: Any, *, options: Options) -> Any:
        results = primitive.bind(*primals, options=options)
        tangents = tuple(ad.instantiate_zeros(t) for t in tangents)
        if kernel is not _kernel_forward:
            function = _with_precision(options, scan)
            return results, jax.jvp(function, tuple(primals), tangents)[1]
        y, _, _, reserve = results
        linear = tangent_p.bind(
            *primals, y, reserve, *tangents[:4], options=options
        )
        return results, [*linear, ad.Zero(jax.typeof(reserve))]

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(evaluate_shapes)
    mlir.register_lowering(primitive, lower)
    batching.primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = differentiate
    return primitive


def _with_precision(
    options: Options, function: Implementation
) -> Implementation:
    def run(*arguments: Tensor) -> Any:
        with jax.default_matmul_precision(options.precision):
            return function(*arguments)

    return run


def _lowering_blocker(context: Any, options: Options) -> cudnn.Blocker | None:
    module = context.module_context
    if tuple(module.platforms) != (cudnn_kernel.kernel_platform(),):
        return cudnn.device_blocker(", ".join(module.platforms))
    # `jax.export` refuses the kernel, unless its caller turns the check off.
    if module.lowering_parameters.for_export and not options.placement.required:
        return cudnn.export_blocker("jax.export")
    return None


def _transpose(cotangents: Any, *arguments: Any, options: Options) -> Any:
    cotangents = [ad.instantiate_zeros(c) for c in cotangents]
    results = backward_p.bind(*arguments[:7], *cotangents, options=options)
    return [None] * 7 + [
        result if ad.is_undefined_primal(argument) else None
        for result, argument in zip(results, arguments[7:])
    ]


forward_p = _define("forward", _kernel_forward, _scan_forward)
tangent_p = _define("tangent", None, _scan_tangent)
backward_p = _define("backward", _kernel_backward, _scan_backward)
ad.primitive_transposes[tangent_p] = _transpose
