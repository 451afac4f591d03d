"""Turns a saved model's config into parts, without deserializing it.

Nothing that the file names is imported or called.
"""

import collections
import os
import re
from collections.abc import Iterator
from typing import Any

from keras.src.backend.common import stock_arguments
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.utils.cudnn_report import config_reader
from keras.src.utils.cudnn_report.architecture import FOREIGN
from keras.src.utils.cudnn_report.architecture import RECURRENT
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.architecture import jit_setting
from keras.src.utils.cudnn_report.architecture import unique_path
from keras.src.utils.cudnn_report.config_reader import UnreadableModelError

MAX_DEPTH = 32
MAX_LAYERS = 10_000
MAX_NAME = 500

Config = dict[str, Any]

# What reading a value of the wrong type or range raises.
_DAMAGE = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_PACKAGES = ("keras", "tf_keras", "tensorflow")
_CUSTOM = Blocker(
    "config",
    "not_examined",
    "It is a custom class, whose code the file does not hold.",
    "Load the model, and pass it to keras.utils.explain_cudnn().",
)
_SIMPLE = {
    "activation": "tanh",
    "use_bias": True,
    "dropout": 0.0,
    "recurrent_dropout": 0.0,
}
_LSTM = _SIMPLE | {"recurrent_activation": "sigmoid", "implementation": 2}
_GRU = _LSTM | {"reset_after": True}
# The arguments that decide how each built-in class runs, with their defaults.
DEFAULTS: dict[str, Config] = {
    "SimpleRNNCell": _SIMPLE,
    "SimpleRNN": _SIMPLE,
    "LSTMCell": _LSTM,
    "LSTM": _LSTM | {"use_cudnn": "auto"},
    "GRUCell": _GRU,
    "GRU": _GRU | {"use_cudnn": "auto"},
}


def from_file(source: str | os.PathLike[str]) -> Part:
    """Returns the architecture in a file, a folder or `to_json()` output."""
    is_text = config_reader.is_json_text(source)
    try:
        root = _from_config(*config_reader.read_config(source))
    except UnreadableModelError as error:
        name = "the JSON text" if is_text else repr(os.fspath(source))
        message = f"Cannot read {name}: {error}"
        raise UnreadableModelError(message) from error.__cause__
    root.file = None if is_text else os.fspath(source)
    return root


def _from_config(entry: Any, version: str) -> Part:
    if not _is_entry(entry):
        raise UnreadableModelError(
            "its JSON has no 'class_name' and 'config', so it is not a Keras "
            "model. Pass a file from model.save(), or to_json() output."
        )
    version = version or str(entry.get("keras_version", ""))
    # Keras 3's previews were numbered 0.x, but their configs have a "module".
    if re.match(r"[01]\.", version) and "module" not in entry:
        raise UnreadableModelError(
            "it is from Keras 1. Load it with Keras 2 and save it again."
        )
    try:
        root = _Reader(_defaults(entry, version)).read(entry, "", 0)
        _pass_masks_as_in(version, root)
        _drop_default_training(version, root)
        root.jit_compile = _jit_compile(entry, root)
        root.foreign_format = str(entry.get(config_reader.FOREIGN_FORMAT, ""))
        return root
    except UnreadableModelError:
        raise
    except RecursionError as error:
        raise UnreadableModelError(config_reader.TOO_DEEP) from error
    except _DAMAGE as error:
        raise UnreadableModelError(
            f"its architecture is damaged ({repr(error)[:200]}). Save the "
            "model again."
        ) from error


def _pass_masks_as_in(version: str, root: Part) -> None:
    """Gives the parts the mask propagation that loading would give them."""
    if value := mask_propagation.value_for(version):
        for part in root.walk():
            part.saved = {mask_propagation.KEY: value, **(part.saved or {})}


def _drop_default_training(version: str, root: Part) -> None:
    """Loading ignores the `training=False` that older Keras 3 gave a layer."""
    if mask_propagation.value_for(version) != mask_propagation.AS_KERAS_3:
        return
    # These have no such default, so only a user gives them the value.
    holders = ("Bidirectional", "Functional", "Sequential", "TimeDistributed")
    for graph in (part for part in root.walk() if part.kind == "Functional"):
        for entry, part in zip((graph.saved or {})["layers"], graph.children):
            for node in entry.get("inbound_nodes", ()):
                kwargs = node["kwargs"] if "kwargs" in node else {}
                if kwargs.get("training") is False and part.kind not in holders:
                    del kwargs["training"]


def _jit_compile(entry: Config, root: Part) -> bool | str:
    """An HDF5 file has the setting elsewhere, and loading ignores it there."""
    is_model = root.kind in ("Sequential", "Functional")
    if not (is_model or "compile_config" in entry):
        return False
    saved = entry.get("compile_config") or {}
    return jit_setting(saved.get("jit_compile"), saved.get("run_eagerly"))


def _defaults(root: Config, version: str) -> Config:
    """Returns the defaults of the Keras that saved a model, where ours differ.

    A config with a "module" is from Keras 2.13 or later, stated or not.
    """
    if "module" in root or re.match(r"3\.|2\.([4-9]|\d\d|3.*tf)", version):
        return {}
    if version.startswith("2.3"):
        return {"reset_after": False}
    return {
        "reset_after": False,
        "recurrent_activation": "hard_sigmoid",
        "implementation": 1,
    }


class _Reader:
    def __init__(self, defaults: Config) -> None:
        self.defaults = defaults
        self.count = 0
        self.shared: dict[int, Part] = {}
        self.uses: collections.Counter[str] = collections.Counter()

    def read(
        self, entry: Config, parent: str, depth: int, pairs: int = 0
    ) -> Part:
        if entry.get("shared_object_id") in self.shared:
            part = self.shared[entry["shared_object_id"]]
            self.count_again(part, depth)
            return part
        type_name, config = entry["class_name"], entry["config"]
        if isinstance(config, list):  # `Sequential`, before Keras 2.2.3.
            config = {"layers": config}
        config = config | stock_arguments.recorded_in(entry)
        name = config.get("name") or entry.get("name") or type_name.lower()
        self.count_one(depth)
        _limit(max(len(name), len(type_name)), MAX_NAME, "characters in a name")
        kind = _kind(entry, config)
        # Each level may double the layers that the file spells out.
        pairs += kind == "Bidirectional"
        _limit(pairs, 2, "levels of Bidirectional layers")
        if kind in DEFAULTS:
            old = {} if type_name.startswith("CuDNN") else self.defaults
            config = config | _arguments(kind, old | config)
        if kind in (*DEFAULTS, "RNN", "StackedRNNCells"):
            config = config | {"compute_dtype": _dtype(config.get("dtype"))}
        config = config | mask_propagation.recorded_in(entry)
        path = unique_path(parent, name, self.uses)
        part = Part(path, type_name, kind, saved=config, entry=entry)
        part.why_unknown = FOREIGN.get(kind) if kind else _CUSTOM
        part.children = [
            self.read(child, path, depth + 1, pairs)
            for child in _children(part.kind, config)
        ]
        if "shared_object_id" in entry:
            self.shared[entry["shared_object_id"]] = part
        return part

    def count_one(self, depth: int) -> None:
        self.count += 1
        _limit(depth, MAX_DEPTH, "levels of nested layers")
        _limit(self.count, MAX_LAYERS, "layers")

    def count_again(self, part: Part, depth: int) -> None:
        """A shared part costs a report time at each place where it is used."""
        self.count_one(depth)
        for child in part.children:
            self.count_again(child, depth + 1)


def _limit(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise UnreadableModelError(
            f"it is over the limit of {limit:,} {what}. Load the model and "
            "pass that."
        )


def _is_entry(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("class_name"), str)
        and isinstance(value.get("config"), (dict, list))
    )


def _is_from_keras(entry: Config) -> bool:
    return str(entry.get("module", "keras")).partition(".")[0] in _PACKAGES


def _kind(entry: Config, config: Config) -> str | None:
    name = entry["class_name"]
    if "layers" in config and "output_layers" in config:
        return "Functional"
    if not _is_from_keras(entry) or name in ("Layer", "Wrapper"):
        return None
    module = entry.get("module", "")
    # Some ops share a name with a layer, but only a layer saves "trainable".
    is_op = (
        name in OPS and "trainable" not in config and ".layers" not in module
    )
    if is_op or module.startswith("keras.src.ops"):
        return f"ops.{name}"
    if name in ("Model", "Functional"):  # It has no graph.
        return None
    return KINDS.get(name)


def _children(kind: str | None, config: Config) -> list[Config]:
    if kind in ("Sequential", "Functional", "Pipeline"):
        return config["layers"]
    if kind == "Bidirectional":
        forward = config["layer"]
        name = forward["config"].get("name", "layer").removeprefix("forward_")

        def copy(direction: str) -> Config:
            entry = {k: v for k, v in forward.items() if "shared" not in k}
            renamed = forward["config"] | {"name": f"{direction}_{name}"}
            return entry | {"config": renamed}

        backward = config.get("backward_layer") or copy("backward")
        return [copy("forward"), backward]
    if kind == "StackedRNNCells":
        return config["cells"]
    if kind == "RNN" and "cells" in config:  # TensorFlow.js saves a stack so.
        stack = {"cells": config["cells"]}
        return [{"class_name": "StackedRNNCells", "config": stack}]
    if kind in ("RNN", "TimeDistributed"):
        return [config["cell" if kind == "RNN" else "layer"]]
    return list(_held_layers(config))


def _held_layers(value: Any) -> Iterator[Config]:
    """Finds the recurrent layers and models in any other layer's config."""
    holders = {"Sequential", "Functional", "Bidirectional", "TimeDistributed"}
    if _is_entry(value) and isinstance(value["config"], dict):
        if _kind(value, value["config"]) in RECURRENT | holders:
            yield value
            return
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held_layers(item)


def _arguments(kind: str, config: Config) -> Config:
    """Returns the arguments as a layer made from `config` would hold them."""
    found: Config = {"units": int(config["units"])}
    if found["units"] < 1:
        raise ValueError(f"units={found['units']}")
    for key, default in DEFAULTS[kind].items():
        value: Any = config.get(key, default)
        if key.endswith("activation"):
            value = _activation_name(value)
        elif key.endswith("dropout"):
            value = min(1.0, max(0.0, float(value)))
        elif key == "implementation":
            value = default if value is None else value
            # Before Keras 2.0.9, 0 meant what 1 does. Recurrent dropout makes
            # a cell use 1 whatever it is given.
            value = 1 if found["recurrent_dropout"] else max(int(value), 1)
        elif value not in ("auto", "require_compatible") or key != "use_cudnn":
            value = bool(value)
        found[key] = value
    return found


def _activation_name(value: Any) -> str:
    if not isinstance(value, dict):
        return "linear" if value is None else str(value)[:MAX_NAME]
    if value["class_name"] == "Activation" and _is_from_keras(value):
        if not value["config"].get("activity_regularizer"):
            return _activation_name(value["config"]["activation"])
    if value["class_name"] != "function":
        return str(value["class_name"])[:MAX_NAME]
    name = str(value["config"])[:MAX_NAME]
    return name if _is_from_keras(value) else f"custom {name}"


def _dtype(policy: Any) -> str:
    """Returns the dtype that a saved dtype policy computes in."""
    if isinstance(policy, dict):
        config = policy["config"]
        is_map = "default_policy" in config
        return _dtype(config["default_policy" if is_map else "name"])
    # A quantized policy computes as the one that it was made from.
    name = (policy or "float32").rpartition("_from_")[2].removeprefix("mixed_")
    if not re.fullmatch(
        r"bfloat16|(float|u?int)(16|32|64)|complex(64|128)", name
    ):
        raise ValueError(f"dtype={policy!r}")
    return name


# The names of Keras's own classes tell them from custom ones in a file. They
# are spelled out so that reading one needs no framework. A test compares them
# with the classes that Keras has.
CURRENT = """
Activation ActivityRegularization AdaptiveAveragePooling1D
AdaptiveAveragePooling2D AdaptiveAveragePooling3D AdaptiveMaxPooling1D
AdaptiveMaxPooling2D AdaptiveMaxPooling3D Add AdditiveAttention AlphaDropout
Attention AugMix AutoContrast Average AveragePooling1D AveragePooling2D
AveragePooling3D BatchNormalization Bidirectional CategoryEncoding CenterCrop
Concatenate ContrastLimitedAdaptiveHistogramEqualization Conv1D Conv1DTranspose
Conv2D Conv2DTranspose Conv3D Conv3DTranspose ConvLSTM1D ConvLSTM2D ConvLSTM3D
Cropping1D Cropping2D Cropping3D CutMix Dense DepthwiseConv1D DepthwiseConv2D
Discretization Distiller Dot Dropout ELU EinsumDense Embedding Equalization
FeatureSpace Flatten FlaxLayer GRU GRUCell GaussianDropout GaussianNoise
GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D
GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D GroupNormalization
GroupedQueryAttention HashedCrossing Hashing Identity InputLayer IntegerLookup
JaxLayer LSTM LSTMCell Lambda LayerNormalization LeakyReLU Masking
MaxNumBoundingBoxes MaxPooling1D MaxPooling2D MaxPooling3D Maximum
MelSpectrogram Minimum MixUp Mosaic MultiHeadAttention Multiply Normalization
PReLU Permute Pipeline RMSNormalization RNN RandAugment RandomBrightness
RandomColorDegeneration RandomColorJitter RandomContrast RandomCrop
RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur
RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective
RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear
RandomTranslation RandomWidth RandomZoom ReLU RepeatVector Rescaling Reshape
Resizing ReversibleEmbedding STFTSpectrogram SeparableConv1D SeparableConv2D
Sequential SimpleRNN SimpleRNNCell Softmax Solarization SpatialDropout1D
SpatialDropout2D SpatialDropout3D SpectralNormalization StackedRNNCells
StringLookup Subtract TFSMLayer TernaryDense TextVectorization ThresholdedReLU
TimeDistributed TorchModuleWrapper UnitNormalization UpSampling1D UpSampling2D
UpSampling3D ZeroPadding1D ZeroPadding2D ZeroPadding3D
""".split()

# An HDF5 file names the ops in a graph as it does layers, without a module.
OPS = frozenset(
    """
Abs Absolute AdaptiveAveragePool AdaptiveMaxPool Add AffineTransform All
AllClose Amax Amin Angle Any Append Arange Arccos Arccosh Arcsin Arcsinh Arctan
Arctan2 Arctanh Argmax Argmin Argpartition Argsort Array ArraySplit
AssociativeScan Average AveragePool BatchNorm BinaryCrossentropy Bincount
BitwiseAnd BitwiseInvert BitwiseLeftShift BitwiseNot BitwiseOr BitwiseRightShift
BitwiseXor BroadcastTo CDist CTCDecode CTCLoss Cast CategoricalCrossentropy Cbrt
Ceil Celu Cholesky CholeskyInverse Clip ColumnStack Concatenate Cond Conj
Conjugate Conv ConvTranspose ConvertToTensor Copy Copysign Corrcoef Correlate
Cos Cosh CountNonzero Cov CropImages Cross Cumprod Cumsum Deg2rad DepthToSpace
DepthwiseConv Det Diag Diagflat Diagonal Diff Digitize Divide DivideNoNan Dot
DotProductAttention Dsplit Dstack Eig Eigh Einsum ElasticTransform
ElementwiseBinaryOperation ElementwiseUnaryOperation Elu EmptyLike Equal Erf
Erfc Erfinv Exp Exp2 ExpandDims Expm1 ExtractPatches ExtractSequences FFT FFT2
Fabs FakeQuantWithMinMaxVars Flip Fliplr Flipud FloatPower Floor FloorDivide
Fmax Fmin Fmod Fold ForiLoop Full FullLike Gammainc GaussianBlur Gcd Gelu
Geomspace GetItem Glu Greater GreaterEqual HSVToRGB HardShrink HardSigmoid
HardSilu HardTanh Heaviside Histogram Hsplit Hstack Hypot I0 IFFT2 IRFFT ISTFT
Imag InTopK Inner Inv IsIn Isclose Isfinite Isinf Isnan Isneginf Isposinf Isreal
JVP Kron LayerNorm Lcm Ldexp LeakyRelu LeftShift Less LessEqual Lgamma Linspace
Log Log10 Log1p Log2 LogSigmoid LogSoftmax Logaddexp Logaddexp2 Logdet
LogicalAnd LogicalNot LogicalOr LogicalXor Logspace Logsumexp Lstsq LuFactor Map
MapCoordinates Matmul MatrixPower MatrixRank Max MaxPool Maximum Mean Median
Meshgrid Min Minimum Mish Mod Moments Moveaxis MultiHot Multiply NanToNum
Nanargmax Nanargmin Nancumprod Nancumsum Nanmax Nanmean Nanmedian Nanmin
Nanpercentile Nanprod Nanquantile Nanstd Nansum Nanvar Negative Nextafter
Nonzero Norm Normalize NotEqual OneHot OnesLike Outer PSNR Pad PadImages
Percentile PerspectiveTransform Pinv Polar Power Prod Ptp Qr Quantile RFFT
RGBToGrayscale RGBToHSV RMSNorm Rad2deg Ravel ReLU Real Rearrange Reciprocal
ReconstructPatches Relu Relu6 Repeat Reshape Resize RightShift Roll Rot90 Round
Rsqrt SSIM STFT SVD SaturateCast ScaleAndTranslate Scan Scatter ScatterUpdate
SearchSorted SegmentMax SegmentMin SegmentProd SegmentReduction SegmentSum
Select Selu SeparableConv Sigmoid Sign Signbit Silu Sin Sinc Sinh Slice
SliceUpdate Slogdet SobelEdges SoftShrink Softmax Softplus Softsign Solve
SolveTriangular Sort SpaceToDepth SparseCategoricalCrossentropy SparsePlus
SparseSigmoid Sparsemax Split Sqrt Square Squareplus Squeeze Stack Std
StopGradient Subtract Sum Swapaxes Switch Take TakeAlongAxis Tan Tanh TanhShrink
Tensordot Threshold Tile TopK Trace Transpose Trapezoid Tril Triu TrueDivide
Trunc Unfold Unique UnravelIndex Unstack Vander Var Vdot VectorizedMap View
ViewAsComplex ViewAsReal Vsplit Vstack Where WhileLoop ZerosLike
""".split()
)

# What each saved class name is in Keras 3. Of the names from Keras 2, some are
# mapped to a layer that merely treats masks alike.
KINDS = {name: name for name in CURRENT} | {
    "AddLoss": "Identity",
    "AddMetric": "Identity",
    "BatchNormalizationV1": "BatchNormalization",
    "ClassMethod": "Lambda",
    "CuDNNGRU": "GRU",
    "CuDNNLSTM": "LSTM",
    "CustomScaleLayer": "Add",
    "DenseFeatures": "Lambda",
    "InstanceMethod": "Lambda",
    "InstanceProperty": "Lambda",
    "LayerScale": "EinsumDense",
    "LocallyConnected1D": "Conv1D",
    "LocallyConnected2D": "Conv2D",
    "Merge": "Lambda",
    "RandomFourierFeatures": "EinsumDense",
    "SequenceFeatures": "Lambda",
    "SlicingOpLambda": "ops.GetItem",
    "StochasticDepth": "EinsumDense",
    "SyncBatchNormalization": "BatchNormalization",
    "TFOpLambda": "ops.TFOpLambda",
    "TensorFlowOpLayer": "ops.TFOpLambda",
    "ThresholdedReLU": "ReLU",
}
