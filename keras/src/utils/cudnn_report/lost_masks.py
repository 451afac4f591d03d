"""Finds where a model reads padding as data, without running it."""

import collections
import dataclasses
import re
from typing import Any
from typing import NamedTuple

from keras.src.backend.common.recurrent import mask_propagation
from keras.src.utils.cudnn_report import dataflow
from keras.src.utils.cudnn_report.architecture import RECURRENT
from keras.src.utils.cudnn_report.architecture import Part

# The search gives up after this many layer calls. A nested model is followed
# once for each call of it, so deep nesting can multiply the work without end.
MAX_CALLS = 100_000

_MODELS = ("Sequential", "Functional")
_RNNS = RECURRENT | {"Bidirectional"}
_ATTENTION = {
    "AdditiveAttention",
    "Attention",
    "GroupedQueryAttention",
    "MultiHeadAttention",
}
_MERGES = set(
    "Add Average Concatenate Maximum Minimum Multiply Subtract".split()
)
# These treat each step alone, and pass its mask on.
_STEPWISE = set(
    "Activation ActivityRegularization AlphaDropout Dense Dropout ELU "
    "GaussianDropout GaussianNoise Identity LayerNormalization LeakyReLU "
    "Normalization PReLU ReLU Rescaling Softmax SpatialDropout1D "
    "TernaryDense UnitNormalization".split()
)
# These treat each step alone, and drop its mask.
_STEPWISE_UNMASKED = {"EinsumDense", "RMSNormalization"} | {
    f"ops.{name}"
    for name in "Abs Absolute Add Cast Clip Elu Exp Gelu LeakyRelu Log "
    "LogSoftmax Negative Relu Selu Sigmoid Silu Softmax Softplus Sqrt Square "
    "StopGradient Subtract Tanh".split()
}
# These work along their `axis`, which may be that of the steps.
_ALONG_AXIS = set(
    "LayerNormalization RMSNormalization Softmax UnitNormalization "
    "ops.LogSoftmax ops.Softmax".split()
)
_CONVOLUTIONS = {
    "Conv1D",
    "Conv1DTranspose",
    "DepthwiseConv1D",
    "SeparableConv1D",
}
_POOLS = {"AveragePooling1D", "MaxPooling1D"}
_COLLAPSES = {"Flatten", "GlobalMaxPooling1D"}


@dataclasses.dataclass(frozen=True)
class LostMask:
    """The mask ends at the layer `ends_at`, and `read_by` reads the padding.

    Both are paths. `read_by` is `None` for the model's loss and metrics.
    """

    ends_at: str
    read_by: str | None
    fix: str


class _Padding(NamedTuple):
    """What is known of a tensor's padded steps. `None` means it has none."""

    # The part that dropped the mask, or `None` while the tensor carries it.
    lost_at: Part | None = None
    # False after code that may have removed the time axis or the padding.
    is_certain: bool = True
    # Whether padded steps repeat the last output. `Masking` only finds zeros.
    repeats: bool = False
    # Whether that holds for every feature, so that step -1 is never padding.
    ends_on_data: bool = False
    # It may carry a mask that no longer marks the padding.
    has_mask: bool = True


class Flow(NamedTuple):
    """What the calls in a model hand to its layers."""

    lost: list[LostMask]
    # The paths where a mask may be lost unseen.
    not_followed: list[str]
    # The recurrent layers that get a mask.
    masked: set[Part]
    # The `training` of each layer's calls. `None` leaves it to the caller.
    training: dict[Part, set[bool | None]]


def find(root: Part) -> Flow:
    """Follows every mask, and every `training` argument."""
    search = _Search()
    for part in root.walk():
        # A graph inside a custom layer is followed on its own.
        if part is root or (part.kind in _MODELS and part not in search.seen):
            search.training = None
            for output in search.outputs(part, [None], False):
                if part is root and output and output.is_certain:
                    search.reads(None, output)
    unseen = [part.path for part in search.opaque]
    return Flow(list(search.lost.values()), unseen, search.masked, search.modes)


class _Search:
    def __init__(self) -> None:
        self.lost: dict[tuple[Part, Part | None], LostMask] = {}
        self.opaque: dict[Part, None] = {}
        self.seen: set[Part] = set()
        self.masked: set[Part] = set()
        self.training: bool | None = None
        self.modes: dict[Part, set[bool | None]] = collections.defaultdict(set)
        self.graphs: dict[Part, dataflow.Graph] = {}
        self.calls = 0

    def reads(self, reader: Part | None, padding: _Padding | None) -> None:
        if padding and (end := padding.lost_at):
            path = reader.path if reader else None
            self.lost[end, reader] = LostMask(end.path, path, _fix(end, reader))

    def loses_track(self, part: Part, padding: _Padding) -> _Padding:
        """Lists `part` as not examined, and doubts all that comes after it."""
        self.opaque[part] = None
        return padding._replace(is_certain=False)

    def outputs(
        self,
        part: Part,
        inputs: list[_Padding | None],
        is_given_mask: bool,
        index: tuple[Any, ...] = (),
    ) -> list[_Padding | None]:
        """Returns the padding of each output of one call.

        If the call has more outputs than that, they are like the last.
        """
        self.calls += 1
        inputs = inputs or [None]
        if part.kind and any(inputs) and _has_own_call(part):
            self.opaque[part] = None
        if part.kind in _ATTENTION:
            for padding in [] if is_given_mask else inputs[1:]:
                self.reads(part, padding)
            return [inputs[0] and inputs[0]._replace(ends_on_data=False), None]
        if is_given_mask:
            inputs = [_Padding(), *inputs[1:]]
        if part.kind in _MODELS:
            return self._model(part, inputs)
        if part.kind in _RNNS:
            return self._rnn(part, inputs, is_given_mask)
        padding = next(filter(None, inputs), None)
        if part.kind is None:
            return [self._custom(part, padding)]
        if part.kind == "TimeDistributed":
            return [self._each_step(part, padding)]
        if padding and part.kind == "ops.GetItem":
            return [self._item(part, padding, index)]
        if padding and part.kind in ("ops.Add", "ops.Subtract"):
            ends_on_data = all(each and each.ends_on_data for each in inputs)
            padding = padding._replace(ends_on_data=ends_on_data)
        if padding and part.kind in _MERGES:
            join = any if part.kind == "Concatenate" else all
            has_mask = join(each and each.has_mask for each in inputs)
            return [self._merge(part, inputs)._replace(has_mask=has_mask)]
        return [self._layer(part, padding)]

    def _model(
        self, model: Part, inputs: list[_Padding | None]
    ) -> list[_Padding | None]:
        self.seen.add(model)
        if model not in self.graphs:
            try:
                self.graphs[model] = dataflow.graph_of(model)
            except (
                AttributeError,
                LookupError,
                RecursionError,
                TypeError,
                ValueError,
            ):
                # A file whose connections are damaged still gets its verdicts.
                if model.saved is None:
                    raise
        if model not in self.graphs or self.calls > MAX_CALLS:
            self.opaque[model] = None
            return [None]
        graph = self.graphs[model]
        given = dict(zip(graph.inputs, inputs))
        made: dict[object, list[_Padding | None]] = {}
        cleared: dict[dataflow.Tensor, _Padding] = {}

        def padding_of(tensor: dataflow.Tensor) -> _Padding | None:
            key, index = tensor
            if tensor in cleared:
                return cleared[tensor]
            if key not in made:
                return given.get(tensor)
            return made[key][min(abs(index), len(made[key]) - 1)]

        for key, part, tensors, is_given_mask, index, training in graph.calls:
            self._note_training(part, training)
            paddings = [padding_of(tensor) for tensor in tensors]
            made[key] = self.outputs(part, paddings, is_given_mask, index)
            # This layer strips the masks from its input tensors, so a residual
            # connection that uses them afterwards has no mask.
            if part.kind == "MultiHeadAttention":
                pairs = zip(tensors, paddings)
                cleared |= {t: _end(part, p) for t, p in pairs if p}
        return [padding_of(tensor) for tensor in graph.outputs] or [None]

    def _note_training(self, part: Part, training: bool | None) -> None:
        # Keras keeps one call's `training` for all the calls that come later.
        if training is not None:
            self.training = training
        if part.kind not in _MODELS and self.training not in self.modes[part]:
            for each in part.walk():
                self.modes[each].add(self.training)

    def _rnn(
        self, part: Part, inputs: list[_Padding | None], is_given_mask: bool
    ) -> list[_Padding | None]:
        if inputs[0] is None:
            return [None]
        padding = _Padding(inputs[0].lost_at, has_mask=inputs[0].has_mask)
        # A second input is the initial state. Keras passes no mask with one.
        propagates = _propagates(part)
        applies_mask = propagates not in (False, mask_propagation.AS_KERAS_3)
        is_unmasked = len(inputs) > 1 and not (is_given_mask or applies_mask)
        read = _end(part, padding) if is_unmasked else padding
        self.reads(part, read)
        if read.has_mask:
            self.masked.update(part.walk())
        is_pair = part.kind == "Bidirectional"
        leader = part.children[0] if is_pair else part
        if not leader.option("return_sequences"):
            return [None]
        padding = padding if propagates else read
        # An older Keras reversed the steps, and left their mask as it was.
        if leader.option("go_backwards") and propagates is not True:
            padding = padding._replace(lost_at=padding.lost_at or part)
        gives_zeros = is_pair or part.option("zero_output_for_mask")
        padding = padding._replace(
            repeats=not gives_zeros, ends_on_data=not gives_zeros
        )
        count = 2 if is_pair and not part.option("merge_mode") else 1
        return [*[self._passed_on(part, padding)] * count, None]

    def _passed_on(self, part: Part, padding: _Padding) -> _Padding:
        is_live = part.saved is None
        passes = (
            part.option("supports_masking") if is_live else _propagates(part)
        )
        return padding if passes else _end(part, padding)

    def _custom(self, part: Part, padding: _Padding | None) -> _Padding | None:
        inside = list(part.walk())
        if any(map(makes_mask, inside)) or (
            not padding and _computes_mask(part)
        ):
            return self.loses_track(part, _Padding())
        if padding is None:
            return None
        if part.saved is None:
            asks = part.option("_call_has_mask_arg")
            holds_rnn = any(p.kind in RECURRENT for p in inside)
            if padding.is_certain and (asks or holds_rnn):
                self.reads(part, padding)
            # A layer inside it can put the mask on its output.
            if not part.children and not part.option("supports_masking"):
                padding = _end(part, padding)
        return self.loses_track(part, padding)

    def _each_step(
        self, part: Part, padding: _Padding | None
    ) -> _Padding | None:
        layer = part.children[0]
        # Any other layer sees one step, which is all padding or has none.
        if any(p.kind in _RNNS or makes_mask(p) for p in layer.walk()):
            is_certain = padding and padding.is_certain
            inner = self.outputs(
                layer, [padding if is_certain else None], False
            )
            if inner[0] and not padding:
                return self.loses_track(part, _end(part, inner[0]))
        if padding is None:
            return None
        if layer.kind in _STEPWISE and not _has_own_call(layer):
            return self._passed_on(part, padding)
        plain = _Padding(padding.lost_at, has_mask=padding.has_mask)
        return self._passed_on(part, plain)

    def _item(
        self, part: Part, padding: _Padding, index: tuple[Any, ...]
    ) -> _Padding | None:
        padding, whole = _end(part, padding), dataflow.ALL
        keeps_steps = index[:2] == (whole, whole) or (
            len(index) == 2 and index[0] is ...
        )
        if keeps_steps:
            return padding
        if padding.is_certain and index[:2] == (whole, -1):
            if not padding.ends_on_data:
                self.reads(part, padding)
            return None
        return self.loses_track(part, padding)

    def _merge(self, part: Part, inputs: list[_Padding | None]) -> _Padding:
        padded = [padding for padding in inputs if padding]
        merged = next((each for each in padded if each.lost_at), padded[0])
        if not all(each and each.ends_on_data for each in inputs):
            merged = merged._replace(ends_on_data=False)
        # One input without a mask unmasks every step of the result, unless the
        # inputs are joined along the time axis.
        if len(padded) == len(inputs) or part.option("axis") in (1, -2):
            return merged
        # A product with another tensor is how people apply a mask by hand.
        if part.kind == "Multiply":
            merged = self.loses_track(part, merged)
        return _end(part, merged)

    def _layer(self, part: Part, padding: _Padding | None) -> _Padding | None:
        kind = part.kind
        if makes_mask(part):
            is_blind = padding and padding.repeats and padding.is_certain
            return _Padding(part if is_blind else None)
        if padding is None or kind == "RepeatVector":
            return None
        if padding.is_certain and _mixes_steps(part):
            uses_mask = kind == "Softmax"
            self.reads(part, padding if uses_mask else _end(part, padding))
        if kind in _STEPWISE:
            return padding
        if kind == "GlobalAveragePooling1D":
            self.reads(part, padding)
            return None
        if kind in ("BatchNormalization", "GroupNormalization"):
            if padding.is_certain:
                uses_mask = kind == "BatchNormalization"
                self.reads(part, padding if uses_mask else _end(part, padding))
            return padding
        if kind == "Lambda" and part.option("mask"):
            return self.loses_track(part, padding)
        padding = _end(part, padding)
        is_pointwise = part.option("kernel_size") in ((1,), [1])
        if kind in _STEPWISE_UNMASKED or is_pointwise:
            return padding
        if kind in _CONVOLUTIONS | _POOLS:
            self.reads(part, padding)
            return _Padding(padding.lost_at, has_mask=False)
        if kind in _COLLAPSES or _reduces_time(part):
            if padding.is_certain or kind == "GlobalMaxPooling1D":
                self.reads(part, padding)
            return None
        return self.loses_track(part, padding)


def _propagates(part: Part) -> int:
    is_on = mask_propagation.is_rnn_mask_propagation_enabled()
    return is_on or part.option(mask_propagation.KEY) or False


def makes_mask(part: Part) -> bool:
    return part.kind == "Masking" or bool(part.option("mask_zero"))


def _computes_mask(part: Part) -> bool:
    method = getattr(part.layer, "compute_mask", None)
    return method is not None and not getattr(method, "_is_default", False)


def _has_own_call(part: Part) -> bool:
    """Whether a live layer's class replaces the `call` of Keras's."""
    if part.layer is None:
        return False
    module = type(part.layer).call.__module__
    return not re.match(r"keras\.src\.(layers|legacy|models|ops)\.", module)


def _mixes_steps(part: Part) -> bool:
    axis = part.option("axis")
    axes = axis if isinstance(axis, (list, tuple)) else [axis]
    return part.kind in _ALONG_AXIS and 1 in axes


def _reduces_time(part: Part) -> bool:
    reductions = ("ops.Max", "ops.Mean", "ops.Min", "ops.Sum")
    return part.kind in reductions and part.option("axis") in (1, [1], (1,))


def _end(part: Part, padding: _Padding) -> _Padding:
    return padding._replace(lost_at=padding.lost_at or part, has_mask=False)


def _fix(end: Part, reader: Part | None) -> str:
    no_mask = _CONVOLUTIONS | _POOLS | _COLLAPSES | {"GroupNormalization"}
    if reader and (reader.kind in no_mask or _reduces_time(reader)):
        return (
            f"{reader.type_name} takes no mask: use a layer that does, such "
            "as GlobalAveragePooling1D, or batch rows of equal length."
        )
    if reader and _mixes_steps(reader):
        return (
            f"{reader.type_name} works across the steps: change its axis, or "
            "batch rows of equal length. A Softmax layer also takes mask=."
        )
    if reader and reader.kind == "ops.GetItem":
        return (
            "Step -1 may be padding: take the output of a recurrent layer "
            "that gets the mask and has return_sequences=False."
        )
    if end.kind in _RNNS or end.kind == "TimeDistributed":
        return "Call keras.config.enable_rnn_mask_propagation()."
    if end.kind == "Masking":
        return "Give the recurrent layer before it zero_output_for_mask=True."
    if reader:
        return "Pass the mask to the layer that reads the padding, as mask=."
    return "Give padded steps a sample_weight of 0, and use weighted_metrics."
