"""What Keras 3.16.0 without these patches makes of a converted model.

Removing a blocker moves a layer onto that Keras's fast paths, which get some
layers wrong. Such a layer is saved with arguments that keep it on the loop.
"""

import enum
import functools
import operator
from collections.abc import Iterator
from typing import Any

from keras.src.backend.common import stock_arguments
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.utils.cudnn_convert.plan import MODELS
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_report import dataflow
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report.architecture import RECURRENT
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import CELL_TYPES

# Besides recurrent and custom layers, these let a mask change their outputs.
_MASK_READERS = frozenset(
    "Add AdditiveAttention Attention Average GlobalAveragePooling1D "
    "GroupNormalization GroupedQueryAttention Maximum Minimum "
    "MultiHeadAttention Multiply Softmax Subtract".split()
)
_TRANSPOSERS = ("Permute", "ops.Moveaxis", "ops.Swapaxes", "ops.Transpose")
_MASK_FAULT = "on TensorFlow it refuses left padding, and zeroes padded steps"


class _Trait(enum.Flag):
    """What may be true of a tensor in unpatched Keras."""

    NONE = 0
    MASKED = enum.auto()
    # It has a mask only where recurrent layers pass theirs on.
    UNMASKED_THERE = enum.auto()
    # XLA may lay it out in another order than JAX's cuDNN kernel reads.
    TRANSPOSED = enum.auto()


# Keras up to 3.15 does pass masks on, and has the same fast paths.
_ANY_MASK = _Trait.MASKED | _Trait.UNMASKED_THERE


class StockKeras:
    """Follows the calls of the model that `plan` leads to.

    A layer that the plan leaves alone runs there as it always has. With
    `is_new_there`, that does not count, since the model never ran there.
    """

    def __init__(self, plan: Plan, is_new_there: bool = False) -> None:
        self.plan = plan
        # Whether it predicts otherwise there, as it passes masks on only here.
        self.differs = False
        # The arguments with which to save a layer for unpatched Keras.
        self.arguments: dict[Part, dict[str, Any]] = {}
        self._is_new_there = is_new_there
        self._editable, self._new = set(plan.layers), set(plan.new_layers)
        self._faults: dict[Part, str] = {}
        self._masked: set[Part] = set()
        self._follow = functools.cache(self._outputs)
        self._follow(plan.root, _Trait.NONE)

    def misses(self) -> Iterator[tuple[str, str]]:
        """Yields the path and the reason, wherever cuDNN is missed there."""
        has_masked_kernel = False
        for part in self.plan.root.walk():
            if part.option("use_cudnn") is False:
                continue
            if part in self._faults or _was_kept_on_loop(part):
                fault = self._faults.get(part, "it gets such a layer wrong")
                yield (
                    part.path,
                    "Gains only on this build. It is saved so that unpatched "
                    f"Keras avoids its own fast path, since {fault}.",
                )
            else:
                has_masked_kernel |= part in self._masked and self._is_fast(
                    part
                )
                yield from ((part.path, why) for why in self._limits(part))
        for part in filter(lost_masks.makes_mask, self.plan.root.walk()):
            if has_masked_kernel:
                yield (
                    part.path,
                    "With a mask, cuDNN runs only on TensorFlow, and only if "
                    "all padding is at the end of each row.",
                )

    def _limits(self, part: Part) -> Iterator[str]:
        cells = part.cells() if part.kind in RECURRENT else []
        if self._is_fast(part):
            if any(cell.option("use_bias") is False for cell in cells):
                yield "use_bias=False rules out cuDNN there."
            if "gru" in _cell_types(part):
                yield "JAX has no cuDNN GRU, patched or not."
            elif part.option("compute_dtype") in ("float16", "bfloat16"):
                yield "JAX's cuDNN LSTM takes only float32, patched or not."
        elif cells and all(cell.kind in CELL_TYPES for cell in cells):
            yield "Only LSTM and GRU layers use cuDNN there."

    def _is_fast(self, part: Part) -> bool:
        """Whether it ends up as a class that has a fast path there."""
        return part.kind in ("LSTM", "GRU") or part in self._new

    def _outputs(self, part: Part, given: _Trait) -> _Trait:
        if part.kind in MODELS:
            return self._model(dataflow.graph_of(part), given)
        is_recurrent = part.kind in (*RECURRENT, "Bidirectional")
        if _Trait.UNMASKED_THERE in given:
            reads = (
                is_recurrent or _is_custom(part) or part.kind in _MASK_READERS
            )
            self.differs |= reads
        if is_recurrent:
            return self._recurrent(part, given)
        if part.kind == "TimeDistributed":
            inner = self._follow(part.children[0], given | _Trait.TRANSPOSED)
            return _Trait.TRANSPOSED | _passed_on(part, given | inner)
        if any(map(_may_make_mask, part.walk())):
            given |= _Trait.MASKED
        if "Conv" in str(part.kind) or part.kind in _TRANSPOSERS:
            given |= _Trait.TRANSPOSED
        if _is_custom(part) and _Trait.MASKED in given:
            self.differs |= any(map(_passes_masks_on, part.walk()))
        return given

    def _model(self, graph: dataflow.Graph, given: _Trait) -> _Trait:
        made = {key: given for key, _ in graph.inputs}

        def traits_of(tensors: list[dataflow.Tensor]) -> _Trait:
            found = (made.get(key, _Trait.NONE) for key, _ in tensors)
            return functools.reduce(operator.or_, found, _Trait.NONE)

        for call in graph.calls:
            is_recurrent = call.part.kind in (*RECURRENT, "Bidirectional")
            # A recurrent layer's other inputs are its initial states.
            traits = traits_of(call.inputs[: 1 if is_recurrent else None])
            if call.is_given_mask:
                traits = traits & ~_Trait.UNMASKED_THERE | _Trait.MASKED
            elif is_recurrent and call.inputs[1:] and _Trait.MASKED in traits:
                # Unpatched Keras drops the mask of a call that has a state.
                value = _passes_masks_on(call.part)
                self.differs |= value not in (0, mask_propagation.AS_KERAS_3)
            made[call.key] = self._follow(call.part, traits)
        return traits_of(graph.outputs)

    def _recurrent(self, part: Part, given: _Trait) -> _Trait:
        layers = [each for each in part.walk() if each.kind in RECURRENT]
        if given & _ANY_MASK:
            self._masked.update(layers)
        faults = (_fault(part, layer, given) for layer in layers)
        fault = next(filter(None, faults), None)
        # A `Bidirectional` there gives both halves the first one's setting.
        if fault and any(map(self._is_moved, layers)):
            for layer in filter(self._editable.__contains__, layers):
                self._keep_on_loop(layer, fault)
        if not any(layer.option("return_sequences") for layer in layers):
            return _Trait.NONE
        # JAX's loops run with the steps first, and then swap the axes back.
        on_loop = fault or not all(map(self._is_on_jax_kernel, layers))
        layout = _Trait.TRANSPOSED if on_loop else _Trait.NONE
        return layout | _passed_on(part, given)

    def _is_moved(self, layer: Part) -> bool:
        # Unpatched Keras does not look at `implementation` to pick a path.
        changed = self.plan.arguments_of(layer).keys() - {"implementation"}
        return bool(changed or layer in self._new or self._is_new_there)

    def _keep_on_loop(self, layer: Part, fault: str) -> None:
        if self._is_fast(layer):
            self._faults[layer] = fault
            self.arguments.setdefault(layer, {})["use_cudnn"] = False
        # Its unrolled and its rolled loop treat masked steps differently.
        if layer in self._masked and layer.option("unroll"):
            self.arguments.setdefault(layer, {})["unroll"] = True

    def _is_on_jax_kernel(self, layer: Part) -> bool:
        return (
            layer in self._editable
            and self._is_fast(layer)
            and _cell_types(layer) == {"lstm"}
            and layer not in self.plan.left
            and not _was_kept_on_loop(layer)
            and all(cell.option("use_bias") for cell in layer.cells())
        )


def _fault(outer: Part, layer: Part, given: _Trait) -> str | None:
    """Says what is wrong with the fast path there. `outer` may wrap `layer`."""
    cells, types = layer.cells(), _cell_types(layer)
    if given & _ANY_MASK:
        return _MASK_FAULT
    if any(cell.option("compute_dtype") != "float32" for cell in cells):
        return "it is right only in float32"
    if any(cell.option("dropout") == 1 for cell in cells):
        return "it zeroes the input when dropout=1"
    if outer is not layer and (
        outer.children[0].option("go_backwards")
        or layer.option("activity_regularizer")
        or outer.option("compute_dtype") not in (None, "float32")
    ):
        return "it runs both halves at once, and skips their own settings"
    if "lstm" not in types:
        return None
    is_reversed = all(map(layer.option, ("go_backwards", "return_sequences")))
    if is_reversed and not (outer is not layer and _is_fused(outer)):
        return "on JAX it returns a backward layer's steps in the wrong order"
    if _Trait.TRANSPOSED in given or len(types) > 1:
        return "on JAX it can misread the output of a convolution or a loop"
    return None


def _is_fused(pair: Part) -> bool:
    """Whether one kernel call runs both halves of a `Bidirectional` there."""
    cells = [cell for half in pair.children for cell in half.cells()]
    return (
        not pair.children[0].option("stateful")
        and len({(cell.kind, cell.option("units")) for cell in cells}) == 1
        and all(c.option("use_bias") and not c.option("dropout") for c in cells)
        and all(
            len({str(cell.option(name)) for cell in cells}) == 1
            for name in ("activation", "recurrent_activation")
        )
    )


def _cell_types(layer: Part) -> set[Any]:
    return {CELL_TYPES.get(cell.kind) for cell in layer.cells()}


def _was_kept_on_loop(part: Part) -> bool:
    if part.saved is None:
        return "use_cudnn" in stock_arguments.of(part.layer)
    return "use_cudnn" in stock_arguments.recorded_in(part.entry)


def _is_custom(part: Part) -> bool:
    return part.is_custom and not str(part.kind).startswith("ops.")


def _may_make_mask(part: Part) -> bool:
    if lost_masks.makes_mask(part) or part.option("mask"):
        return True
    if not _is_custom(part):
        return False
    method = getattr(part.layer, "compute_mask", None)
    return not getattr(method, "_is_default", False)


def _passes_masks_on(part: Part) -> int:
    is_on = mask_propagation.is_rnn_mask_propagation_enabled()
    return is_on or part.option(mask_propagation.KEY) or False


def _passed_on(part: Part, given: _Trait) -> _Trait:
    is_passed = given & _ANY_MASK and _passes_masks_on(part)
    return _Trait.UNMASKED_THERE if is_passed else _Trait.NONE
