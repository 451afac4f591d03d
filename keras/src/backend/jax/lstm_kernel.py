"""The LSTM kernel of `jax.experimental.rnn`, called on its own terms.

The kernel reads and writes row-major buffers. JAX's custom calls do not say so,
and XLA then passes whatever layout suits the op before or after them.
Nor do they say that the backward pass overwrites the forward pass's reserve.
"""

import functools
from collections.abc import Callable
from typing import Any

from jax.experimental.rnn import _lstm_cudnn_allow_tf32
from jax.experimental.rnn import gpu_rnn
from jax.experimental.rnn import rnn_abstract_eval
from jax.experimental.rnn import rnn_bwd_abstract_eval
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.interpreters.xla import apply_primitive

Tensor = Any
ir = mlir.ir
# Its place among the operands of the backward pass.
_RESERVE = 8


def forward(*operands: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """`x, h, c, weights, lengths` -> `[y, h, c]`, and what `backward` reads."""
    y, h, c, reserve = _forward_p.bind(*operands, **_parameters(*operands))
    return [y, h, c], [y, reserve]


def backward(operands: Any, saved: Any, cotangents: Any) -> list[Tensor]:
    """The gradients of `x, h, c, weights`."""
    arguments = (*cotangents, *operands[:4], *saved, operands[4])
    return _backward_p.bind(*arguments, **_parameters(*operands))


def _parameters(x: Tensor, h: Tensor, *_: Tensor) -> dict[str, Any]:
    return {
        "input_size": x.shape[-1],
        "hidden_size": h.shape[-1],
        "num_layers": 1,
        "dropout": 0.0,
        "bidirectional": h.shape[0] == 2,
        "cudnn_allow_tf32": _lstm_cudnn_allow_tf32(None),
    }


def _lower(name: str, context: Any, *operands: Any, **parameters: Any) -> Any:
    is_rocm = "rocm" in context.module_context.platforms
    library = "miopen" if is_rocm else "cudnn"
    lowering = getattr(gpu_rnn, f"{library}_{name}_lowering")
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
    ranks = [ir.RankedTensorType(value.type).rank for value in values]
    layouts = [f"dense<{[*range(n)][::-1]}> : tensor<{n}xindex>" for n in ranks]
    return ir.Attribute.parse(f"[{', '.join(layouts)}]")


def _define(name: str, abstract_eval: Callable[..., Any]) -> Primitive:
    primitive = Primitive(f"keras_{name}")
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(apply_primitive, primitive))
    primitive.def_abstract_eval(abstract_eval)
    mlir.register_lowering(primitive, functools.partial(_lower, name))
    return primitive


_forward_p = _define("rnn", rnn_abstract_eval)
_backward_p = _define("rnn_bwd", rnn_bwd_abstract_eval)
