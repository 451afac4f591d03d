"""Corrects the calls that JAX makes to its LSTM kernel before version 0.12.1.

The kernel reads and writes row-major buffers. Those calls do not say so, and
XLA then passes whatever layout suits the op before or after them. Nor do they
say that the backward pass overwrites the reserve that the forward pass saved.
"""

import functools
from collections.abc import Callable
from typing import Any
from typing import NamedTuple

from keras.src.backend.jax.recurrent import internals

# The position of the reserve among the operands of the backward pass.
_RESERVE = 8


class Primitives(NamedTuple):
    forward: Any
    backward: Any


@functools.cache
def primitives() -> Primitives:
    """They take the arguments of JAX's `rnn_fwd_p` and `rnn_bwd_p`."""
    kernel = internals.kernel()
    return Primitives(
        _define("rnn", kernel.rnn_abstract_eval),
        _define("rnn_bwd", kernel.rnn_bwd_abstract_eval),
    )


def _define(name: str, abstract_eval: Callable[..., Any]) -> Any:
    primitive = internals.Primitive(f"keras_{name}")
    primitive.multiple_results = True
    run_eagerly = internals.kernel().apply_primitive
    primitive.def_impl(functools.partial(run_eagerly, primitive))
    primitive.def_abstract_eval(abstract_eval)
    internals.register_lowering(primitive, functools.partial(_lower, name))
    return primitive


def _lower(name: str, context: Any, *operands: Any, **parameters: Any) -> Any:
    is_rocm = "rocm" in context.module_context.platforms
    library = "miopen" if is_rocm else "cudnn"
    lowering = getattr(internals.kernel().gpu_rnn, f"{library}_{name}_lowering")
    results = lowering(context, *operands, **parameters)
    call = results[0].owner
    if name == "rnn_bwd":
        call = _overwriting(call, _RESERVE)
        results = call.results[: len(results)]
    call.attributes["operand_layouts"] = _row_major(call.operands)
    call.attributes["result_layouts"] = _row_major(call.results)
    return results


def _overwriting(call: Any, operand: int) -> Any:
    """Aliases an operand to one more result, so XLA copies it if it must."""
    ir = internals.kernel().ir
    alias = ir.Attribute.parse(
        f"#stablehlo.output_operand_alias<output_tuple_indices = "
        f"[{len(call.results)}], operand_index = {operand}, "
        "operand_tuple_indices = []>"
    )
    attributes = {
        name: call.attributes[name]
        for name in ("api_version", "backend_config", "call_target_name")
    }
    aliases = [*call.attributes["output_operand_aliases"], alias]
    attributes["output_operand_aliases"] = ir.ArrayAttr.get(aliases)
    operands = list(call.operands)
    types = [value.type for value in (*call.results, operands[operand])]
    call.operation.erase()
    name = "stablehlo.custom_call"
    return ir.Operation.create(name, types, operands, attributes)


def _row_major(values: Any) -> Any:
    ir = internals.kernel().ir
    ranks = [ir.RankedTensorType(value.type).rank for value in values]
    layouts = [f"dense<{[*range(n)][::-1]}> : tensor<{n}xindex>" for n in ranks]
    return ir.Attribute.parse(f"[{', '.join(layouts)}]")
