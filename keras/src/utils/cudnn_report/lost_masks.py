"""Finds where a model reads padding as data, without running it."""

import dataclasses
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
_STEPWISE_UNMASKED = set(
    "EinsumDense RMSNormalization ops.Add ops.Relu ops.Sigmoid ops.Softmax "
    "ops.Subtract ops.Tanh".split()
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


def find(root: Part) -> tuple[list[LostMask], list[str]]:
    """Returns the lost masks, and the paths where one may be lost unseen."""
    search = _Search()
    for part in root.walk():
        # A graph inside a custom layer is followed on its own.
        if part is root or (part.kind in _MODELS and part not in search.seen):
            for output in search.outputs(part, [None], False):
                if part is root and output and output.is_certain:
                    search.reads(None, output)
    return list(search.lost.values()), [p.path for p in search.opaque]


class _Search:
    def __init__(self) -> None:
        self.lost: dict[tuple[Part, Part | None], LostMask] = {}
        self.opaque: dict[Part, None] = {}
        self.seen: set[Part] = set()
        self.graphs: dict[Part, dataflow.Graph] = {}
        self.calls = 0

    def reads(self, reader: Part | None, padding: _Padding | None) -> None:
        if padding and (end := padding.lost_at):
            path = reader.path if reader else None
            self.lost[end, reader] = LostMask(end.path, path, _fix(end, reader))

    def outputs(
        self, part: Part, inputs: list[_Padding | None], is_given_mask: bool
    ) -> list[_Padding | None]:
        """Returns the padding of each output of one call.

        If the call has more outputs than that, they are like the last.
        """
        self.calls += 1
        inputs = inputs or [None]
        if part.kind in _ATTENTION:
            for padding in [] if is_given_mask else inputs[1:]:
                self.reads(part, padding)
            return [inputs[0], None]
        if is_given_mask:
            inputs = [_Padding(), *inputs[1:]]
        if part.kind in _MODELS:
            return self._model(part, inputs)
        if part.kind in _RNNS:
            return self._rnn(part, inputs, is_given_mask)
        if part.kind is None:
            return [self._custom(part, inputs[0])]
        if part.kind in _MERGES:
            return [_merge(part, inputs)]
        return [self._layer(part, next(filter(None, inputs), None))]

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

        for key, part, tensors, is_given_mask in graph.calls:
            paddings = [padding_of(tensor) for tensor in tensors]
            made[key] = self.outputs(part, paddings, is_given_mask)
            # This layer strips the masks from its input tensors, so a residual
            # connection that uses them afterwards has no mask.
            if part.kind == "MultiHeadAttention":
                pairs = zip(tensors, paddings)
                cleared |= {t: _end(part, p) for t, p in pairs if p}
        return [padding_of(tensor) for tensor in graph.outputs] or [None]

    def _rnn(
        self, part: Part, inputs: list[_Padding | None], is_given_mask: bool
    ) -> list[_Padding | None]:
        if inputs[0] is None:
            return [None]
        padding = _Padding(inputs[0].lost_at)
        # A second input is the initial state. Keras passes no mask with one.
        if len(inputs) > 1 and not (is_given_mask or _propagates(part)):
            padding = _end(part, padding)
        self.reads(part, padding)
        is_pair = part.kind == "Bidirectional"
        if not (part.children[0] if is_pair else part).option(
            "return_sequences"
        ):
            return [None]
        gives_zeros = is_pair or part.option("zero_output_for_mask")
        padding = padding._replace(repeats=not gives_zeros)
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
        is_masked = bool(padding and not padding.lost_at)
        has_source = any(map(makes_mask, inside))
        if (is_masked or has_source) and any(
            p.option("return_sequences") and not _propagates(p)
            for p in inside[1:]
        ):
            self.opaque[part] = None
        if has_source:
            return _Padding(is_certain=False)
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
        return padding._replace(is_certain=False)

    def _layer(self, part: Part, padding: _Padding | None) -> _Padding | None:
        kind = part.kind
        if makes_mask(part):
            is_blind = padding and padding.repeats and padding.is_certain
            return _Padding(part if is_blind else None)
        if padding is None or kind == "RepeatVector":
            return None
        if kind in _STEPWISE:
            return padding
        if kind == "TimeDistributed":
            return self._passed_on(part, _Padding(padding.lost_at))
        if kind == "GlobalAveragePooling1D":
            self.reads(part, padding)
            return None
        if kind in ("BatchNormalization", "GroupNormalization"):
            if padding.is_certain:
                uses_mask = kind == "BatchNormalization"
                self.reads(part, padding if uses_mask else _end(part, padding))
            return padding
        if kind == "Lambda" and part.option("mask"):
            return padding._replace(is_certain=False)
        padding = _end(part, padding)
        is_pointwise = part.option("kernel_size") in ((1,), [1])
        if kind in _STEPWISE_UNMASKED or is_pointwise:
            return padding
        if kind in _CONVOLUTIONS | _POOLS:
            self.reads(part, padding)
            return _Padding(padding.lost_at)
        if kind in _COLLAPSES or _reduces_time(part):
            if padding.is_certain or kind == "GlobalMaxPooling1D":
                self.reads(part, padding)
            return None
        return padding._replace(is_certain=False)


def _propagates(part: Part) -> bool:
    is_on = mask_propagation.is_rnn_mask_propagation_enabled()
    return is_on or bool(part.option(mask_propagation.KEY))


def makes_mask(part: Part) -> bool:
    return part.kind == "Masking" or bool(part.option("mask_zero"))


def _reduces_time(part: Part) -> bool:
    reductions = ("ops.Max", "ops.Mean", "ops.Min", "ops.Sum")
    return part.kind in reductions and part.option("axis") in (1, [1], (1,))


def _end(part: Part, padding: _Padding) -> _Padding:
    return padding._replace(lost_at=padding.lost_at or part)


def _merge(part: Part, inputs: list[_Padding | None]) -> _Padding | None:
    padded = [padding for padding in inputs if padding]
    if not padded:
        return None
    merged = next((padding for padding in padded if padding.lost_at), padded[0])
    # One input without a mask unmasks every step of the result, unless the
    # inputs are joined along the time axis.
    if len(padded) == len(inputs) or part.option("axis") in (1, -2):
        return merged
    # A product with another tensor is how people apply a mask by hand.
    is_certain = merged.is_certain and part.kind != "Multiply"
    return _end(part, merged)._replace(is_certain=is_certain)


def _fix(end: Part, reader: Part | None) -> str:
    no_mask = _CONVOLUTIONS | _POOLS | _COLLAPSES | {"GroupNormalization"}
    if reader and (reader.kind in no_mask or _reduces_time(reader)):
        return (
            f"{reader.type_name} takes no mask: use a layer that does, such "
            "as GlobalAveragePooling1D, or batch rows of equal length."
        )
    if end.kind in _RNNS or end.kind == "TimeDistributed":
        return "Call keras.config.enable_rnn_mask_propagation()."
    if end.kind == "Masking":
        return "Give the recurrent layer before it zero_output_for_mask=True."
    if reader:
        return "Pass the mask to the layer that reads the padding, as mask=."
    return "Give padded steps a sample_weight of 0, and use weighted_metrics."
