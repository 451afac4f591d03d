"""Lets a fast function that has only a first gradient run under any transform.

A `Shortcut` is such a function, with a slower reference that gives the same
results. JAX sees one primitive for each stage of it: the plain call, the
forward pass of a gradient, the tangents, and the backward pass. For anything
else, such as `vmap` or a second gradient, the reference runs.
"""

import functools
from collections.abc import Sequence
from typing import Any
from typing import Literal
from typing import NamedTuple
from typing import Protocol

import jax
from jax import numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec

from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import internals


class Site(NamedTuple):
    """Where a stage runs, which is only known once a trace is compiled."""

    platforms: Sequence[str] = ()
    is_exported: bool = False
    is_mapped: bool = False


class Shortcut(Protocol):
    """A fast function of `operands`, and of `fixed` arrays with no gradient.

    It must be hashable, because JAX caches by it.
    """

    @property
    def output_count(self) -> int: ...

    def applies(self, site: Site, is_forward: bool) -> bool: ...

    def reference(self, operands: Any, fixed: Any) -> list[Tensor]:
        """The outputs, from ordinary JAX ops."""

    def forward(self, operands: Any, fixed: Any, saves: bool) -> list[Tensor]:
        """The outputs and then, if `saves`, whatever `backward` needs."""

    def backward(
        self, operands: Any, fixed: Any, results: Any, cotangents: Any
    ) -> Any:
        """The operands' gradients, given all the results of `forward`."""


def run(shortcut: Shortcut, operands: Any, fixed: Any) -> list[Tensor]:
    arrays, tree = jax.tree.flatten((operands, fixed))
    if devices.in_shard_map():
        # Adding this marks the weights as differing between devices, which
        # makes JAX sum their gradients over the devices.
        zero: Tensor = sum(jnp.zeros_like(x, "int32", ()) for x in arrays)
        arrays = [x + zero.astype(x.dtype) for x in arrays]
    precision = jax.config.jax_default_matmul_precision
    return _Stage("call", shortcut, tree, precision).bind(*arrays)


class _Stage(NamedTuple):
    """One stage of a shortcut. It takes the operands and the fixed arrays.

    "tangent" and "backward" also take the forward pass's results, and then the
    operands' tangents or the outputs' cotangents.
    """

    name: Literal["call", "forward", "tangent", "backward"]
    shortcut: Shortcut
    tree: Any
    # The precision that was set while tracing. It may differ when compiling.
    precision: Any

    @property
    def is_forward(self) -> bool:
        return self.name in ("call", "forward")

    @property
    def operand_count(self) -> int:
        return self.tree.children()[0].num_leaves

    def bind(self, *arrays: Tensor) -> list[Tensor]:
        return _primitive().bind(*arrays, stage=self)

    def at(self, site: Site) -> Any:
        is_fast = self.shortcut.applies(site, self.is_forward)
        return functools.partial(self.compute, is_fast)

    def compute(self, is_fast: bool, *arrays: Tensor) -> list[Tensor]:
        count = self.tree.num_leaves
        operands, fixed = self.tree.unflatten(arrays[:count])
        is_fast = is_fast and self.name != "tangent"
        with jax.default_matmul_precision(self.precision):
            function = self._fast if is_fast else self._slow
            return jax.tree.leaves(function(operands, fixed, arrays[count:]))

    def _fast(self, operands: Any, fixed: Any, rest: Any) -> Any:
        shortcut, n = self.shortcut, self.shortcut.output_count
        if self.is_forward:
            return shortcut.forward(operands, fixed, self.name == "forward")
        return shortcut.backward(operands, fixed, rest[:-n], rest[-n:])

    def _slow(self, operands: Any, fixed: Any, rest: Any) -> Any:
        n = self.shortcut.output_count
        reference = functools.partial(self.shortcut.reference, fixed=fixed)
        if self.name == "call":
            return reference(operands)
        if self.name == "forward":
            saved = jax.eval_shape(self._fast, operands, fixed, rest)[n:]
            return reference(operands), [jnp.zeros_like(x) for x in saved]
        if self.name == "tangent":
            tangents = rest[-self.operand_count :]
            tangents = self.tree.children()[0].unflatten(tangents)
            return jax.jvp(reference, [operands], [tangents])[1]
        return jax.vjp(reference, operands)[1](list(rest[-n:]))


def _evaluate(*arrays: Tensor, stage: _Stage) -> list[Tensor]:
    return stage.at(Site([devices.platform_of(*arrays)]))(*arrays)


def _evaluate_shapes(*avals: Any, stage: _Stage) -> Sequence[Any]:
    if stage.name == "backward":
        return avals[: stage.operand_count]
    if stage.name == "tangent":
        return avals[stage.tree.num_leaves :][: stage.shortcut.output_count]
    function = functools.partial(stage.compute, True)
    results = _local(jax.eval_shape(function, *_local(avals)))
    if not devices.in_shard_map():
        return results
    # The results vary across devices as the operands do.
    whole = NamedSharding(avals[0].sharding.mesh, PartitionSpec())
    return [
        avals[0].update(shape=x.shape, dtype=x.dtype, sharding=whole)
        for x in results
    ]


def _local(avals: Any) -> list[Any]:
    """Only shapes and dtypes: inside a stage, sharding does not matter."""
    return [internals.ShapedArray(x.shape, x.dtype) for x in avals]


def _lower(context: Any, *values: Any, stage: _Stage) -> Any:
    module = context.module_context
    site = Site(module.platforms, module.lowering_parameters.for_export)
    context = context.replace(
        avals_in=_local(context.avals_in), avals_out=_local(context.avals_out)
    )
    lowering = internals.lower_fun(stage.at(site), multiple_results=True)
    return lowering(context, *values)


def _batch(arrays: Any, axes: Any, *, stage: _Stage) -> Any:
    results = jax.vmap(stage.at(Site(is_mapped=True)), tuple(axes))(*arrays)
    return results, [0] * len(results)


def _differentiate(primals: Any, tangents: Any, *, stage: _Stage) -> Any:
    if not stage.is_forward:
        slow = functools.partial(stage.compute, False)
        tangents = [internals.instantiate_zeros(x) for x in tangents]
        return stage.bind(*primals), jax.jvp(slow, [*primals], tangents)[1]
    results = stage._replace(name="forward").bind(*primals)
    tangents = map(internals.instantiate_zeros, tangents[: stage.operand_count])
    linear = stage._replace(name="tangent").bind(*primals, *results, *tangents)
    if stage.name == "call":
        return results[: len(linear)], linear
    return results, [*linear, *map(_zero_tangent, results[len(linear) :])]


def _zero_tangent(primal: Tensor) -> Any:
    aval = internals.typeof(primal)
    # JAX 0.4.30 has only the second name.
    convert = getattr(aval, "to_tangent_aval", None) or aval.at_least_vspace
    return internals.Zero(convert())


def _transpose(cotangents: Any, *arrays: Any, stage: _Stage) -> Any:
    known, linear = (
        arrays[: -stage.operand_count],
        arrays[-stage.operand_count :],
    )
    cotangents = map(internals.instantiate_zeros, cotangents)
    gradients = stage._replace(name="backward").bind(*known, *cotangents)
    return [None] * len(known) + [
        gradient if internals.is_undefined_primal(tangent) else None
        for gradient, tangent in zip(gradients, linear)
    ]


@functools.cache
def _primitive() -> Any:
    primitive = internals.Primitive("keras_rnn_shortcut")
    primitive.multiple_results = True
    primitive.def_impl(_evaluate)
    primitive.def_abstract_eval(_evaluate_shapes)
    internals.register_lowering(primitive, _lower)
    internals.primitive_batchers[primitive] = _batch
    internals.primitive_jvps[primitive] = _differentiate
    internals.primitive_transposes[primitive] = _transpose
    return primitive
